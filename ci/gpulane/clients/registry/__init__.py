"""Talks to a container registry."""
