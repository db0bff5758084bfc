"""Robocode Tank Royale, as its server of behaviour version 1 plays it."""
