"""Plays single ticks with given inputs and random draws, for replays and the embedded server."""

from typing import NamedTuple

import torch

from sparring.core.devices import CPU, Backend
from sparring.games.towerfall.atlas import Atlas, Tables
from sparring.games.towerfall.marks import ALL
from sparring.games.towerfall.rules import tick
from sparring.games.towerfall.state import World
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, rule


class Timing(NamedTuple):
    """Each match's next tick."""

    dt: Array  # (M,); a match with 0 stands still
    arrows_first: Array  # (M,) bool
    instant_respawn: Array  # (M,) bool


@rule
def tick_match(m: int, world: World, tables: Tables, timing: Timing) -> None:
    if timing.dt[m] > 0:
        tick(m, world, tables, timing.dt[m], timing.arrows_first[m], timing.instant_respawn[m], ALL)


TICK = Kernel(tick_match)


class Ticker:
    """Fill `world` and `timing`, then call `tick`.

    The kernel trusts its indices: map ids, spawn choices, arrow owners and `world.order`.
    """

    def __init__(
        self, atlas: Atlas, matches: int, seats: int, slots: int, backend: Backend = CPU
    ) -> None:
        self.world = World.zeros(backend, matches, seats, slots)
        flags = (backend.zeros(matches, dtype=torch.bool) for _ in range(2))
        self.timing = Timing(backend.zeros(matches), *flags)
        tables = atlas.tables(backend.device)
        self.tick = TICK.bind(backend, matches, self.world, tables, self.timing)
