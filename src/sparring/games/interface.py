"""What a game gives the rest of Sparring.

Shapes: M matches, S seats, A projectile slots, K projectiles that a seat sees, H action heads,
R reward terms, F features of whichever kind.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.core.source import EnvironmentConfig, Maps, Source
from sparring.core.spaces import (
    ANY_ROWS,
    PRESENT,
    EntitySet,
    EnvSpec,
    Head,
    Observation,
    Part,
    Vector,
)
from sparring.core.vec_env import SimulatorConfig, Step
from sparring.errors import SparringError

if TYPE_CHECKING:
    from sparring.games.foreign import ForeignLayout
    from sparring.games.transitions import Transitions
    from sparring.games.view import Renderer

# Values of `Outcome.ended`.
RUNNING, FINISHED, TIME_LIMIT = 0, 1, 2

# Every game's edge features begin with these two.
EDGE_PRESENT, EDGE_DISTANCE = PRESENT, 1
MOTION = ("x", "y", "vx", "vy")  # what the fields of a thing with a position begin with


@dataclass(frozen=True, kw_only=True)
class GameSpec(EnvSpec):
    """Of a game that Sparring simulates. Its seats observe tokens and edges."""

    heads: tuple[Head, ...]
    parts: Mapping[str, Part] = field(init=False, hash=False, repr=False)
    # Every seat may know every token and edge, so seats can share one pass of a network.
    public: bool = False
    decision_ticks: int
    player_fields: tuple[str, ...]
    projectile_fields: tuple[str, ...] = ()
    private_fields: tuple[str, ...] = ()
    token_features: tuple[str, ...]
    edge_features: tuple[str, ...]
    private_features: tuple[str, ...] = ()
    seen_projectiles: int = 0
    # What `Game.transitions` gives and takes, if the game has any.
    player_features: tuple[str, ...] = ()
    player_motion: tuple[str, ...] = ()
    player_events: tuple[str, ...] = ()
    projectile_features: tuple[str, ...] = ()
    projectile_motion: tuple[str, ...] = ()
    projectile_events: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        token, edge = len(self.token_features), len(self.edge_features)
        parts: dict[str, Part] = {
            "token": Vector(token),
            "private": Vector(len(self.private_features)),
            "players": EntitySet(ANY_ROWS, edge + token),
            "projectiles": EntitySet(self.seen_projectiles, edge),
        }
        object.__setattr__(self, "parts", {n: p for n, p in parts.items() if 0 not in p.shape})

    @property
    def has_transitions(self) -> bool:
        return bool(self.player_motion)

    @property
    def has_positions(self) -> bool:
        return self.player_fields[:4] == MOTION

    def zeros(self, copies: int, seats: int, device: torch.device | str) -> Observation:
        return GameObservation.zeros(self, copies, seats, torch.device(device)).named()

    def observed(self, observation: Observation) -> Observation:
        """Each seat that an observer sees is a row of `players`: the edge to it, and its token."""
        tokens_SF, edges_SJF = observation["tokens"], observation["edges"]
        seats = tokens_SF.shape[-2]
        players_SSF = edges_SJF[..., :seats, :]
        theirs_SSF = tokens_SF.unsqueeze(-3).expand(*players_SSF.shape[:-1], -1)
        parts = {
            "token": tokens_SF,
            "private": observation["private"],
            "players": torch.cat((players_SSF, theirs_SSF), dim=-1),
            "projectiles": edges_SJF[..., seats:, :],
        }
        return super().observed(Observation(parts))


class Snapshot(NamedTuple):
    """The raw state that an observation is built from."""

    players: Tensor  # (M, S, F)
    projectiles: Tensor  # (M, A, F); a projectile keeps its slot
    private: Tensor  # (M, S, F); what only that seat knows
    map_ids: Tensor  # (M,) int32


class GameObservation(NamedTuple):
    """What the wire reveals, as kernels write it. Any leading dimensions may stand for M."""

    tokens: Tensor  # (M, S, F)
    edges: Tensor  # (M, S, S + K, F): to every seat, then to the nearest projectiles
    private: Tensor  # (M, S, F)
    masks: Tensor  # (M, S, H) bool: the heads that can have an effect now

    @classmethod
    def zeros(
        cls, spec: GameSpec, matches: int, seats: int, device: torch.device, edges: bool = True
    ) -> "GameObservation":
        def new(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(matches, seats, *shape, dtype=dtype, device=device)

        return cls(
            new(len(spec.token_features)),
            new((seats + spec.seen_projectiles) * edges, len(spec.edge_features)),
            new(len(spec.private_features)),
            new(len(spec.heads), dtype=torch.bool),
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "GameObservation":
        return GameObservation(*map(change, self))

    def named(self) -> Observation:
        return Observation(zip(self._fields, self, strict=True))


class Outcome(NamedTuple):
    """What the last step did. Where a match ended, these describe it, not its successor."""

    actions: Tensor  # (M, S, H) int32, as played by EXTERNAL and DEMONSTRATOR seats
    expert_actions: Tensor  # (M, S, H) int32, for DEMONSTRATOR seats
    rewards: Tensor  # (M, S), by the game's own rules
    ended: Tensor  # (M,) int32
    results: Tensor  # (M, S) int32: 1 ahead, 0 level, -1 behind
    kills: Tensor  # (M, S) int32, in the match so far
    players: Tensor  # (M, S, F): the raw state after the step, before any restart
    terms: Tensor  # (M, S, R): how much of each reward term a seat had, unweighted

    @classmethod
    def zeros(cls, spec: GameSpec, matches: int, seats: int, backend: Backend) -> "Outcome":
        def whole(*shape: int) -> Tensor:
            return backend.zeros(matches, *shape, dtype=torch.int32)

        return cls(
            whole(seats, len(spec.heads)),
            whole(seats, len(spec.heads)),
            backend.zeros(matches, seats),
            whole(),
            whole(seats),
            whole(seats),
            backend.zeros(matches, seats, len(spec.player_fields)),
            backend.zeros(matches, seats, len(spec.reward_terms)),
        )


class Simulator(ABC):
    """Matches that step together. Every tensor is updated in place."""

    decisions: int  # of a match that reaches the time limit
    drivers: Tensor  # (M, S) int32; EXTERNAL at first
    skills: Tensor  # (M, S), 0 to 1, for DEMONSTRATOR seats
    snapshot: Snapshot
    observation: GameObservation
    last_observation: GameObservation  # of the match that ended, where one did
    outcome: Outcome

    @abstractmethod
    def step(self, actions_MSH: Tensor | None = None) -> None:
        """Play one decision, score it, restart finished matches and observe."""

    @abstractmethod
    def lost_projectiles(self) -> int:
        """How many projectiles found no free slot, since the start."""

    @abstractmethod
    def tensors(self) -> list[Tensor]:
        """All that steps change. Copied into a simulator made alike, it plays on the same."""


@dataclass(frozen=True)
class TraceReport:
    """How well the simulator reproduced a file of recordings."""

    ticks: int
    ticks_matched: int
    differences: list[str]  # the first few
    required_share: float = 1.0  # of the ticks, for the simulator to pass


class Game(Source):
    """A game that Sparring simulates. Registered under the entry point group `sparring.games`."""

    spec: GameSpec
    keeps_score = True
    foreign_layout: "ForeignLayout | None" = None  # of another program's data sets of this game

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> "SimulatorEnv":
        return SimulatorEnv(self, environment, maps, config)

    @abstractmethod
    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, batch: SimulatorConfig
    ) -> Simulator: ...

    @abstractmethod
    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        """Rebuild observations from stored state, with the simulator's own code."""

    def observe_tokens(self, snapshot: Snapshot, maps: Maps) -> tuple[Tensor, Tensor]:
        """The tokens and masks alone, which a data set stores. A game may save the edges' time."""
        seen = self.observe(snapshot, maps)
        return seen.tokens, seen.masks

    def transitions(self, maps: Maps, device: torch.device) -> "Transitions":
        raise SparringError(f"game={self.spec.name} has no transitions for a world model to learn")

    def replay(self, traces_path: Path, backend: Backend) -> TraceReport:
        raise SparringError(
            f"game={self.spec.name} has no recordings to replay: mode=contract tests its simulator"
        )

    def view(self) -> "Renderer":
        """How the game is drawn, and played by a person. The default draws plain discs."""
        from sparring.games.view import Renderer

        return Renderer(self)


