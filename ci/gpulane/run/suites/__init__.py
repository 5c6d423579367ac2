"""One runner for each kind of suite."""
