"""Checks a machine before time is spent on it."""
