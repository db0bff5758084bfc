"""A match from start to end: one decision's ticks, and the restart."""

from typing import NamedTuple

import numpy as np
import torch

from sparring.core.source import EnvironmentConfig
from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import RUNNING, TIME_LIMIT, GameObservation, Outcome, Snapshot
from sparring.games.simulator import KernelSimulator, Setup
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas, Tables
from sparring.games.towerfall.controller import AIM_HEAD
from sparring.games.towerfall.observation import observe
from sparring.games.towerfall.rules import awake_arrows, respawn, tick
from sparring.games.towerfall.score import close_score, open_score
from sparring.games.towerfall.seats import Seats, decide
from sparring.games.towerfall.spec import SPEC
from sparring.games.towerfall.state import World
from sparring.kernels.instructions import prefetch
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, fork, uniform
from sparring.kernels.rule import Array, clear, f32, inline_rule
from sparring.kernels.scalar import ZERO

LONGEST_DECISION = f32(s.TICKS_PER_DECISION * (s.SHORTEST_TICK + 2 * s.TICK_SPREAD))
USUAL_ARROWS = 12  # slots that are worth fetching ahead

DECIDE, START, FIRST_TICK = range(3)  # the streams of one decision


class TowerfallTable(NamedTuple):
    """All that a step touches. `snapshot` shares its public tensors with `world`."""

    world: World
    snapshot: Snapshot
    seats: Seats
    delays: Array  # (M, S) int32: ticks from a seat's decision to its events, fixed for a match
    outcome: Outcome
    observation: GameObservation
    last_observation: GameObservation


@inline_rule
def _start(
    m: int, table: TowerfallTable, tables: Tables, setup: Setup, max_delay: int, key: Key
) -> None:
    world, maps = table.world, tables.sizes.shape[0]
    first = world.counters[m, s.CLOCK] == 0
    # First matches take the maps in turn, so that an evaluation weighs them equally.
    index = (setup.first_match + m) % maps if first else below(key, 0, maps)
    world.map_ids[m] = index
    world.counters[m, s.ARROW_COUNT] = world.counters[m, s.DECISION] = 0
    if first and setup.stagger:
        world.counters[m, s.DECISION] = below(key, 1, setup.decisions)
    clear(world.players[m])
    clear(world.arrows[m])
    clear(world.kills[m])
    clear(table.snapshot.private[m])
    for seat in range(world.players.shape[1]):
        point = below(key, 2 + 2 * seat, tables.spawn_counts[index])
        respawn(world.players[m, seat], tables.spawns[index], point)
        world.players[m, seat, s.ARROWS] = s.QUIVER
        table.snapshot.private[m, seat, s.SINCE_SHOT] = s.RESPAWN_SECONDS
        table.delays[m, seat] = below(key, 3 + 2 * seat, max_delay + 1)


@inline_rule
def _play_tick(
    m: int, table: TowerfallTable, tables: Tables, number: int, key: Key, awake: int
) -> int:
    world = table.world
    dt = s.SHORTEST_TICK + s.TICK_SPREAD * (uniform(key, 0) + uniform(key, 1))
    for seat in range(world.players.shape[1]):
        event = world.inputs[m, seat]
        if table.delays[m, seat] == number:
            for column in range(s.PHASE):
                event[column] = table.seats.events[m, seat, column]
            event[s.PHASE] = dt * uniform(key, 3 + 2 * seat)
        else:
            event[s.MOVE] = event[s.VERTICAL] = event[s.BOW] = s.NO_EVENT
        if world.players[m, seat, s.DEAD] != ZERO:
            event[s.SPAWN] = f32(below(key, 4 + 2 * seat, tables.spawn_counts[world.map_ids[m]]))
    return tick(m, world, tables, dt, uniform(key, 2) < s.ARROWS_FIRST_CHANCE, False, awake)


@inline_rule
def _slots_in_use(m: int, world: World) -> int:
    """One more than the last slot that holds an arrow."""
    end = 0
    for age in range(world.counters[m, s.ARROW_COUNT]):
        end = max(end, world.order[m, age] + 1)
    return end


@inline_rule
def _fetch_next_match(m: int, world: World, tables: Tables) -> None:
    """What a processor would not guess that it is about to need."""
    following = min(m + 1, world.map_ids.shape[0] - 1)
    prefetch(tables.windows[world.map_ids[following]])
    prefetch(world.arrows[following, :USUAL_ARROWS])


@inline_rule
def step_match(m: int, table: TowerfallTable, tables: Tables, setup: Setup, max_delay: int) -> None:
    """The first call only starts the match. That keeps all of this in one compiled kernel."""
    world, outcome, counters = table.world, table.outcome, table.world.counters[m]
    key = decision_key(setup.seed, setup.first_match + m, counters[s.CLOCK])
    ended = False
    _fetch_next_match(m, world, tables)
    if counters[s.CLOCK] > 0:
        slots = _slots_in_use(m, world)
        decide(m, table.snapshot, slots, tables, table.seats, outcome, fork(key, DECIDE))
        open_score(m, world, outcome)
        awake = awake_arrows(m, world, LONGEST_DECISION)
        for number in range(s.TICKS_PER_DECISION):
            awake = _play_tick(m, table, tables, number, fork(key, FIRST_TICK + number), awake)
        close_score(m, world, outcome)
        counters[s.DECISION] += 1
        ended = counters[s.DECISION] >= setup.decisions
        outcome.ended[m] = TIME_LIMIT if ended else RUNNING
    if ended and setup.observe:
        observe(m, table.snapshot, _slots_in_use(m, world), tables, table.last_observation)
    if ended or counters[s.CLOCK] == 0:
        _start(m, table, tables, setup, max_delay, fork(key, START))
    counters[s.CLOCK] += 1
    if setup.observe:
        observe(m, table.snapshot, _slots_in_use(m, world), tables, table.observation)


STEP = Kernel(step_match)


class TowerfallSimulator(KernelSimulator):
    aim_head = AIM_HEAD
    usual_seats = 2

    def __init__(
        self, environment: EnvironmentConfig, atlas: Atlas, config: SimulatorConfig, decisions: int
    ) -> None:
        backend, matches, seats = config.backend, config.matches, environment.max_ships
        world = World.zeros(backend, matches, seats, s.arrow_slots(seats))
        private_MSF = backend.zeros(matches, seats, len(s.PRIVATE_FIELDS))
        snapshot = Snapshot(world.players, world.arrows, private_MSF, world.map_ids)
        super().__init__(SPEC, snapshot, config, decisions)
        delays_MS = backend.zeros(matches, seats, dtype=torch.int32)
        table = TowerfallTable(
            world, snapshot, Seats.around(backend, *self.seats), delays_MS, *self.written
        )
        max_delay = np.int64(environment.max_delay_ticks)
        self.start(STEP, table, atlas.tables(backend.device), self.setup, max_delay)

    def lost_projectiles(self) -> int:
        return int(self.table.world.counters[:, s.LOST_ARROWS].sum())
