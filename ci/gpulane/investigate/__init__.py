"""Tools that look for the cause of a failure."""
