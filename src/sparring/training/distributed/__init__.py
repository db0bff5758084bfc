"""Spreads a run's stages over several processes, which torchrun or Ray starts."""
