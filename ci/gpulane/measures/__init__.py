"""Finds graph breaks, recompiles and slower benchmarks."""
