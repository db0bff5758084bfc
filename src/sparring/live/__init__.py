"""Matches on a game's own server: what every protocol shares, and a folder for each."""
