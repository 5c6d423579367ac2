"""Finds the earlier tests that make a test fail."""
