"""Controllers that the user already has."""
