"""Towerfall behind the Game interface."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

import torch

from sparring.core.devices import Backend
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, check_range
from sparring.games.embedding import Embedding
from sparring.games.interface import Game, GameObservation, Simulator, Snapshot
from sparring.games.open_world import checked_size
from sparring.games.simulator import observed
from sparring.games.towerfall import state, traces
from sparring.games.towerfall.atlas import MAX_ATLAS_CELLS, Atlas, Tables
from sparring.games.towerfall.embedding import embedding
from sparring.games.towerfall.generator import generate_maps
from sparring.games.towerfall.maps import MAX_SIZE, files_of_maps, parse_map, read_map_files
from sparring.games.towerfall.observation import OBSERVE
from sparring.games.towerfall.simulator import TowerfallSimulator
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.transitions import TowerfallTransitions
from sparring.games.towerfall.view import TowerfallRenderer
from sparring.games.traces import TraceReport
from sparring.games.transitions import Transitions
from sparring.games.view import Renderer

SIDES = 400, MAX_SIZE  # of generated maps, in pixels

# Finding routes takes seconds, and a run meets its training maps again in its data set.
_atlas = functools.lru_cache(maxsize=2)(Atlas)


class Towerfall(Game):
    spec = SPEC

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(max_ships=2, world_size=[800, 600], match_seconds=60)

    def check(self, environment: EnvironmentConfig) -> None:
        environment.check()
        check_range("environment.max_ships", environment.max_ships, 2, state.MAX_PLAYERS)
        latest = state.TICKS_PER_DECISION - 1
        check_range("environment.max_delay_ticks", environment.max_delay_ticks, 0, latest)
        width, height = checked_size("environment.world_size", environment.world_size, SIDES)
        most = MAX_ATLAS_CELLS // ((width // 20 + 5) * (height // 20 + 5))
        if not environment.maps and environment.generated_maps > most:
            raise SparringError(
                f"environment.world_size={environment.world_size} leaves room for {most} maps: "
                f"set environment.generated_maps={most} or fewer"
            )

    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        if environment.maps:
            return _atlas(tuple(read_map_files(environment.maps)))
        width, height = environment.world_size
        count = environment.generated_maps
        return _atlas(tuple(generate_maps(count, (width, height), seed, held_out)))

    def map_files(self, environment: EnvironmentConfig) -> list[Path]:
        return files_of_maps(environment.maps)

    def read_maps(self, documents: Sequence[str], source: str) -> Maps:
        try:
            return _atlas(tuple(parse_map(json.loads(text), source) for text in documents))
        except json.JSONDecodeError as error:
            raise SparringError(f"{source}: a map is not JSON ({error.msg})") from error

    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator:
        assert isinstance(maps, Atlas)
        return TowerfallSimulator(environment, maps, config, self.match_decisions(environment))

    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        return observed(OBSERVE, SPEC, snapshot, _tables(maps, snapshot.players.device))

    def transitions(self, maps: Maps, device: torch.device) -> Transitions:
        return TowerfallTransitions(_tables(maps, device))

    def embedding(self) -> Embedding:
        return embedding()

    def view(self) -> Renderer:
        return TowerfallRenderer(self)

    def replay(self, traces_path: Path, backend: Backend) -> TraceReport:
        return traces.replay(traces_path, backend)


def _tables(maps: Maps, device: torch.device) -> Tables:
    assert isinstance(maps, Atlas)
    return maps.tables(device)
