"""The user's request, and the settings that are resolved from it."""
