"""Parses and validates gpulane.toml."""
