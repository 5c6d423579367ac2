"""Finds each image, or builds and pushes it."""
