"""Runs jobs: the scheduler, the worker pool and each kind of suite."""
