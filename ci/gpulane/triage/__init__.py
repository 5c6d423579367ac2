"""Turns logs and failures into findings."""
