"""Triages build URLs, and acts on Jenkins."""
