"""Reads what the CI engine says about the build."""
