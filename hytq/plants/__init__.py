"""A plant in one TOML file: its keys, its two kinds of model, and many copies of it side by side."""
