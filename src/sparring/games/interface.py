"""What a game gives the rest of Sparring.

Shapes: M matches, S seats, H action heads.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.core.source import EnvironmentConfig, Maps, Source
from sparring.core.spaces import EnvSpec, Observation
from sparring.core.vec_env import SimulatorConfig, Step
from sparring.errors import SparringError
from sparring.games.foreign import ForeignLayout
from sparring.games.spec import (
    EDGE_DISTANCE,
    EDGE_PRESENT,
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    GameSpec,
    Outcome,
    Snapshot,
)
from sparring.games.traces import TraceReport
from sparring.games.transitions import Targets, Transitions
from sparring.games.view import Renderer

# The rest of Sparring takes all of these from here.
__all__ = ["EDGE_DISTANCE", "EDGE_PRESENT", "FINISHED", "RUNNING", "TIME_LIMIT"]
__all__ += ["GameObservation", "GameSpec", "Outcome", "Snapshot"]
__all__ += ["Game", "Simulator", "SimulatorEnv"]


class Simulator(ABC):
    """Matches that step together. Every tensor is updated in place."""

    decisions: int  # of a match that reaches the time limit
    drivers: Tensor  # (M, S) int32; EXTERNAL at first
    skills: Tensor  # (M, S), 0 to 1, for DEMONSTRATOR seats
    snapshot: Snapshot
    observation: GameObservation
    last_observation: GameObservation  # of the match that ended, where one did
    outcome: Outcome

    @property
    def rules_digest(self) -> str:
        """Changes with the code and constants that a step takes from outside the game's folder."""
        return ""

    @abstractmethod
    def step(self, actions_MSH: Tensor | None = None) -> None:
        """Play one decision, score it, restart finished matches and observe."""

    def lost_projectiles(self) -> int:
        """How many projectiles found no free slot, since the start."""
        return 0

    @abstractmethod
    def tensors(self) -> list[Tensor]:
        """All that steps change. Copied into a simulator made alike, it plays on the same."""


class Game(Source):
    """A game that Sparring simulates. Registered under the entry point group `sparring.games`."""

    spec: GameSpec
    keeps_score = True
    float64 = False  # its rules need 64-bit floats, at which most GPUs are slow
    foreign_layout: ForeignLayout | None = None  # of another program's data sets of this game

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> "SimulatorEnv":
        return SimulatorEnv(self, environment, maps, config)

    @abstractmethod
    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator: ...

    @abstractmethod
    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        """Rebuild observations from stored state, with the simulator's own code."""

    def observe_tokens(self, snapshot: Snapshot, maps: Maps) -> tuple[Tensor, Tensor]:
        """The tokens and masks alone, which a data set stores. A game may save the edges' time."""
        seen = self.observe(snapshot, maps)
        return seen.tokens, seen.masks

    def transitions(self, maps: Maps, device: torch.device) -> Transitions:
        raise SparringError(f"game={self.spec.name} has no transitions for a world model to learn")

    def replay(self, traces_path: Path, backend: Backend) -> TraceReport:
        raise SparringError(
            f"game={self.spec.name} has no recordings to replay: mode=contract tests its simulator"
        )

    def view(self) -> Renderer:
        """How the game is drawn, and played by a person. The default draws plain discs."""
        self.require_positions("drawing it with no `draw` or `view` of its own")
        return Renderer(self)

    def require_positions(self, use: str) -> None:
        if not self.spec.has_positions:
            raise SparringError(f"game={self.name} has no x, y, vx and vy, which {use} needs")
        if type(self).maps is Source.maps:
            raise SparringError(
                f"game={self.name} has no `maps` to be placed in, which {use} needs"
            )


class SimulatorEnv:
    """A simulator as a VecEnv with every capability. Its raw state is one more."""

    def __init__(
        self, game: Game, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> None:
        self.game, self.maps = game, maps
        self.spec: EnvSpec = game.spec
        self._new = functools.partial(game.simulator, environment, maps, config)
        self.simulator = simulator = self._new()
        self.decisions = simulator.decisions
        self.drivers, self.skills = simulator.drivers, simulator.skills
        self.tensors, self.lost_projectiles = simulator.tensors, simulator.lost_projectiles
        self.actions, self.expert_actions, rewards_MS, ended_M, *_ = outcome = simulator.outcome
        self.results, self.kills, self.terms = outcome.results, outcome.kills, outcome.terms
        flags_M3 = ended_M.new_zeros(len(ended_M), 3, dtype=torch.bool)
        terminated, truncated = (flags_M3[:, at, None].expand_as(rewards_MS) for at in (0, 1))
        seen, last = simulator.observation.named(), simulator.last_observation.named()
        self.latest = Step(seen, rewards_MS, terminated, truncated, flags_M3[:, 2], last)
        # A row for each value of `ended`. Unlike torch, numpy keeps the GIL for so little work.
        table = flags_M3.new_tensor([[0, 0, 0], [1, 0, 1], [0, 1, 1]])
        self._flag: Callable[[], object] = (
            functools.partial(torch.index_select, table, 0, ended_M, out=flags_M3)
            if ended_M.is_cuda
            else functools.partial(table.numpy().take, ended_M.numpy(), 0, flags_M3.numpy(), "clip")
        )
        self._stepped = False

    def reset(self) -> Observation:
        if self._stepped:
            fresh = self._new()
            fresh.drivers.copy_(self.drivers)
            fresh.skills.copy_(self.skills)
            for ours, first in zip(self.tensors(), fresh.tensors(), strict=True):
                ours.copy_(first)
            self._flag()
        return self.latest.observation

    def step(self, actions_MSH: Tensor | None) -> Step:
        self.simulator.step(actions_MSH)
        self._flag()
        self._stepped = True
        return self.latest

    def targets(self) -> Targets | None:
        if not self.game.spec.has_transitions:
            return None
        now, after = self.simulator.snapshot, {"next_players": self.simulator.outcome.players}
        before = {"players": now.players, "map_ids": now.map_ids}
        return self.game.transitions(self.maps, now.players.device), before, after

    def close(self) -> None:
        """It holds nothing but tensors."""
