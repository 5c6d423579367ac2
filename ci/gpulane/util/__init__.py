"""Errors, files, text, secrets, processes, git and retries."""
