"""The Game interface, and the games behind it."""
