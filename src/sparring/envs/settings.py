"""The keyword arguments that every kind of environment takes."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparring.core.source import EnvironmentConfig
from sparring.envs import actions
from sparring.envs.observations import FLAT, KINDS
from sparring.errors import SparringError, check_choice, check_range
from sparring.games.interface import Game

RGB_ARRAY = "rgb_array"
TEXT = (str, os.PathLike), "a name or a path"
WHOLE, REAL = ((Integral,), "a whole number"), ((Real,), "a number")
TYPES: dict[str, tuple[tuple[Any, ...], str]] = {
    **dict.fromkeys(("observation", "action", "render_mode"), ((str,), "a name")),
    **dict.fromkeys(("opponent", "teammate", "out"), TEXT),
    **dict.fromkeys(("max_kills", "max_deaths", "grid_size", "map_seed"), WHOLE),
    **dict.fromkeys(("max_ships", "generated_maps", "max_delay_ticks"), WHOLE),
    "world_size": ((list, tuple), "a list"),
    "maps": ((str, os.PathLike, list, tuple), "a path or a list of paths"),
    "reward": ((str, Mapping, Callable), "a preset's name, a mapping of weights or a function"),
    "match_seconds": REAL,
    "held_out": ((bool, np.bool_), "True or False"),
}


@dataclass(frozen=True)
class Settings:
    """Each field is explained in docs/environments.md."""

    environment: EnvironmentConfig
    observation: str = FLAT
    action: str = actions.MULTI_DISCRETE
    reward: str | Mapping[str, float] | Callable[..., Any] = "sparse"
    opponent: str | None = None
    teammate: str | None = None
    out: str = "."
    max_kills: int | None = None
    max_deaths: int | None = None
    grid_size: int = 48
    map_seed: int = 0
    held_out: bool = False
    render_mode: str | None = None

    @classmethod
    def read(cls, game: Game, arguments: Mapping[str, Any]) -> "Settings":
        """None leaves a setting at its default."""
        for key, value in arguments.items():
            if key not in TYPES:
                raise SparringError(f"{key} is not a setting: use {', '.join(sorted(TYPES))}")
            if value is not None:
                check_type(key, value, *TYPES[key])
        given = {key: _plain(value) for key, value in arguments.items() if value is not None}
        if isinstance(given.get("maps"), str):
            given["maps"] = [given["maps"]]
        for path in given.get("maps", ()):
            check_type("each of maps", path, (str,), "a path")
        if game.spec.action_dtype.is_floating_point:
            given.setdefault("action", actions.CONTINUOUS)
        shared = {f.name: given.pop(f.name) for f in fields(EnvironmentConfig) if f.name in given}
        settings = cls(replace(game.default_environment(), **shared), **given)
        settings._check(game)
        return settings

    def _check(self, game: Game) -> None:
        game.check(self.environment)
        check_choice("observation", self.observation, KINDS)
        check_choice("action", self.action, actions.FORMS)
        if self.render_mode is not None:
            check_choice("render_mode", self.render_mode, (RGB_ARRAY,))
        check_range("grid_size", self.grid_size, 8, 256)
        check_range("map_seed", self.map_seed, 0, 2**32 - 1)
        for key in ("max_kills", "max_deaths"):
            if (limit := getattr(self, key)) is not None:
                check_range(key, limit, 1, 1_000_000)


def check_type(key: str, value: object, types: tuple[Any, ...], words: str) -> None:
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        raise SparringError(f"{key} must be {words}, not {value!r:.60}")


def check_number(
    key: str, value: Any, low: float, high: float, kind: tuple[tuple[Any, ...], str] = WHOLE
) -> None:
    check_type(key, value, *kind)
    check_range(key, value, low, high)


def _plain(value: Any) -> Any:
    """As a config file would have it."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value
