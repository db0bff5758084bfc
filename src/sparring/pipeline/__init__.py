"""Whole jobs, from settings to a report: what the modes and the Python API run."""
