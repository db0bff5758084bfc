"""The link: one protocol, of docs/link.md, for the real game of any kit game."""
