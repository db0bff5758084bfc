"""Two against two, in fog."""
