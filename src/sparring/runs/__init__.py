"""A run on disk: its state, checkpoints, metrics and trackers."""
