"""Renders history as one HTML page for the CI owner."""
