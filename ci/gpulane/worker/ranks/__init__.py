"""Runs pytest or a script on several ranks, under torchrun."""
