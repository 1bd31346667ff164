"""Logs: one reader a format, and one place where episodes become transitions."""
