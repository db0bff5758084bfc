"""A game's four rules and its names, behind the Game interface."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from numba.extending import is_jitted

from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.spaces import Head
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, check_range
from sparring.games.interface import GameObservation, GameSpec, Simulator, Snapshot
from sparring.games.kit.match import CLOCK, KitTable, Match, Score, Venue, View, idle, make_kernels
from sparring.games.kit.transitions import NEAREST, KitTransitions
from sparring.games.kit.view import Draw, KitRenderer
from sparring.games.open_world import OpenWorldGame, world_sizes
from sparring.games.simulator import KernelSimulator, observed
from sparring.games.spec import MOTION
from sparring.games.transitions import Transitions
from sparring.games.view import Renderer
from sparring.kernels.rng import Key
from sparring.kernels.rule import Array, f32

LEVELS = {"random": 0.0, "beginner": 0.4, "intermediate": 0.6, "advanced": 0.8, "expert": 1.0}
PARAMETERS = {
    "start": ("match", "key"),
    "play": ("match", "actions", "score", "key"),
    "look": ("match", "seat", "view"),
    "expert": ("match", "seat", "action", "key"),
}


@dataclass(kw_only=True, eq=False)
class KitGame(OpenWorldGame):
    """Each field is explained in docs/add_your_game.md."""

    name: str = ""  # required: a default is only what hides the property of that name
    start: Callable[[Match, Key], None]
    play: Callable[[Match, Array, Score, Key], bool]
    look: Callable[[Match, int, View], None]
    expert: Callable[[Match, int, Array, Key], None] | None = None
    heads: tuple[Head, ...]
    player_fields: Mapping[str, float]  # each with its usual size
    token_features: tuple[str, ...]
    edge_features: tuple[str, ...]
    tick_seconds: float
    decision_ticks: int = 1
    rules_version: int = 1
    seats: int = 2
    max_seats: int = 2
    team_count: int | None = None  # None is everyone for themselves
    world_size: tuple[int, int] = (800, 600)
    match_seconds: float = 60
    levels: Mapping[str, float] = field(default_factory=LEVELS.copy)
    player_flags: tuple[str, ...] = ()
    projectile_fields: Mapping[str, float] = field(default_factory=dict)
    projectile_slots: int = 0
    seen_projectiles: int = 0
    private_fields: tuple[str, ...] = ()
    private_features: tuple[str, ...] = ()
    reward_terms: tuple[str, ...] = ()
    public: bool = False
    draw: Draw | None = None

    def __post_init__(self) -> None:
        self._check_rules()
        self._check_fields()
        skills = {name: skill for name, skill in self.levels.items() if self.expert or not skill}
        skills = skills or {"random": 0.0}  # so that there is one to compare a bot with
        levels = sorted(skills, key=skills.__getitem__)
        fields = tuple(self.player_fields)
        # The world model predicts motion, so it has nothing to learn of things with no position.
        predicted = fields if fields[:4] == MOTION else ()
        flying = tuple(self.projectile_fields) if predicted else ()
        self.min_seats = min(self.seats, 2)
        self.spec = GameSpec(
            name=self.name,
            rules_version=self.rules_version,
            decision_ticks=self.decision_ticks,
            decision_seconds=self.decision_ticks * self.tick_seconds,
            heads=self.heads,
            scripted=tuple(levels),
            public=self.public,
            player_fields=fields,
            projectile_fields=tuple(self.projectile_fields),
            private_fields=self.private_fields,
            token_features=self.token_features,
            edge_features=self.edge_features,
            private_features=self.private_features,
            seen_projectiles=self.seen_projectiles,
            player_features=predicted,
            player_motion=tuple(f for f in predicted if f not in self.player_flags),
            player_events=self.player_flags if predicted else (),
            projectile_features=(*flying, *NEAREST) if flying else (),
            projectile_motion=flying,
            projectile_events=("gone",) if flying else (),
            reward_terms=self.reward_terms,
        )
        self._step, self._observe = make_kernels(
            (self.start, self.play, self.look, self.expert or idle),
            tuple(head.size for head in self.heads),
            tuple(f32(skills[name]) for name in levels),
            self.decision_ticks,
        )

    def _check_rules(self) -> None:
        for name, parameters in PARAMETERS.items():
            function = getattr(self, name)
            if function is None and name == "expert":
                continue
            if not is_jitted(function):
                raise SparringError(f"{name} must be a function that is marked @rule")
            if len(inspect.signature(function.py_func).parameters) != len(parameters):
                raise SparringError(f"the rule for {name} must take ({', '.join(parameters)})")

    def _check_fields(self) -> None:
        """What the spec does not hold. The registry checks the rest."""
        for key in ("player_fields", "projectile_fields"):
            sizes = getattr(self, key)
            if not isinstance(sizes, Mapping) or not all(0 < v < math.inf for v in sizes.values()):
                raise SparringError(f"{key} must map each name to its usual size, above 0")
            if set(sizes) >= set(MOTION) and tuple(sizes)[:4] != MOTION:
                raise SparringError(f"{key} must begin with {', '.join(MOTION)}")
        if self.projectile_fields and tuple(self.projectile_fields)[:4] != MOTION:
            raise SparringError(f"projectile_fields must begin with {', '.join(MOTION)}")
        if not set(self.player_flags) <= set(self.player_fields) - set(MOTION):
            raise SparringError("player_flags must be among player_fields, after the first four")
        if self.projectile_slots < 0 or bool(self.projectile_slots) != bool(self.projectile_fields):
            raise SparringError("give both projectile_fields and projectile_slots, or neither")
        for name, skill in self.levels.items():
            check_range(f"levels.{name}", skill, 1 if name == "expert" else 0, 1)
        check_range("seats", self.seats, 1, self.max_seats)
        if self.team_count is not None:
            check_range("team_count", self.team_count, 1, self.max_seats)

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(self.seats, list(self.world_size), self.match_seconds)

    def check(self, environment: EnvironmentConfig) -> None:
        super().check(environment)
        if self.match_decisions(environment) < 1:
            raise SparringError("environment.match_seconds is less than one decision: raise it")

    def teams(self, seats: int) -> list[int]:
        return [seat * min(self.team_count or seats, seats) // seats for seat in range(seats)]

    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator:
        backend, matches, seats = config.backend, config.matches, environment.max_ships

        def whole(*shape: int) -> torch.Tensor:
            return backend.zeros(matches, *shape, dtype=torch.int32)

        snapshot = Snapshot(
            backend.zeros(matches, seats, len(self.player_fields)),
            backend.zeros(matches, self.projectile_slots, len(self.projectile_fields)),
            backend.zeros(matches, seats, len(self.private_fields)),
            whole(),
        )
        simulator = KernelSimulator(self.spec, snapshot, config, self.match_decisions(environment))
        counters, totals = whole(CLOCK + 1), whole(seats)
        table = KitTable(snapshot, *simulator.seats, counters, totals, *simulator.written)
        venue = self._venue(maps, seats, backend.device)
        simulator.start(self._step, table, venue, simulator.setup)
        return simulator

    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        venue = self._venue(maps, snapshot.players.shape[1], snapshot.players.device)
        return observed(self._observe, self.spec, snapshot, venue)

    def transitions(self, maps: Maps, device: torch.device) -> Transitions:
        if not self.spec.has_transitions:
            return super().transitions(maps, device)
        fields = self.player_fields, self.player_flags, self.projectile_fields
        return KitTransitions(world_sizes(maps, device), self.spec.decision_seconds, *fields)

    def view(self) -> Renderer:
        return KitRenderer(self, self.draw, self.world_size) if self.draw else super().view()

    def folder(self) -> Path:
        return Path(inspect.getfile(inspect.unwrap(self.play))).parent

    def _venue(self, maps: Maps, seats: int, device: torch.device) -> Venue:
        return Venue(world_sizes(maps, device), _teams(tuple(self.teams(seats)), device))


@functools.cache  # pretraining observes at each update, and a new tensor would wait for a GPU
def _teams(teams: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.tensor(teams, dtype=torch.int32, device=device)
