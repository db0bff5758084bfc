"""The kernels that start a match, and that fill in a tick's events and random draws."""

import math
from typing import NamedTuple

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.controller import CLICK_DISTANCE
from sparring.games.towerfall.rules import respawn
from sparring.games.towerfall.state import World
from sparring.games.towerfall.ticker import Timing
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, uniform
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import ZERO, cos, sin

LEARNER, OPPONENT = range(2)  # seats

# Actions: a press and a release of A, D, W and S, then the aims, the bow's two, and nothing.
FIRST_VERTICAL, FIRST_AIM, DRAW, RELEASE, NO_OP, ACTIONS = 4, 8, 24, 25, 26, 27
KEY_EVENTS = (
    *(s.PRESS_A, s.RELEASE_A, s.PRESS_D, s.RELEASE_D),
    *(s.PRESS_W, s.RELEASE_W, s.PRESS_S, s.RELEASE_W),  # all that W's or S's release does is alike
)
AIMS = DRAW - FIRST_AIM  # clockwise on the screen, from the right
AIM_STEP = f32(math.tau / AIMS)
UP = 12  # the aim that the server gives a player whenever it spawns


class Intents(NamedTuple):
    """What the players are about to do. A tick uses up `actions` and `events`."""

    actions: Array  # (M,) int32, the learner's
    aims: Array  # (M,) int32, the learner's
    events: Array  # (M, S, 5), for the opponent: MOVE to TARGET_Y


@inline_rule
def _next_key(m: int, world: World, seed: int) -> Key:
    world.counters[m, s.CLOCK] += 1
    return decision_key(seed, m, world.counters[m, s.CLOCK])


@rule
def start_match(m: int, world: World, tables: Tables, marks: Array, pool: Array, seed: int) -> None:
    """Place the players of a marked match, whose state is all zeros, on a map of `pool`."""
    if not marks[m]:
        return
    key = _next_key(m, world, seed)
    index = world.map_ids[m] = pool[below(key, 0, pool.shape[0])]
    for seat in range(world.players.shape[1]):
        point = below(key, 1 + seat, tables.spawn_counts[index])
        respawn(world.players[m, seat], tables.spawns[index], point)
        world.players[m, seat, s.ARROWS] = s.QUIVER


@inline_rule
def _write_action(m: int, player: Array, intents: Intents, at_origin: bool, event: Array) -> None:
    action = intents.actions[m]
    intents.actions[m] = NO_OP
    if 0 <= action < FIRST_AIM:
        event[s.MOVE if action < FIRST_VERTICAL else s.VERTICAL] = KEY_EVENTS[action]
    elif FIRST_AIM <= action < DRAW and player[s.DEAD] == ZERO:
        intents.aims[m] = action - FIRST_AIM
    elif action == DRAW:
        event[s.BOW] = s.DRAW
    elif action == RELEASE:
        event[s.BOW] = s.RELEASE
        if not at_origin:
            angle = f32(intents.aims[m]) * AIM_STEP
            event[s.TARGET_X] = player[s.X] + CLICK_DISTANCE * cos(angle)
            event[s.TARGET_Y] = player[s.Y] + CLICK_DISTANCE * sin(angle)


@rule
def prepare_tick(
    m: int,
    world: World,
    tables: Tables,
    timing: Timing,
    intents: Intents,
    at_origin: bool,
    seed: int,
) -> None:
    key, spawns = _next_key(m, world, seed), tables.spawn_counts[world.map_ids[m]]
    dt = timing.dt[m] = s.SHORTEST_TICK + s.TICK_SPREAD * (uniform(key, 0) + uniform(key, 1))
    timing.arrows_first[m] = uniform(key, 2) < s.ARROWS_FIRST_CHANCE
    for seat in range(world.players.shape[1]):
        event, decided = world.inputs[m, seat], intents.events[m, seat]
        for column in range(s.PHASE):
            event[column] = ZERO if seat == LEARNER else decided[column]
            decided[column] = ZERO
        event[s.PHASE] = dt * uniform(key, 3 + 2 * seat)
        event[s.SPAWN] = f32(below(key, 4 + 2 * seat, spawns))
    _write_action(m, world.players[m, LEARNER], intents, at_origin, world.inputs[m, LEARNER])


START, PREPARE = Kernel(start_match), Kernel(prepare_tick)
