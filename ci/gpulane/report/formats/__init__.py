"""Renders a report as text, Markdown, JSON and HTML. Pure."""
