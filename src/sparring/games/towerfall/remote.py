"""Matches that a server plays. A client mirrors their state here, to observe and to decide."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.devices import CPU
from sparring.games.interface import GameObservation, Outcome, Snapshot
from sparring.games.simulator import new_seats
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


class Decider:
    """The simulator's own encoder, scripted players and controller, without its physics."""

    def __init__(self, snapshot: Snapshot, tables: Tables, seed: int) -> None:
        rows, seats, _ = snapshot.players.shape
        self.snapshot = snapshot
        self.seats = Seats.around(CPU, *new_seats(CPU, rows, seats, len(SPEC.heads)))
        self.drivers: Tensor = self.seats.drivers
        self._seen = GameObservation.zeros(SPEC, rows, seats, CPU.device)
        self.outcome = Outcome.zeros(SPEC, rows, seats, CPU)
        self._seed, self._clocks_M = np.int64(seed), CPU.zeros(rows, dtype=torch.int32)
        self._bind(tables)

    def forget(self, rows: int | NDArray[np.bool_]) -> None:
        """Give these rows the private state of a new match."""
        private_MSF = self.snapshot.private.numpy()
        private_MSF[rows] = 0
        private_MSF[rows, :, s.SINCE_SHOT] = s.RESPAWN_SECONDS

    def observe(self) -> GameObservation:
        """Overwrites the last observation."""
        self._observe()
        return self._seen

    def decide(self, actions_MSH: Tensor | None = None) -> Tensor:
        """Each seat's events, MOVE to TARGET_Y. Only EXTERNAL seats play the actions.

        Call it once for each decision period, since scripted players count time in decisions.
        """
        if actions_MSH is not None:
            self.outcome.actions.copy_(actions_MSH)
        self._decide()
        events_MSF: Tensor = self.seats.events
        return events_MSF

    def tensors(self) -> list[Tensor]:
        """All that it changes."""
        return [self.snapshot.private, *self.seats, *self.outcome, self._clocks_M]

    def _bind(self, tables: Tables) -> None:
        shared = CPU, len(self.drivers), self.snapshot, tables
        self._observe = OBSERVE.bind(*shared, self._seen)
        self._decide = DECIDE.bind(*shared, self.seats, self.outcome, self._seed, self._clocks_M)


class Remote(Decider):
    """A row for each room. Fill `snapshot.players` and `.projectiles`, then observe and decide."""

    def __init__(self, rows: int, seats: int, seed: int) -> None:
        snapshot = Snapshot(
            CPU.zeros(rows, seats, len(s.PLAYER_FIELDS)),
            CPU.zeros(rows, s.arrow_slots(seats), len(s.ARROW_FIELDS)),
            CPU.zeros(rows, seats, len(s.PRIVATE_FIELDS)),
            CPU.zeros(rows, dtype=torch.int32),
        )
        self._maps = [NO_MAP]
        super().__init__(snapshot, Atlas(self._maps).tables(CPU.device), seed)

    def begin(self, row: int, layout: Map) -> None:
        """Start a new match in a row. No spawn point of `layout` is read."""
        self.snapshot.players[row] = self.snapshot.projectiles[row] = 0
        self.forget(row)
        if layout not in self._maps:
            self._maps.append(layout)
            self._bind(Atlas(self._maps).tables(CPU.device))
        self.snapshot.map_ids[row] = self._maps.index(layout)
