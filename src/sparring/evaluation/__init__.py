"""Matches in the simulator, and their statistics."""
