"""What the browser page shows besides live rooms: replays, runs and simulated matches.

It runs as a child process of the server, so that none of its work holds up a room.
"""
