"""Dogfight: two teams of ships on a torus, the game of Boost and Broadside."""
