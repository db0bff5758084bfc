"""Holds the tensors of many matches."""

import numpy as np
import torch

from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import Snapshot
from sparring.games.simulator import KernelSimulator
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.controller import AIM_HEAD
from sparring.games.towerfall.match import STEP, Table
from sparring.games.towerfall.seats import Seats
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.state import World


class TowerfallSimulator(KernelSimulator):
    aim_head = AIM_HEAD
    usual_seats = 2

    def __init__(
        self, environment: EnvironmentConfig, atlas: Atlas, batch: SimulatorConfig, decisions: int
    ) -> None:
        backend, matches, seats = batch.backend, batch.matches, environment.max_ships
        world = World.zeros(backend, matches, seats, s.arrow_slots(seats))
        private_MSF = backend.zeros(matches, seats, len(s.PRIVATE_FIELDS))
        snapshot = Snapshot(world.players, world.arrows, private_MSF, world.map_ids)
        super().__init__(SPEC, snapshot, batch, decisions)
        table = Table(
            world,
            snapshot,
            Seats.new(backend, matches, seats),
            backend.zeros(matches, seats, dtype=torch.int32),
            self.outcome,
            self.observation,
            self.last_observation,
        )
        self.drivers, self.skills = table.seats.drivers, table.seats.skills
        max_delay = np.int64(environment.max_delay_ticks)
        self.start(STEP, table, atlas.tables(backend.device), self.setup, max_delay)

    def lost_projectiles(self) -> int:
        return int(self.table.world.counters[:, s.LOST_ARROWS].sum())
