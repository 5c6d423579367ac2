"""Writes a config and a pipeline for a project."""
