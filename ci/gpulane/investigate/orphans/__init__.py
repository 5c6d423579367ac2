"""Finds tests that never run."""
