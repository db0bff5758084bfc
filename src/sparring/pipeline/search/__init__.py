"""mode=sweep: searches for the settings that train the best bot."""
