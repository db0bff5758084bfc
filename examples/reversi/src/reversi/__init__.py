"""Reversi on six by six squares."""
