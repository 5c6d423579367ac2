"""Finds, leases and checks the host's GPUs."""
