"""Submits jobs to Slurm, and follows them. Slurm owns the queue and the machines."""
