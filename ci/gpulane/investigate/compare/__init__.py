"""Finds what got worse between two runs."""
