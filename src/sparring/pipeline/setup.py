"""A game in its setting, and the machine that plays it: what every stage is given."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from sparring.agents.agent import Agent, load_agent
from sparring.core.devices import Backend
from sparring.core.source import EnvFactory, EnvironmentConfig, Maps, Source
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.training.ranks import Ranks

# Each use of the seed gets a stream of its own, so that evaluation never replays training.
STREAMS = ("collect", "ppo", "evaluate", "live", "league")


@dataclass
class StageSetup:
    source: Source
    environment: EnvironmentConfig
    seed: int
    out: Path
    device: torch.device
    ranks: Ranks
    memories: int  # that the ranks spread a batch over
    _tested_backend: Callable[[], Backend]

    @property
    def backend(self) -> Backend:
        """Asking for it tests a GPU."""
        return self._tested_backend()

    @functools.cached_property
    def training_maps(self) -> Maps:
        return self.source.maps(self.environment, self.seed, held_out=False)

    @functools.cached_property
    def held_out_maps(self) -> Maps:
        return self.source.maps(self.environment, self.seed, held_out=True)

    @property
    def training_envs(self) -> EnvFactory:
        return EnvFactory(self.source, self.environment, self.training_maps)

    @property
    def held_out_envs(self) -> EnvFactory:
        return EnvFactory(self.source, self.environment, self.held_out_maps)

    @property
    def has_winner(self) -> bool:
        return self.source.has_winner(self.environment.max_ships)

    def simulated(self, asked_by: str) -> Game:
        if not isinstance(self.source, Game):
            raise SparringError(
                f"{asked_by} needs a game that Sparring simulates, and game={self.source.name} "
                "runs its own rules: it can be trained, evaluated, watched and exported"
            )
        return self.source

    def seed_for(self, stream: str) -> int:
        return (STREAMS.index(stream) << 32) + self.seed

    def batch(self, stream: str, matches: int) -> SimulatorConfig:
        return SimulatorConfig(matches, self.seed_for(stream), backend=self.backend)

    def agent(self, name: str, key: str) -> Agent:
        return load_agent(name, self.source.spec, self.out, self.device, key)
