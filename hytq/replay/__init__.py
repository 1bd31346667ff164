"""Reverb's tables and the sealed messages that pass through them."""
