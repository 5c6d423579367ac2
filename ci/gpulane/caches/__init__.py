"""Keeps what Triton, Inductor and torch's extensions compile, from one job to the next."""
