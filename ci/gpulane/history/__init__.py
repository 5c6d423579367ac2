"""Records runs, and brings what they say to plans and reports."""
