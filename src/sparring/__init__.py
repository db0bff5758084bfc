"""Train game bots in a fast, exact copy of the game, then field them on its real server."""
