"""A game's rules and its names, behind the Game interface.

Shapes: M matches, S seats, A projectile slots, H action heads, F fields.
"""

import functools
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.devices import CPU, Backend
from sparring.core.files import user_path
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, check_range
from sparring.games.embedding import Embedding
from sparring.games.interface import GameObservation, GameSpec, Outcome, Simulator, Snapshot
from sparring.games.kit import fog, tile_maps
from sparring.games.kit.choices import idle
from sparring.games.kit.declaration import Declaration
from sparring.games.kit.embedding import embedding
from sparring.games.kit.features import Derived, Senses, derive, place_of
from sparring.games.kit.match import CLOCK, Kernels, KitTable, Makings, make_rules
from sparring.games.kit.state import Match, StateField, Venue
from sparring.games.kit.tile_maps import TileMaps
from sparring.games.kit.transitions import NEAREST, KitTransitions
from sparring.games.kit.view import KitRenderer
from sparring.games.open_world import OpenWorldGame, world_sizes
from sparring.games.simulator import KernelSimulator, observed
from sparring.games.spec import MOTION
from sparring.games.transitions import Transitions
from sparring.games.view import Renderer
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32

MOST_NEIGHBOURS = 4  # of allies, of rivals, and by default of projectiles, in derived features
MAX_MAPS = 1024
TENSORS = {"player": "players", "projectile": "projectiles", "private": "private"}


