"""Anything that Sparring can train on, and one setting of it, from which stages make VecEnvs."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from torch import Tensor

from sparring.core.files import user_path
from sparring.core.spaces import EnvSpec, Image
from sparring.core.vec_env import SimulatorConfig, VecEnv
from sparring.errors import check_range


@dataclass
class EnvironmentConfig:
    max_ships: int
    world_size: list[int]
    match_seconds: float
    maps: list[str] = field(default_factory=list)
    generated_maps: int = 256
    max_delay_ticks: int = 3

    def check(self) -> None:
        """The limits common to all games. `Source.check` adds the game's own."""
        check_range("environment.match_seconds", self.match_seconds, 1, 3600)
        check_range("environment.generated_maps", self.generated_maps, 1, 1024)


class Scenery(NamedTuple):
    """What never moves on a map. Boxes are left, top, width and height, in pixels; y is down."""

    world: tuple[float, float, float, float]  # things wrap at its edges
    walls: list[tuple[float, float, float, float]]


class Maps:
    """The worlds that a game is played in. This one stands for a game that keeps its own."""

    def documents(self) -> list[str]:
        """One JSON text for each map, which `Source.read_maps` takes back."""
        return ["{}"]

    def scenery(self, index: int) -> Scenery:
        return Scenery((0, 0, 0, 0), [])

    def players(self) -> list[list[str]]:
        """By map and seat: who played, if these are the maps of recordings that say so."""
        return []

    def describe_held_out(self) -> str:
        """What to call these maps, if `Source.maps` gave them as held out."""
        return "seeds that training never uses" if type(self) is Maps else "held-out maps"


class Source(ABC):
    spec: EnvSpec
    keeps_score = False  # whether its VecEnv is Scored
    threaded = True  # whether its VecEnvs may step on several threads, and gain by it
    most_copies = 1 << 22  # that are worth stepping at once
    copy_unit = 1  # copies come in whole multiples of this
    is_outside = False  # it runs its own rules, so its copies are dear to make and to step
    is_paced = False  # by a clock, so that it plays on whether it is stepped or not

    @property
    def name(self) -> str:
        """As `game=` takes it, in another process too."""
        return self.spec.name

    @property
    def loading(self) -> dict[str, Any]:
        """What another process needs beside the name, as JSON."""
        return {}

    @abstractmethod
    def default_environment(self) -> EnvironmentConfig: ...

    def environment_for(self, seats: int) -> EnvironmentConfig:
        """The defaults, where they follow the number of players."""
        return self.default_environment()

    @abstractmethod
    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> VecEnv: ...

    def check(self, environment: EnvironmentConfig) -> None:
        """Raise SparringError, naming the key, for settings that this game cannot play."""
        environment.check()

    def teams(self, seats: int) -> list[int]:
        """Each seat's team, numbered from 0."""
        return list(range(seats))

    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        """The configured map files, or generated maps. Held-out ones are never trained on."""
        return Maps()

    def read_maps(self, documents: Sequence[str], source: str) -> Maps:
        return Maps()

    def map_files(self, environment: EnvironmentConfig) -> list[Path]:
        """Every file that `maps` reads."""
        return list(map(user_path, environment.maps))

    def folder(self) -> Path:
        return Path(inspect.getfile(type(self))).parent

    def defaults(self) -> dict[str, Any]:
        """Changes to Sparring's default settings: `defaults.yaml`, in the game's folder."""
        path = self.folder() / "defaults.yaml"
        return (yaml.safe_load(path.read_bytes()) or {}) if path.is_file() else {}

    def match_decisions(self, environment: EnvironmentConfig) -> int:
        """The length of a match that reaches the time limit."""
        return round(environment.match_seconds / self.spec.decision_seconds)

    def has_winner(self, seats: int) -> bool:
        """If not, a bot plays every seat, and is judged by its return."""
        return self.keeps_score and len(set(self.teams(seats))) > 1

    def whole(self, copies: int) -> int:
        """At least so many."""
        return -(-copies // self.copy_unit) * self.copy_unit

    def team1_seats(self, seats: int, numbers_M: Tensor) -> Tensor:
        """MS: team1 plays one team and team2 all the others. Which one changes with the match."""
        teams = self.teams(seats) if self.has_winner(seats) else [0] * seats
        # Irrational steps are even on every map. Plain turns would fall into step with the maps'.
        ours_M = (numbers_M.double() * 2**0.5 % 1 * (max(teams) + 1)).long()
        return torch.tensor(teams, device=numbers_M.device) == ours_M[:, None]


@dataclass(frozen=True)
class EnvFactory:
    """A game in one setting."""

    source: Source
    environment: EnvironmentConfig
    maps: Maps

    def __call__(self, config: SimulatorConfig) -> VecEnv:
        return self.source.vec_env(self.environment, self.maps, config)

    def changed(self, **settings: Any) -> "EnvFactory":
        """On the same maps."""
        return replace(self, environment=replace(self.environment, **settings))

    @property
    def spec(self) -> EnvSpec:
        return self.source.spec

    @property
    def seats(self) -> int:
        return self.environment.max_ships

    @property
    def decisions(self) -> int:
        return self.source.match_decisions(self.environment)

    @property
    def threads(self) -> int:
        """Torch's, for a network that plays it. For a few copies, more only wait for each other."""
        images = any(isinstance(part, Image) for part in self.spec.parts.values())
        return torch.get_num_threads() if images or not self.source.is_outside else 1

    @property
    def has_winner(self) -> bool:
        return self.source.has_winner(self.seats)
