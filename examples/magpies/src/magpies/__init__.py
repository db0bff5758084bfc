"""The copy of real/magpies.js that bots train in."""
