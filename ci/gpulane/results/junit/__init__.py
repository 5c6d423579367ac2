"""Reads and writes JUnit."""
