"""Turns the config and timings into plan.json."""
