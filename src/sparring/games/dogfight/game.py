"""Dogfight behind the Game interface."""

from pathlib import Path

import torch
from torch import Tensor

from sparring.core.devices import Backend
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.games.dogfight import state, traces
from sparring.games.dogfight.boost_and_broadside import BoostAndBroadside
from sparring.games.dogfight.embedding import embedding
from sparring.games.dogfight.observation import OBSERVE
from sparring.games.dogfight.simulator import DogfightSimulator
from sparring.games.dogfight.spec import SPEC
from sparring.games.dogfight.transitions import DogfightTransitions
from sparring.games.dogfight.view import DogfightRenderer
from sparring.games.embedding import Embedding
from sparring.games.interface import GameObservation, Simulator, Snapshot
from sparring.games.open_world import OpenWorldGame, world_sizes
from sparring.games.simulator import observed
from sparring.games.traces import TraceReport
from sparring.games.transitions import Transitions
from sparring.games.view import Renderer


class Dogfight(OpenWorldGame):
    spec = SPEC
    foreign_layout = BoostAndBroadside()
    max_seats = state.MAX_SHIPS

    def default_environment(self) -> EnvironmentConfig:
        size = [state.WORLD_SIDE] * 2
        return EnvironmentConfig(max_ships=state.USUAL_SHIPS, world_size=size, match_seconds=60)

    def teams(self, seats: int) -> list[int]:
        return [int(seat >= seats // 2) for seat in range(seats)]

    def simulator(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> Simulator:
        sizes = world_sizes(maps, config.backend.device)
        decisions = self.match_decisions(environment)
        return DogfightSimulator(environment.max_ships, sizes, config, decisions)

    def observe(self, snapshot: Snapshot, maps: Maps, edges: bool = True) -> GameObservation:
        usual = snapshot.players.shape[1] == state.USUAL_SHIPS
        kernel = OBSERVE.fitted_to(snapshot) if usual else OBSERVE
        return observed(kernel, SPEC, snapshot, world_sizes(maps, snapshot.players.device), edges)

    def observe_tokens(self, snapshot: Snapshot, maps: Maps) -> tuple[Tensor, Tensor]:
        seen = self.observe(snapshot, maps, edges=False)
        return seen.tokens, seen.masks

    def transitions(self, maps: Maps, device: torch.device) -> Transitions:
        return DogfightTransitions(world_sizes(maps, device))

    def embedding(self) -> Embedding:
        return embedding()

    def view(self) -> Renderer:
        return DogfightRenderer(self)

    def replay(self, traces_path: Path, backend: Backend) -> TraceReport:
        return traces.replay(traces_path, backend)
