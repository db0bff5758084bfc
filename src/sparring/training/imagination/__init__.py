"""Training in a learnt copy of the game, for games whose own steps are dear."""
