"""Talks to a Jenkins controller."""
