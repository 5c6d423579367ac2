"""Classifies matched lines, and groups symptoms under their causes."""
