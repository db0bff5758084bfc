"""Makes a whole game from four rules and a few names."""
