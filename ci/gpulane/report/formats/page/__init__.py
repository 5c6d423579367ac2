"""Renders a report as one HTML file."""
