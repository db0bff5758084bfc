"""Finds games by entry point."""

import functools
from importlib.metadata import entry_points

from sparring.errors import check_choice
from sparring.games.interface import Game


@functools.cache
def load_game(name: str) -> Game:
    games = entry_points(group="sparring.games")
    check_choice("game", name, sorted(games.names))
    game: Game = games[name].load()()
    return game
