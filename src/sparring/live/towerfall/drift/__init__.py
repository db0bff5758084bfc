"""The drift check: plays probes on a server, and finds where it and the simulator differ."""
