"""Talks to Docker, registries, GitHub and Jenkins."""
