"""Reverb's tables and the signed messages that pass through them."""
