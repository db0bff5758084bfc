"""Sumo on a shrinking ring: an example of a game for Sparring."""
