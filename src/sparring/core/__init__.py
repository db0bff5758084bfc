"""What every layer builds on: spaces, the VecEnv seam, files and processes."""
