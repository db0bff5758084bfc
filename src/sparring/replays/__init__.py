"""Recorded matches, and their files."""
