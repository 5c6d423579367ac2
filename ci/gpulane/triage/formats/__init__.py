"""Parses what engines, test runners and languages print into steps, tests and tracebacks."""
