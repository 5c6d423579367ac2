"""Finds the first commit, version or image at which a test fails."""
