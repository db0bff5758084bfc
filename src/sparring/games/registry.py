"""Finds games by entry point. Only the game that is asked for is imported."""

import functools
import logging
from importlib.metadata import EntryPoint, entry_points

from sparring.core.failures import describe_failure
from sparring.errors import SparringError, check_choice
from sparring.games.interface import Game
from sparring.games.spec_check import check_spec

GROUP = "sparring.games"


def game_names() -> list[str]:
    return sorted({name.lower() for name in entry_points(group=GROUP).names})


def load_game(name: str) -> Game:
    """By its name, in any letter case."""
    if not name.islower() and name.lower() not in game_names():
        check_choice("game", name, game_names())  # refuse it as it was spelt
    return _load(name.lower())


@functools.cache
def _load(name: str) -> Game:
    entry = _entry(name)
    try:
        found = entry.load()
        game = found() if isinstance(found, type) and issubclass(found, Game) else found
        if not isinstance(game, Game):
            raise SparringError(f"{entry.value} is not a Game")
        check_spec(game.spec)
        if game.spec.name != name:
            raise SparringError(f"it calls itself {game.spec.name}, unlike its entry point")
        game.check(game.default_environment())
    except (Exception, SystemExit) as error:  # a plug-in's own code may raise anything
        raise SparringError(
            f"game={name}, of the package {_package(entry)}, failed to load: "
            + describe_failure(error, entry.value)
        ) from error
    return game


def _entry(name: str) -> EntryPoint:
    check_choice("game", name, game_names())
    entries = [entry for entry in entry_points(group=GROUP) if entry.name.lower() == name]
    if len(entries) == 1:
        return entries[0]
    packages = " and ".join(sorted(map(_package, entries)))
    clash = f"game={name} is registered by the packages {packages}"
    for entry in entries:
        if _package(entry) == "sparring":
            logging.getLogger(__name__).warning("%s: Sparring's own is used", clash)
            return entry
    raise SparringError(f"{clash}: uninstall one, or rename its game")


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value