class SimulatorEnv:
    """A simulator as a VecEnv with every capability. Its raw state is one more."""

    def __init__(
        self, game: Game, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> None:
        self.game, self.maps = game, maps
        self.spec: EnvSpec = game.spec
        self._new = functools.partial(game.simulator, environment, maps, config)
        self.simulator = simulator = self._new()
        self.decisions, self.drivers, self.skills = (
            simulator.decisions,
            simulator.drivers,
            simulator.skills,
        )
        self.tensors, self.lost_projectiles = simulator.tensors, simulator.lost_projectiles
        self.actions, self.expert_actions, rewards_MS, ended_M, *_ = outcome = simulator.outcome
        self.results, self.kills, self.terms = outcome.results, outcome.kills, outcome.terms
        flags_M3 = ended_M.new_zeros(len(ended_M), 3, dtype=torch.bool)
        terminated, truncated = (flags_M3[:, at, None].expand_as(rewards_MS) for at in (0, 1))
        self.latest = Step(
            simulator.observation.named(),
            rewards_MS,
            terminated,
            truncated,
            flags_M3[:, 2],
            simulator.last_observation.named(),
        )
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
            torch._foreach_copy_(self.tensors(), fresh.tensors())
            self._flag()
        return self.latest.observation

    def step(self, actions_MSH: Tensor | None) -> Step:
        self.simulator.step(actions_MSH)
        self._flag()
        self._stepped = True
        return self.latest

    def close(self) -> None:
        """It holds nothing but tensors."""
