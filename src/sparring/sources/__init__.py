"""Others' games, for Sparring's trainer."""
