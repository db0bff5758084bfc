"""Finds the game that a user means: by its name, as an object, or as a function that makes it."""

import functools
import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from sparring.core.extras import require_extra
from sparring.core.failures import describe_failure
from sparring.core.source import Source
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.registry import game_names, load_game
from sparring.games.spec_check import check_spec
from sparring.sources.environment import EnvironmentSource
from sparring.sources.godot.source import EDITOR, GodotSource, title_of
from sparring.sources.outside import Hosting, folder_name
from sparring.sources.zoo_copies import parallel_env

FORMS = "gym:ID, pettingzoo:MODULE, godot:PATH or godot:editor"

AnyGame = str | Source | Callable[..., Any]


def load_source(name: str, hosting: Hosting | None = None) -> Source:
    """An installed game, or one of FORMS. Only what follows the colon keeps its letter case."""
    kind, colon, target = (part.strip() for part in name.partition(":"))
    kind, hosting = kind.lower(), hosting or Hosting()
    if not colon and kind in game_names():
        return load_game(kind)
    if kind not in ("gym", "pettingzoo", "godot") or not target:
        raise SparringError(
            f"game={name} is unknown: use one of {', '.join(game_names())}, or else {FORMS}"
        )
    if kind == "godot":
        return GodotSource(target, hosting)
    require_extra("envs", f"game={(name := f'{kind}:{target}')}")
    with _loading(name, target):
        make = _gym(target) if kind == "gym" else _pettingzoo(target)
        return EnvironmentSource(make, name, hosting)


def source_of(game: AnyGame, hosting: Hosting | None = None) -> Source:
    if isinstance(game, str):
        return load_source(game, hosting)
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
        return EnvironmentSource(game, None, hosting)


def godot_folder(name: str) -> str | None:
    """What the files of a `godot:` game go by."""
    kind, _, target = (part.strip() for part in name.partition(":"))
    return folder_name(title_of(target)) if kind.lower() == "godot" and target else None


def has_name(source: Source) -> bool:
    """Whether `load_source(source.name)` is this game, so that another process can play it."""
    if source.is_outside:
        return source.name not in (source.spec.name, f"godot:{EDITOR}")
    return source.name in game_names() and source is load_game(source.name)


def _gym(target: str) -> Callable[..., Any]:
    """By the environment's spec, which a worker needs no registry for."""
    import gymnasium

    module, _, name = target.rpartition(":")
    if module:
        _import(module)
    if name not in gymnasium.registry:  # Gymnasium no longer loads these by itself
        for entry in entry_points(group="gymnasium.envs", name=name.partition("/")[0]):
            entry.load()()
    if name not in gymnasium.registry and not module:
        # A package registers its games on import, and their ids often begin with its name.
        package = re.split(r"[-/]", name)[0].lower()
        if package.isidentifier() and find_spec(package):
            _import(package)
    if name in gymnasium.registry:
        return functools.partial(gymnasium.make, gymnasium.spec(name), disable_env_checker=True)
    try:
        gymnasium.make(name).close()  # which finds the newest version, or says what is close
    except gymnasium.error.UnregisteredEnv as error:
        raise SparringError(
            f"{error} If a package has it, install that and give gym:MODULE:{name}"
        ) from error
    return functools.partial(gymnasium.make, target, disable_env_checker=True)


def _pettingzoo(target: str) -> Callable[..., Any]:
    if not hasattr(_import(target), "parallel_env"):
        raise SparringError(f"{target} has no parallel_env: give the module of one parallel game")
    return functools.partial(parallel_env, target)


def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SparringError(
            f"there is no module {error.name}: install its package, as with `uv pip install NAME`, "
            "or put its folder in PYTHONPATH"
        ) from error


@contextmanager
def _loading(name: str, module: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a game's own code may raise anything
        cause = describe_failure(error, module)
        raise SparringError(f"game={name} failed to load: {cause}") from error
