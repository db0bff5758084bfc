"""A match from start to end: one decision's ticks, and the restart."""

from typing import NamedTuple

from sparring.games.interface import RUNNING, TIME_LIMIT, Observation, Outcome, Snapshot
from sparring.games.simulator import Setup
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.observation import observe_match
from sparring.games.towerfall.rules import respawn, tick
from sparring.games.towerfall.score import close_score, open_score
from sparring.games.towerfall.seats import Seats, decide
from sparring.games.towerfall.state import World
from sparring.kernels.chance import Key, below, decision_key, fork, uniform
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import ZERO

# The server's ticks, as measured: 5th to 95th percentile 18.4 to 21.0 ms, and a random order.
SHORTEST_TICK, TICK_SPREAD = f32(0.0179), f32(0.0019)
ARROWS_FIRST_CHANCE = f32(0.25)

DECIDE, START, FIRST_TICK = range(3)  # the streams of one decision


class Table(NamedTuple):
    """All that a step touches. `snapshot` shares its public tensors with `world`."""

    world: World
    snapshot: Snapshot
    seats: Seats
    delays: Array  # (M, S) int32: ticks from a seat's decision to its events, fixed for a match
    outcome: Outcome
    observation: Observation
    last_observation: Observation


@inline_rule
def _zero(rows: Array) -> None:
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            rows[row, column] = 0


@inline_rule
def _start(m: int, table: Table, tables: Tables, setup: Setup, max_delay: int, key: Key) -> None:
    world, maps = table.world, tables.sizes.shape[0]
    first = world.counters[m, s.CLOCK] == 0
    # First matches take the maps in turn, so that an evaluation weighs them equally.
    index = (setup.first_match + m) % maps if first else below(key, 0, maps)
    world.map_ids[m] = index
    world.counters[m, s.ARROW_COUNT] = world.counters[m, s.DECISION] = 0
    if first and setup.stagger:
        world.counters[m, s.DECISION] = below(key, 1, setup.decisions)
    _zero(world.players[m])
    _zero(world.arrows[m])
    _zero(world.kills[m])
    _zero(table.snapshot.private[m])
    for seat in range(world.players.shape[1]):
        point = below(key, 2 + 2 * seat, tables.spawn_counts[index])
        respawn(world.players[m, seat], tables.spawns[index], point)
        world.players[m, seat, s.ARROWS] = s.QUIVER
        table.snapshot.private[m, seat, s.SINCE_SHOT] = s.RESPAWN_SECONDS
        table.delays[m, seat] = below(key, 3 + 2 * seat, max_delay + 1)


@inline_rule
def _play_tick(m: int, table: Table, tables: Tables, number: int, key: Key) -> None:
    world = table.world
    dt = SHORTEST_TICK + TICK_SPREAD * (uniform(key, 0) + uniform(key, 1))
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
    tick(m, world, tables, dt, uniform(key, 2) < ARROWS_FIRST_CHANCE, False)


@inline_rule
def step_match(m: int, table: Table, tables: Tables, setup: Setup, max_delay: int) -> None:
    """The first call only starts the match. That keeps all of this in one compiled kernel."""
    world, outcome, counters = table.world, table.outcome, table.world.counters[m]
    key = decision_key(setup.seed, setup.first_match + m, counters[s.CLOCK])
    ended = False
    if counters[s.CLOCK] > 0:
        decide(m, table.snapshot, tables, table.seats, outcome, fork(key, DECIDE))
        open_score(m, world, outcome)
        for number in range(s.TICKS_PER_DECISION):
            _play_tick(m, table, tables, number, fork(key, FIRST_TICK + number))
        close_score(m, world, outcome)
        counters[s.DECISION] += 1
        ended = counters[s.DECISION] >= setup.decisions
        outcome.ended[m] = TIME_LIMIT if ended else RUNNING
    if ended and setup.observe:
        observe_match(m, table.snapshot, tables, table.last_observation)
    if ended or counters[s.CLOCK] == 0:
        _start(m, table, tables, setup, max_delay, fork(key, START))
    counters[s.CLOCK] += 1
    if setup.observe:
        observe_match(m, table.snapshot, tables, table.observation)


STEP = Kernel(step_match)
