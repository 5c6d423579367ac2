"""Frozen data that several packages share."""
