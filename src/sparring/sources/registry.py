"""Finds the game that a user means: by its name, as an object, or as a function that makes it."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sparring.core.extras import require_extra
from sparring.core.source import Source
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.registry import describe_failure, game_names, load_game
from sparring.games.spec_check import check_spec
from sparring.sources.environment import EnvironmentSource


def _gym(target: str) -> Any:
    return importlib.import_module("gymnasium").make(target)


def _pettingzoo(target: str) -> Any:
    return importlib.import_module(target).parallel_env()


MAKERS = {"gym": _gym, "pettingzoo": _pettingzoo}
FORMS = "gym:ID or pettingzoo:MODULE"


def load_source(name: str) -> Source:
    """An installed game, or one of FORMS. Only what follows the colon keeps its letter case."""
    kind, colon, target = (part.strip() for part in name.partition(":"))
    if not colon and kind.lower() in game_names():
        return load_game(kind)
    if kind.lower() not in MAKERS or not target:
        raise SparringError(
            f"game={name} is unknown: use one of {', '.join(game_names())}, or else {FORMS}"
        )
    name = f"{kind.lower()}:{target}"
    require_extra("envs", f"game={name}")
    with _loading(name, target):
        return EnvironmentSource(functools.partial(MAKERS[kind.lower()], target), name)


def source_of(game: str | Source | Callable[[], Any]) -> Source:
    if isinstance(game, str):
        return load_source(game)
    if isinstance(game, type) and issubclass(game, Source):
        game = game()
    if isinstance(game, Source):
        with _loading(type(game).__name__, type(game).__module__):
            if isinstance(game, Game):
                check_spec(game.spec)
            game.check(game.default_environment())
        return game
    if not callable(game):
        raise SparringError(
            f"the game is a {type(game).__name__}: give a name, a game object, or a function that "
            "makes a Gymnasium or PettingZoo environment, since many copies of it are played"
        )
    name = getattr(game, "__name__", type(game).__name__)
    require_extra("envs", f"game={name}")
    with _loading(name, getattr(game, "__module__", None) or ""):
        return EnvironmentSource(game)


def has_name(source: Source) -> bool:
    """Whether `load_source(source.name)` is this game, so that another process can play it."""
    if isinstance(source, EnvironmentSource):
        return source.name != source.spec.name
    return source.name in game_names() and source is load_game(source.name)


@contextmanager
def _loading(name: str, module: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a game's own code may raise anything
        cause = describe_failure(error, module)
        raise SparringError(f"game={name} failed to load: {cause}") from error