class KitGame(Declaration, OpenWorldGame):
    def __post_init__(self) -> None:
        super().__post_init__()
        skills = {name: skill for name, skill in self.levels.items() if self.expert or not skill}
        skills = skills or {"random": 0.0}  # so that there is one to compare a bot with
        levels = sorted(skills, key=skills.__getitem__)
        self.min_seats, self.has_fog = min(self.seats, 2), bool(self.sees or self.sight is not None)
        if self.layouts:
            first = tile_maps.own_maps(self.layouts, self.tile, 1, 0, False)
            _, _, width, height = first.scenery(0).world
            self.world_size = int(width), int(height)
        places = [place_of(self.columns[group]) for group in ("player", "projectile")]
        sees = self.sees or fog.everywhere
        if self.sight is not None:
            sees = fog.within(self.sight, places[0], bool(self.layouts))
        features = self._features(sees)
        self.spec = self._spec((*levels, *self.rivals), features)
        makings = Makings(
            self.start,
            self.play,
            features.look,
            self.legal,
            fog.revealing(sees, places[0], places[1], by_edges=bool(self.look)),
            (self.expert or idle, *self.rivals.values()),
            tuple(skills[name] for name in levels),
            self.heads,
            self.decision_ticks,
            len(self.columns["player"]),
            self.tile,
        )
        self.rules = rules = make_rules(makings)
        whole = rules.step_match, rules.observe_match, rules.visible_match, rules.advance_match
        self.kernels = Kernels(*map(Kernel, whole))

    def _features(self, sees: fog.Sees) -> Derived:
        if self.look:
            return Derived(self.token_features, self.private_features, self.look)
        tables = [self.teams(seats) for seats in range(self.min_seats, self.max_seats + 1)]
        sides = [(len(teams), teams.count(team)) for teams in tables for team in set(teams)]
        most = MOST_NEIGHBOURS * any(not each.hidden for each in self.columns["player"].values())
        nearest = (
            min(most, max(ours - 1 for _, ours in sides)),
            min(most, max(seats - ours for seats, ours in sides)),
            min(self.projectile_slots, self.seen_projectiles or MOST_NEIGHBOURS),
        )
        players, projectiles, private, match = self.columns.values()
        survey = self.rays, self.window, self.symbols
        senses = Senses(players, projectiles, private, match, nearest, self.mirrored, *survey)
        derived = derive(senses, sees)
        if not derived.token:
            raise SparringError("a seat sees nothing: give it player_fields or match_fields")
        return derived

    def _spec(self, scripted: tuple[str, ...], features: Derived) -> GameSpec:
        fields = *self.columns["player"], *self.columns["match"]
        shots = tuple(self.columns["projectile"])
        # The world model predicts motion, so it has nothing to learn of things with no position.
        predicted = fields if fields[:4] == MOTION and shots[:4] in (MOTION, ()) else ()
        flying = shots if predicted else ()
        legal = [f"legal_{head.name}_{at}" for head in self.heads for at in range(head.size)]
        return GameSpec(
            name=self.name,
            rules_version=self.rules_version,
            decision_ticks=self.decision_ticks,
            decision_seconds=self.decision_ticks * self.tick_seconds,
            heads=self.heads,
            has_legal=bool(self.legal),
            mirrored_heads=tuple(head.name for head in self.heads if head.name in self.mirrored),
            scripted=scripted,
            point_name=self.point,
            public=self.public and bool(self.look),  # derived features are mostly private ones
            sees_players=bool(self.look),
            player_fields=fields,
            match_fields=tuple(self.columns["match"]),
            projectile_fields=shots,
            private_fields=tuple(self.columns["private"]),
            token_features=features.token,
            edge_features=self.edge_features,
            private_features=(*features.private, *legal) if self.legal else features.private,
            seen_projectiles=self.seen_projectiles if self.look else 0,
            player_features=predicted,
            player_motion=tuple(f for f in predicted if f not in self.player_flags),
            player_events=self.player_flags if predicted else (),
            projectile_features=(*flying, *NEAREST) if flying else (),
            projectile_motion=flying,
            projectile_events=("gone",) if flying else (),
            reward_terms=self.reward_terms,
        )

    @property
    def state_fields(self) -> tuple[StateField, ...]:
        first = {"match": len(self.columns["player"])}
        return tuple(
            StateField(name, group, TENSORS.get(group, "players"), column, field.size)
            for group, fields in self.columns.items()
            for column, (name, field) in enumerate(fields.items(), first.get(group, 0))
        )

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(self.seats, list(self.world_size), self.match_seconds)

    def check(self, environment: EnvironmentConfig) -> None:
        if not self.layouts:
            super().check(environment)
        else:
            environment.check()
            seats = environment.max_ships
            check_range("environment.max_ships", seats, self.min_seats, self.max_seats)
            if tuple(environment.world_size) != self.world_size:
                raise SparringError("a map has its own size: leave out environment.world_size")
        if self.match_decisions(environment) < 1:
            raise SparringError("environment.match_seconds is less than one decision: raise it")

    def teams(self, seats: int) -> list[int]:
        return [seat * min(self.team_count or seats, seats) // seats for seat in range(seats)]

    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        if not self.layouts:
            return super().maps(environment, seed, held_out)
        if not environment.maps:
            count = environment.generated_maps
            return tile_maps.own_maps(self.layouts, self.tile, count, seed, held_out)
        files = self.map_files(environment)
        if not 0 < len(files) <= MAX_MAPS:
            raise SparringError(f"environment.maps must hold 1 to {MAX_MAPS:,} .txt files")
        grids = [tile_maps.read_file(path, self.tile) for path in files]
        return TileMaps(grids, self.tile, "the maps of environment.maps")

    def map_files(self, environment: EnvironmentConfig) -> list[Path]:
        given = map(user_path, environment.maps)
        return [
            f for path in given for f in (sorted(path.glob("*.txt")) if path.is_dir() else [path])
        ]

    def read_maps(self, documents: Sequence[str], source: str) -> Maps:
        if not self.layouts:
            return super().read_maps(documents, source)
        grids = [tile_maps.read_document(source, each, self.tile) for each in documents]
        return TileMaps(grids, self.tile)

    def new_snapshot(self, matches: int, seats: int, backend: Backend = CPU) -> Snapshot:
        spec = self.spec
        return Snapshot(
            backend.zeros(matches, seats, len(spec.player_fields)),
            backend.zeros(matches, self.projectile_slots, len(spec.projectile_fields)),
            backend.zeros(matches, seats, len(spec.private_fields)),
            backend.zeros(matches, dtype=torch.int32),
        )

    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator:
        backend, matches, seats = config.backend, config.matches, environment.max_ships

        def whole(*shape: int) -> Tensor:
            return backend.zeros(matches, *shape, dtype=torch.int32)

        snapshot = self.new_snapshot(matches, seats, backend)
        venue = self.venue(maps, seats, backend.device)
        snapshot.map_ids.copy_((torch.arange(matches) + config.first_match) % len(venue.sizes))
        simulator = KernelSimulator(self.spec, snapshot, config, self.match_decisions(environment))
        counters, totals = whole(CLOCK + 1), whole(seats)
        table = KitTable(snapshot, *simulator.seats, counters, totals, *simulator.written)
        simulator.start(self.kernels.step, table, venue, simulator.setup)
        return simulator

    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        venue = self.venue(maps, snapshot.players.shape[1], snapshot.players.device)
        return observed(self.kernels.observe, self.spec, snapshot, venue)

    def visible(self, snapshot: Snapshot, maps: Maps) -> Tensor:
        """(M, S, S + A) bool: the seats, then the projectiles, that each seat sees."""
        (matches, seats, _), device = snapshot.players.shape, snapshot.players.device
        seen = GameObservation.zeros(self.spec, matches, seats, device)
        seen = self.observe(snapshot, maps) if self.look else seen
        out = seen.masks.new_zeros(matches, seats, seats + self.projectile_slots)
        venue = self.venue(maps, seats, device)
        self.kernels.visible.bind(Backend.on(device), matches, snapshot, venue, seen, out)()
        return out

    def advance(
        self, snapshot: Snapshot, actions_MSH: Tensor, maps: Maps, ticks: int = 1, seed: int = 0
    ) -> Outcome:
        """Play on from any state, in place and with no restart. The score is of these ticks."""
        (matches, seats, _), backend = snapshot.players.shape, Backend.on(snapshot.players.device)
        outcome = Outcome.zeros(self.spec, matches, seats, backend)
        outcome.actions.copy_(actions_MSH)
        given = snapshot, self.venue(maps, seats, backend.device), outcome, outcome.kills.clone()
        self.kernels.advance.bind(backend, matches, *given, np.int64(ticks), np.int64(seed))()
        return outcome

    def match(
        self,
        players_SF: Array,
        projectiles_AF: Array,
        private_SF: Array = None,
        maps: Maps | None = None,
        map_id: int = 0,
        size: Sequence[float] | None = None,
    ) -> Match:
        """Views of one match of a snapshot, for plain Python. By default, on the first map."""
        maps = maps or self._first_map
        venue = Venue(*(each.numpy() for each in self.venue(maps, len(players_SF), CPU.device)))
        width, height = size or venue.sizes[map_id]
        own, secrets = len(self.columns["player"]), private_SF
        moving = (
            players_SF[:, :own],
            projectiles_AF,
            players_SF[:, :0] if secrets is None else secrets,
        )
        state, tiles = players_SF[0, own:], venue.tiles[map_id]
        return Match(*moving, venue.teams, width, height, state, tiles, f32(self.tile))

    @functools.cached_property
    def _first_map(self) -> Maps:
        return self.maps(self.default_environment(), 0, True)

    def venue(self, maps: Maps, seats: int, device: torch.device) -> Venue:
        sizes = world_sizes(maps, device)
        tiles = maps.tiles(device) if isinstance(maps, TileMaps) else _no_tiles(len(sizes), device)
        return Venue(sizes, _teams(tuple(self.teams(seats)), device), tiles)

    def transitions(self, maps: Maps, device: torch.device) -> Transitions:
        if not self.spec.has_transitions:
            return super().transitions(maps, device)
        sizes: dict[str, Any] = {tensor: {} for tensor in TENSORS.values()}
        for field in self.state_fields:
            sizes[field.tensor][field.name] = field.size
        fields = sizes["players"], self.player_flags, sizes["projectiles"]
        return KitTransitions(world_sizes(maps, device), self.spec.decision_seconds, *fields)

    def embedding(self) -> Embedding:
        players, tile = (
            range(self.min_seats, self.max_seats + 1),
            self.tile if self.layouts else None,
        )
        given = self.state_fields, players, self.projectile_slots, tile
        return embedding(self.spec, self.rules.observe_match, *given)

    def view(self) -> Renderer:
        return KitRenderer(self, self.match)

    def folder(self) -> Path:
        return Path(inspect.getfile(inspect.unwrap(self.play))).parent


@functools.cache  # pretraining observes at each update, and a new tensor would wait for a GPU
def _teams(teams: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(teams, dtype=torch.int32, device=device)


@functools.cache
def _no_tiles(maps: int, device: torch.device) -> Tensor:
    return torch.zeros(maps, 1, 1, dtype=torch.uint8, device=device)
