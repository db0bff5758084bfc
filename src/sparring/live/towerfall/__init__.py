"""Towerfall's wire protocol: a client for any server, and a server of our own."""
