"""The world model, the MLP baseline and their weight files."""
