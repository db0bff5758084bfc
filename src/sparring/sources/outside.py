"""What all games that run their own rules have in common, as a Source."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparring.core.source import EnvironmentConfig, Maps, Source
from sparring.core.vec_env import SimulatorConfig, VecEnv
from sparring.errors import SparringError, check_range
from sparring.games.registry import game_names
from sparring.sources.copies import Assignment
from sparring.sources.spaces import Spaces
from sparring.sources.specs import spec_of
from sparring.sources.vec_env import Contest, OutsideVecEnv
from sparring.sources.worker import Maker

MOST_WORKERS, MOST_COPIES = 256, 1 << 16


@dataclass(frozen=True)
class Hosting:
    """The settings under `environment` that are needed to load a game."""

    options: Mapping[str, Any] = field(default_factory=dict)
    copies: int | None = None
    workers: int | None = None
    teams: Sequence[int] | None = None
    timeout_seconds: float = 60

    def check(self) -> None:
        check_range("environment.timeout_seconds", self.timeout_seconds, 0.1, 86_400)
        if self.copies is not None:
            check_range("environment.copies", self.copies, 1, MOST_COPIES)
        if self.workers is not None:
            check_range("environment.workers", self.workers, 0, MOST_WORKERS)


class OutsideSource(Source):
    is_outside = True
    copies: int  # that PPO steps at once
    frames_per_second: float
    own_window = False  # when it is watched. If not, its VecEnv is Drawn.
    _limit_is_a_guess = True
    revives = True  # its processes are started again, and are not closed by a person

    def __init__(
        self, name: str | None, title: str, spaces: Spaces, limit: int, hosting: Hosting
    ) -> None:
        """`name` is one that `game=` takes, if it has any. Its files go by its own `title`."""
        self._name, self._limit, self.hosting, self.spaces = name, limit, hosting, spaces
        self.spec = spec_of(folder_name(title), spaces.text())
        self.seat_teams, self.workers = [0], 0
        self.notes: list[str] = []  # what a user may not expect of how it is played

    @property
    def parallel_copies(self) -> int:
        """The fewest that keep all of its processes busy."""
        return self.copies if self.hosting.copies else max(1, self.workers)

    def has_no_limit(self, environment: EnvironmentConfig) -> bool:
        """Whether the time limit is Sparring's guess, and neither the game's nor the user's."""
        return self._limit_is_a_guess and environment.match_seconds == self._limit

    @abstractmethod
    def maker(self, config: SimulatorConfig, limit: int) -> tuple[Maker, int]:
        """What makes these copies, and among how many workers. With 0, they step here."""

    @abstractmethod
    def watched(self, video: Path | None = None, frames: int = 0) -> "OutsideSource":
        """With a few copies, which draw: to a window, or at most `frames` for this file."""

    @property
    def name(self) -> str:
        return self._name or self.spec.name

    @property
    def loading(self) -> dict[str, Any]:
        return asdict(self.hosting)

    def folder(self) -> Path:
        return Path(__file__).parent

    def teams(self, seats: int) -> list[int]:
        return self.seat_teams

    def team1_seats(self, seats: int, numbers_M: Tensor) -> Tensor:
        """In plain turns, since a few copies play all the matches."""
        teams_S = torch.tensor(self.seat_teams, device=numbers_M.device)
        return teams_S == numbers_M[:, None] % (max(self.seat_teams) + 1)

    def team_name(self, team: int) -> str:
        pairs = zip(self.spaces.agents or (), self.seat_teams, strict=True)
        first, *others = (agent for agent, own in pairs if own == team)
        return f"{first} and {len(others)} more" if others[1:] else " and ".join((first, *others))

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(len(self.seat_teams), [], self._limit)

    def check(self, environment: EnvironmentConfig) -> None:
        check_range("environment.match_seconds", environment.match_seconds, 1, 10**6)
        for key in ("max_ships", "world_size", "maps"):
            if getattr(environment, key) != getattr(self.default_environment(), key):
                raise SparringError(f"game={self.name} has no environment.{key} to set")

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> VecEnv:
        limit, units = self.match_decisions(environment), -(-config.matches // self.copy_unit)
        maker, workers = self.maker(config, limit)
        groups = min(max(workers, 1), units)
        bounds = [units * part // groups * self.copy_unit for part in range(groups)]
        first, seed = config.first_match, config.seed
        env = OutsideVecEnv(
            self.spec,
            maker,
            Assignment(self.spec.name, self.spec.spaces, first, seed, limit, config.stagger),
            [*bounds, config.matches],
            len(self.seat_teams),
            config.backend.device,
            self.hosting.timeout_seconds if workers else None,
            self.revives,
            tracebacks=not self._name or self.hosting.workers == 0,
        )
        return Contest(env, self.seat_teams) if self.keeps_score else env


def folder_name(title: str) -> str:
    name = re.sub(r"[^a-z0-9_]+", "-", title.lower()).strip("-") or "game"
    return name + "-env" * (name in game_names())  # whose files and champion are not this one's
