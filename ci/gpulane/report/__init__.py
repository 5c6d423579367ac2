"""Turns attempts into a report."""
