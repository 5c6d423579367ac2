"""Runs commands and workers on the host or in a container."""
