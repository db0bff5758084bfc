"""What a game gives the rest of Sparring.

Shapes: M matches, S seats, A projectile slots, K projectiles that a seat sees, H action heads,
R reward terms, F features of whichever kind.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import yaml
from torch import Tensor

from sparring.core.devices import CPU, Backend
from sparring.core.files import user_path
from sparring.errors import check_range

if TYPE_CHECKING:
    from sparring.games.foreign import ForeignLayout
    from sparring.games.transitions import Transitions
    from sparring.games.view import Renderer

# A seat's driver is an index into `GameSpec.scripted`, or one of these.
EXTERNAL = -1  # plays the actions given to `step`
DEMONSTRATOR = -2  # the expert, held to the action heads, with lapses set by the seat's skill

# Values of `Outcome.ended`.
RUNNING, FINISHED, TIME_LIMIT = 0, 1, 2

# Every game's edge features begin with these two.
EDGE_PRESENT, EDGE_DISTANCE = 0, 1


@dataclass(frozen=True)
class Head:
    """One discrete choice of an action."""

    name: str
    size: int
    only_when: tuple[int, int] | None = None  # has an effect only if (that head, has this value)


@dataclass(frozen=True)
class GameSpec:
    """The sizes and names that networks and files are built from."""

    name: str
    rules_version: int
    decision_ticks: int
    decision_seconds: float
    heads: tuple[Head, ...]
    scripted: tuple[str, ...]  # weakest first; always has "expert"
    player_fields: tuple[str, ...]
    projectile_fields: tuple[str, ...]
    private_fields: tuple[str, ...]
    token_features: tuple[str, ...]
    edge_features: tuple[str, ...]
    private_features: tuple[str, ...]
    seen_projectiles: int
    player_features: tuple[str, ...]
    player_motion: tuple[str, ...]
    player_events: tuple[str, ...]
    projectile_features: tuple[str, ...]
    projectile_motion: tuple[str, ...]
    projectile_events: tuple[str, ...]
    reward_terms: tuple[str, ...] = ()  # what PPO may add to the game's own reward


@dataclass
class EnvironmentConfig:
    max_ships: int
    world_size: list[int]
    match_seconds: float
    maps: list[str] = field(default_factory=list)
    generated_maps: int = 256
    max_delay_ticks: int = 3

    def check(self) -> None:
        """The limits common to all games. `Game.check` adds the game's own."""
        check_range("environment.match_seconds", self.match_seconds, 1, 3600)
        check_range("environment.generated_maps", self.generated_maps, 1, 1024)


class Snapshot(NamedTuple):
    """The raw state that an observation is built from."""

    players: Tensor  # (M, S, F)
    projectiles: Tensor  # (M, A, F); a projectile keeps its slot
    private: Tensor  # (M, S, F); what only that seat knows
    map_ids: Tensor  # (M,) int32


class Observation(NamedTuple):
    """What the wire reveals. Any leading dimensions may stand for M."""

    tokens: Tensor  # (M, S, F)
    edges: Tensor  # (M, S, S + K, F): to every seat, then to the nearest projectiles
    private: Tensor  # (M, S, F)
    masks: Tensor  # (M, S, H) bool: the heads that can have an effect now

    @classmethod
    def zeros(
        cls, spec: GameSpec, matches: int, seats: int, device: torch.device, edges: bool = True
    ) -> "Observation":
        def new(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(matches, seats, *shape, dtype=dtype, device=device)

        return cls(
            new(len(spec.token_features)),
            new((seats + spec.seen_projectiles) * edges, len(spec.edge_features)),
            new(len(spec.private_features)),
            new(len(spec.heads), dtype=torch.bool),
        )

    def map(self, change: Callable[[Tensor], Tensor]) -> "Observation":
        return Observation(*map(change, self))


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


@dataclass(frozen=True)
class SimulatorConfig:
    """Which matches a simulator plays, and how."""

    matches: int
    seed: int
    first_match: int = 0  # match `first_match + m` is the same in a batch of any size
    observe: bool = True  # scripted players need no observations
    stagger: bool = False  # cut each first match short at random, so that endings spread out
    backend: Backend = CPU


class Scenery(NamedTuple):
    """What never moves on a map. Boxes are left, top, width and height, in pixels; y is down."""

    world: tuple[float, float, float, float]  # things wrap at its edges
    walls: list[tuple[float, float, float, float]]


class Maps(ABC):
    """A set of worlds, ready for kernels."""

    @abstractmethod
    def documents(self) -> list[str]:
        """One JSON text for each map, which `Game.read_maps` takes back."""

    @abstractmethod
    def scenery(self, index: int) -> Scenery: ...

    def describe_held_out(self) -> str:
        """What to call these maps, if `Game.maps` gave them as held out."""
        return "held-out maps"


class Simulator(ABC):
    """Matches that step together. Every tensor is updated in place."""

    decisions: int  # of a match that reaches the time limit
    drivers: Tensor  # (M, S) int32; EXTERNAL at first
    skills: Tensor  # (M, S), 0 to 1, for DEMONSTRATOR seats
    snapshot: Snapshot
    observation: Observation
    last_observation: Observation  # of the match that ended, where one did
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


class Game(ABC):
    """Registered under the entry point group `sparring.games`."""

    spec: GameSpec
    foreign_layout: "ForeignLayout | None" = None  # of another program's data sets of this game

    @abstractmethod
    def default_environment(self) -> EnvironmentConfig: ...

    @abstractmethod
    def check(self, environment: EnvironmentConfig) -> None:
        """Raise SparringError, naming the key, for settings that this game cannot play."""

    @abstractmethod
    def teams(self, seats: int) -> list[int]:
        """Each seat's team, numbered from 0."""

    @abstractmethod
    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        """The configured map files, or generated maps. Held-out ones are never trained on."""

    @abstractmethod
    def read_maps(self, documents: Sequence[str], source: str) -> Maps: ...

    @abstractmethod
    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, batch: SimulatorConfig
    ) -> Simulator: ...

    @abstractmethod
    def observe(self, snapshot: Snapshot, maps: Maps) -> Observation:
        """Rebuild observations from stored state, with the simulator's own code."""

    def observe_tokens(self, snapshot: Snapshot, maps: Maps) -> tuple[Tensor, Tensor]:
        """The tokens and masks alone, which a data set stores. A game may save the edges' time."""
        seen = self.observe(snapshot, maps)
        return seen.tokens, seen.masks

    @abstractmethod
    def transitions(self, maps: Maps, device: torch.device) -> "Transitions": ...

    @abstractmethod
    def replay(self, traces_path: Path, backend: Backend) -> TraceReport: ...

    def view(self) -> "Renderer":
        """How the game is drawn, and played by a person. The default draws plain discs."""
        from sparring.games.view import Renderer

        return Renderer(self)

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
