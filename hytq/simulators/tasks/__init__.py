"""The built-in simulators."""
