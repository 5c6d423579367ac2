"""Finds the test files that no suite runs."""
