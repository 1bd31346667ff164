"""Actors: take a ticket, roll out, commit."""
