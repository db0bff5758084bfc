"""Scripted and neural players behind one interface."""
