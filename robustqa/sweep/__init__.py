"""Grids of runs: read one, turn it into jobs, run those that are not done, and sum them up."""
