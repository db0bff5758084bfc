"""Holds the tensors of many matches."""

import torch
from torch import Tensor

from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.games.dogfight.match import CLOCK, STEP, Table
from sparring.games.dogfight.spec import SPEC
from sparring.games.dogfight.state import USUAL_SHIPS, World
from sparring.games.interface import Snapshot
from sparring.games.simulator import KernelSimulator


class DogfightSimulator(KernelSimulator):
    def __init__(self, seats: int, sizes: Tensor, batch: SimulatorConfig, decisions: int) -> None:
        backend, matches = batch.backend, batch.matches
        world, map_ids = (
            World.zeros(backend, matches, seats),
            backend.zeros(matches, dtype=torch.int32),
        )
        snapshot = Snapshot(world.ships, world.bullets, backend.zeros(matches, seats, 0), map_ids)
        super().__init__(SPEC, snapshot, batch, decisions)
        self.drivers = backend.zeros(matches, seats, dtype=torch.int32).fill_(EXTERNAL)
        self.skills = backend.zeros(matches, seats).fill_(1)
        table = Table(
            world,
            snapshot,
            self.drivers,
            self.skills,
            backend.zeros(matches, seats, len(SPEC.heads), 2, dtype=torch.int32),
            backend.zeros(matches, CLOCK + 1, dtype=torch.int32),
            self.outcome,
            self.observation,
            self.last_observation,
        )
        # A duel needs its own kernel, or it would pay for all of its idle elements.
        self.usual_seats = 2 if seats == 2 else USUAL_SHIPS
        self.start(STEP, table, sizes, self.setup)
