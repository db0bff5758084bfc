"""The environments' arguments, under bot2's names, and their limits."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from sparring.envs.settings import REAL, RGB_ARRAY, TEXT, check_number, check_type
from sparring.errors import SparringError, check_choice

Config = TypeVar("Config")
PathLike = str | os.PathLike[str]
MAX_COUNT = 2**31 - 1
TRUTH = (bool,), "True or False"

# These reach the server, or name things on it. Its tick rate does not change the game's speed.
SERVER_ARGUMENTS = ("http_url", "ws_url", "room_name", "room_name_prefix", "tick_rate_multiplier")


def read_config(kind: type[Config], given: Any, key: str) -> Config:
    """From None, a dictionary of some fields, or bot2's own object, which has them all."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    if given is None:
        return kind()
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise SparringError(f"{key} has no {unknown[0]}: use {', '.join(names)}")
        return kind(**given)
    if not all(hasattr(given, name) for name in names):
        raise SparringError(
            f"{key} must be bot2's own config, or a dictionary with any of {', '.join(names)}"
        )
    return kind(**{name: getattr(given, name) for name in names})


@dataclass
class RewardWeights:
    kill_reward: float = 1.0
    death_penalty: float = -1.0
    timestep_penalty: float = -0.001

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_number(f"reward_config.{name}", value, -1e9, 1e9, REAL)


@dataclass
class Endings:
    """None turns one off."""

    max_timesteps: int | None = 10_000
    max_deaths: int | None = 5
    max_opponent_deaths: int | None = None
    target_kills: int | None = None
    target_score_diff: int | None = None
    use_game_over_signal: bool = True  # bot2's rooms have no limits, so they never give it

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and name != "use_game_over_signal":
                check_number(f"termination_config.{name}", value, 1, MAX_COUNT)


@dataclass
class MapEncoding:
    grid_width: int = 20
    grid_height: int = 15
    room_width_px: float = 800.0
    room_height_px: float = 600.0

    def __post_init__(self) -> None:
        check_number("map_encoding.grid_width", self.grid_width, 1, 200)
        check_number("map_encoding.grid_height", self.grid_height, 1, 200)
        check_number("map_encoding.room_width_px", self.room_width_px, 1, 100_000, REAL)
        check_number("map_encoding.room_height_px", self.room_height_px, 1, 100_000, REAL)


@dataclass
class Sight:
    max_other_players: int = 3
    max_tracked_arrows: int = 8
    include_map: bool = True
    map_encoding: MapEncoding = field(default_factory=MapEncoding)

    def __post_init__(self) -> None:
        check_number("observation_config.max_other_players", self.max_other_players, 0, 64)
        check_number("observation_config.max_tracked_arrows", self.max_tracked_arrows, 0, 256)
        check_type("observation_config.include_map", self.include_map, *TRUTH)
        self.map_encoding = read_config(MapEncoding, self.map_encoding, "map_encoding")


@dataclass
class Options:
    player_name: str = "MLBot"
    map_type: str | None = None
    opponent_type: PathLike = "rule_based"
    opponent_name: str = "RuleBot"
    max_episode_steps: int = 1000
    render_mode: str | None = None
    observation_config: Any = None
    reward_config: Any = None
    termination_config: Any = None
    # The rest are Sparring's own.
    maps: PathLike | Sequence[PathLike] = ()
    generated_maps: int = 256
    ticks_per_step: int = 1
    release_at_origin: bool = False
    out: PathLike = "."

    def __post_init__(self) -> None:
        check_number("generated_maps", self.generated_maps, 1, 1024)
        check_number("ticks_per_step", self.ticks_per_step, 1, 50)
        if self.render_mode is not None:
            check_choice("render_mode", self.render_mode, [RGB_ARRAY])
        check_type("opponent_type", self.opponent_type, *TEXT)
        check_type("out", self.out, *TEXT)
        check_type("release_at_origin", self.release_at_origin, *TRUTH)
        paths = [self.maps] if isinstance(self.maps, str | os.PathLike) else self.maps
        check_type("maps", paths, (list, tuple), "a path or a list of paths")
        for path in paths:
            check_type("each of maps", path, *TEXT)
        self.map_paths = [os.fspath(path) for path in paths]
        self.sight = read_config(Sight, self.observation_config, "observation_config")
        self.rewards = read_config(RewardWeights, self.reward_config, "reward_config")
        endings = self.termination_config
        if endings is None:
            check_number("max_episode_steps", self.max_episode_steps, 1, MAX_COUNT)
            endings = {"max_timesteps": self.max_episode_steps}
        self.endings = read_config(Endings, endings, "termination_config")


def read_options(arguments: Mapping[str, Any]) -> Options:
    kept = {name: value for name, value in arguments.items() if name not in SERVER_ARGUMENTS}
    return read_config(Options, kept, "the environment")
