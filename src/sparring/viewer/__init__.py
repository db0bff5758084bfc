"""Shows matches: as pixels, in a window, or as a video."""
