"""Towerfall's part of the bot service, and a tool that loads it."""
