"""What a user calls. It checks input and resolves the settings."""
