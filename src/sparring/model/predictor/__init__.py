"""A world model for any spec, which predicts observations, rewards and endings."""
