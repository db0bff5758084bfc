"""One thin file for each mode."""
