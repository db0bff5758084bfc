"""Holds the tensors of many matches, and steps them with one launch."""

import numpy as np
import torch
from torch import Tensor

from sparring.games.interface import (
    Batch,
    EnvironmentConfig,
    Observation,
    Outcome,
    Simulator,
    Snapshot,
)
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.match import STEP, Setup, Table
from sparring.games.towerfall.seats import Seats
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.state import World


class TowerfallSimulator(Simulator):
    def __init__(
        self, environment: EnvironmentConfig, atlas: Atlas, batch: Batch, decisions: int
    ) -> None:
        backend, matches, seats = batch.backend, batch.matches, environment.max_ships
        world = World.zeros(backend, matches, seats, s.arrow_slots(seats))
        private_MSF = backend.zeros(matches, seats, len(s.PRIVATE_FIELDS))
        self.snapshot = Snapshot(world.players, world.arrows, private_MSF, world.map_ids)
        self.outcome = Outcome.zeros(SPEC, matches, seats, backend)
        shapes = Observation.zeros(SPEC, matches, seats, torch.device("meta"))
        self.observation, self.last_observation = (
            shapes.map(lambda like: backend.zeros(*like.shape, dtype=like.dtype)) for _ in range(2)
        )
        self.decisions = decisions
        self.table = Table(
            world,
            self.snapshot,
            Seats.new(backend, matches, seats),
            backend.zeros(matches, seats, dtype=torch.int32),
            self.outcome,
            self.observation,
            self.last_observation,
        )
        self.drivers, self.skills = self.table.seats.drivers, self.table.seats.skills
        counts = np.array([batch.seed, batch.first_match, decisions, environment.max_delay_ticks])
        setup = Setup._make((*counts.astype(np.int64), batch.observe, batch.stagger))
        self.arguments = self.table, atlas.tables(backend.device), setup
        self._launch = STEP.bind(backend, matches, *self.arguments)
        self._launch()

    def step(self, actions_MSH: Tensor | None = None) -> None:
        if actions_MSH is not None:
            if actions_MSH.shape != self.outcome.actions.shape:
                expected = tuple(self.outcome.actions.shape)
                raise ValueError(f"actions have shape {tuple(actions_MSH.shape)}, not {expected}")
            self.outcome.actions.copy_(actions_MSH)
        self._launch()

    def lost_projectiles(self) -> int:
        return int(self.table.world.counters[:, s.LOST_ARROWS].sum())
