"""Turns the bytes of a log into the few lines that a rule matches."""
