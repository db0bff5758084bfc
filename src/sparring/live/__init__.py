"""Matches on a real-time server, over the game's own wire protocol."""
