"""Takes a report to GitHub: the comment, the check and reruns."""
