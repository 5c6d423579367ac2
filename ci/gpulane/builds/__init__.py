"""Builds the project once per architecture, and carries its artifacts to the jobs."""
