"""Renders a report as the comment on a pull request."""
