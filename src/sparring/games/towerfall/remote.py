"""Matches that a server plays. A client mirrors their state here, to observe and to decide."""

import numpy as np
import torch
from torch import Tensor

from sparring.core.devices import CPU
from sparring.games.interface import GameObservation, Outcome, Snapshot
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas, Tables
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.observation import OBSERVE
from sparring.games.towerfall.seats import Seats, decide
from sparring.games.towerfall.spec import SPEC
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import decision_key
from sparring.kernels.rule import Array, rule

NO_MAP = Map("none", (800, 600), (".",), ((0.0, 0.0),))


@rule
def decide_match(
    m: int,
    snapshot: Snapshot,
    tables: Tables,
    seats: Seats,
    outcome: Outcome,
    seed: int,
    clocks: Array,
) -> None:
    clocks[m] += 1
    key = decision_key(seed, m, clocks[m])
    decide(m, snapshot, snapshot.projectiles.shape[1], tables, seats, outcome, key)


DECIDE = Kernel(decide_match)


class Remote:
    """One row for each room. Fill `snapshot.players` and `.projectiles`, then observe and decide.

    This is the simulator's own encoder, scripted players and controller, without its physics.
    """

    def __init__(self, rows: int, seats: int, seed: int) -> None:
        self.snapshot = Snapshot(
            CPU.zeros(rows, seats, len(s.PLAYER_FIELDS)),
            CPU.zeros(rows, s.arrow_slots(seats), len(s.ARROW_FIELDS)),
            CPU.zeros(rows, seats, len(s.PRIVATE_FIELDS)),
            CPU.zeros(rows, dtype=torch.int32),
        )
        self._seats = Seats.new(CPU, rows, seats)
        self.drivers: Tensor = self._seats.drivers
        self._observation = GameObservation.zeros(SPEC, rows, seats, CPU.device)
        self._outcome = Outcome.zeros(SPEC, rows, seats, CPU)
        self._chance = np.int64(seed), CPU.zeros(rows, dtype=torch.int32)
        self._maps = [NO_MAP]
        self._bind()

    def begin(self, row: int, layout: Map) -> None:
        """Start a new match in a row. No spawn point of `layout` is read."""
        for tensor in self.snapshot:
            tensor[row] = 0
        self.snapshot.private[row, :, s.SINCE_SHOT] = float(s.RESPAWN_SECONDS)
        if layout not in self._maps:
            self._maps.append(layout)
            self._bind()
        self.snapshot.map_ids[row] = self._maps.index(layout)

    def observe(self) -> GameObservation:
        """Overwrites the last observation."""
        self._observe()
        return self._observation

    def decide(self, actions_MSH: Tensor) -> Tensor:
        """Each seat's events, MOVE to TARGET_Y. Only EXTERNAL seats play `actions_MSH`.

        Call it once for each decision period, since scripted players count time in decisions.
        """
        self._outcome.actions.copy_(actions_MSH)
        self._decide()
        events_MSF: Tensor = self._seats.events
        return events_MSF

    def _bind(self) -> None:
        rows, shared = len(self.drivers), (self.snapshot, Atlas(self._maps).tables(CPU.device))
        self._observe = OBSERVE.bind(CPU, rows, *shared, self._observation)
        self._decide = DECIDE.bind(CPU, rows, *shared, self._seats, self._outcome, *self._chance)
