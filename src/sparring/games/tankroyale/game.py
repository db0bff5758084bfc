"""Tank Royale behind the Game interface."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparring.core.devices import Backend
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, check_range
from sparring.games.interface import Game, GameObservation, Simulator, Snapshot
from sparring.games.open_world import checked_size
from sparring.games.simulator import observed
from sparring.games.tankroyale import state, traces
from sparring.games.tankroyale.maps import Arenas, document
from sparring.games.tankroyale.observation import OBSERVE
from sparring.games.tankroyale.simulator import TankSimulator
from sparring.games.tankroyale.spec import SPEC
from sparring.games.tankroyale.view import TankRenderer
from sparring.games.traces import TraceReport
from sparring.games.view import Renderer

OFFICIAL_SIZES = {state.TWIN_DUEL: [800, 800], state.MOST_BOTS: [1000, 1000]}  # by seats


class TankRoyale(Game):
    spec = SPEC
    float64 = True  # the rounding of a gun's heat decides on which turn it fires

    def default_environment(self) -> EnvironmentConfig:
        return EnvironmentConfig(max_ships=2, world_size=[800, 600], match_seconds=180)

    def environment_for(self, seats: int) -> EnvironmentConfig:
        usual = self.default_environment()
        return replace(usual, world_size=list(OFFICIAL_SIZES.get(seats, usual.world_size)))

    def check(self, environment: EnvironmentConfig) -> None:
        environment.check()
        check_range("environment.max_ships", environment.max_ships, 2, state.MOST_BOTS)
        checked_size("environment.world_size", environment.world_size, state.SIDES)
        if environment.maps:
            raise SparringError("game=tankroyale has no maps: leave out environment.maps")

    def teams(self, seats: int) -> list[int]:
        return [0, 1, 1, 0] if seats == state.TWIN_DUEL else list(range(seats))

    def maps(self, environment: EnvironmentConfig, seed: int, held_out: bool) -> Maps:
        return Arenas([document(state.Setup(*environment.world_size))], "environment.world_size")

    def read_maps(self, documents: Sequence[str], source: str) -> Maps:
        return Arenas(documents, source)

    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator:
        assert isinstance(maps, Arenas)
        teams, decisions = self.teams(environment.max_ships), self.match_decisions(environment)
        return TankSimulator(teams, maps.setups[0], config, decisions)

    def observe(self, snapshot: Snapshot, maps: Maps) -> GameObservation:
        return observed(OBSERVE, SPEC, snapshot, np.int64(0))

    def view(self) -> Renderer:
        return TankRenderer(self)

    def replay(self, traces_path: Path, backend: Backend) -> TraceReport:
        return traces.replay(traces_path, backend)
