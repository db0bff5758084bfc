"""Towerfall: archers on a wrapping grid of platforms, one hit to a kill."""
