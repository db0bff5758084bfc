"""Collection, pretraining and PPO. Each stage is a generator that yields progress."""
