"""A match from start to end: who flies each ship, one decision's ticks, and the restart."""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games.dogfight import state as s
from sparring.games.dogfight.expert import SKILLS, add_action_noise, expert_choice
from sparring.games.dogfight.observation import AIMS, AIMS_AT, observe_match
from sparring.games.dogfight.rules import Torus, clear_score, tick
from sparring.games.dogfight.spec import SPEC
from sparring.games.dogfight.state import Airspace
from sparring.games.interface import (
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    Outcome,
    Snapshot,
)
from sparring.games.simulator import KernelSimulator, Setup
from sparring.kernels.instructions import prefetch
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, fork, normal_pair, uniform
from sparring.kernels.rule import Array, clear, f32, fill, inline_rule
from sparring.kernels.scalar import HALF, TAU, ZERO, cos, flag, sin, wrap
from sparring.kernels.simd import among, anywhere, groups, put_row, take, take_row, where

LEVEL_SKILLS = tuple(map(f32, SKILLS.values()))
EXPERT = list(SKILLS).index("expert")  # the driver that has no action noise
DECISION, CLOCK = range(2)  # a match's counters; CLOCK runs on through restarts
DECIDE, START, FIRST_TICK = range(3)  # the streams of one decision
SECONDS = f32(s.DECISION_SECONDS)


class DogfightTable(NamedTuple):
    """All that a step touches. `snapshot` shares its public tensors with `world`."""

    world: Airspace
    snapshot: Snapshot
    drivers: Array  # (M, S) int32
    skills: Array  # (M, S)
    noise: Array  # (M, S, H, 2) int32; they run on from one match to the next
    counters: Array  # (M, 2) int32
    outcome: Outcome
    observation: GameObservation
    last_observation: GameObservation


@inline_rule
def _draw_noise(noise: Array, key: Key) -> None:
    x, y = normal_pair(key)
    noise[0], noise[1] = s.SPREAD * x, s.SPREAD * y


@inline_rule
def _start(m: int, table: DogfightTable, torus: Torus, setup: Setup, key: Key) -> None:
    world, seats = table.world, table.world.ships.shape[1]
    cut_short = setup.stagger and table.counters[m, CLOCK] == 0
    table.counters[m, DECISION] = below(key, seats, setup.decisions) if cut_short else 0
    clear(world.bullets[m])
    for seat in range(seats):
        ship, ship_key = world.ships[m, seat], fork(key, seat)
        angle = TAU * uniform(ship_key, 0)
        ship[s.X] = wrap(torus.width * uniform(ship_key, 1), torus.width)
        ship[s.Y] = wrap(torus.height * uniform(ship_key, 2), torus.height)
        ship[s.HX], ship[s.HY] = cos(angle), sin(angle)
        ship[s.VX], ship[s.VY] = s.START_SPEED * ship[s.HX], s.START_SPEED * ship[s.HY]
        ship[s.HEALTH] = ship[s.POWER] = s.FULL
        ship[s.TURN_RATE] = ship[s.FIRED] = ship[s.RELOAD] = ZERO
        ship[s.TEAM] = flag(seat >= seats // 2)
        _draw_noise(world.noise[m, seat], fork(ship_key, 3))


@inline_rule
def _scripted(driver: int) -> bool:
    return (driver >= 0) & (driver < len(LEVEL_SKILLS))


@inline_rule
def _ask_expert(ships: Array, torus: Torus, seats: int, asking: bool, choices: Array) -> None:
    """The choices of the seats that are not asking stay as they are."""
    if anywhere(asking):
        theirs, kept = expert_choice(ships, torus, seats), take_row(choices, (seats,), s.HEAD_SIZES)
        put_row(choices, (seats,), where(asking, theirs, kept))


@inline_rule
def _hold_actions(m: int, table: DogfightTable, torus: Torus, key: Key) -> None:
    """Set the inputs of the seats that choose once in a decision."""
    world, outcome = table.world, table.outcome
    for seats in groups(world.ships[m]):
        drivers = take(table.drivers, (m, seats))
        shown: Array = outcome.expert_actions[m]
        _ask_expert(world.ships[m], torus, seats, drivers == DEMONSTRATOR, shown)
        for seat in among(seats, (drivers < 0) | (drivers >= len(LEVEL_SKILLS))):
            played: Array = outcome.actions[m, seat]
            if table.drivers[m, seat] == DEMONSTRATOR:
                for head in range(len(s.HEAD_SIZES)):
                    played[head] = shown[seat, head]
                noise, skill = table.noise[m, seat], table.skills[m, seat]
                add_action_noise(noise, skill, fork(key, seat), s.TICKS_PER_DECISION, played)
            for head in range(len(s.HEAD_SIZES)):
                known = 0 <= played[head] < s.HEAD_SIZES[head]
                world.inputs[m, seat, head] = played[head] if known else 0


@inline_rule
def _play_tick(m: int, table: DogfightTable, torus: Torus, key: Key) -> bool:
    """Scripted seats choose anew on every tick. Returns whether the match is done."""
    world, count = table.world, table.world.ships.shape[1]
    for seats in groups(world.ships[m]):
        drivers = take(table.drivers, (m, seats))
        _ask_expert(world.ships[m], torus, seats, _scripted(drivers), world.inputs[m])
        for seat in among(seats, _scripted(drivers) & (drivers != EXPERT)):
            skill = LEVEL_SKILLS[table.drivers[m, seat]]
            add_action_noise(table.noise[m, seat], skill, fork(key, seat), 1, world.inputs[m, seat])
    done = tick(m, world, torus, table.outcome)
    for seat in range(count):
        if world.ships[m, seat, s.FIRED] != ZERO:
            _draw_noise(world.noise[m, seat], fork(key, count + seat))
    return done


@inline_rule
def _close_score(m: int, table: DogfightTable) -> None:
    """The aim of a shot is the chance that its seat was shown, so it needs observations."""
    ships, outcome = table.world.ships[m], table.outcome
    for seat in range(ships.shape[0]):
        terms: Array = outcome.terms[m, seat]
        steer = table.world.inputs[m, seat, s.STEER]
        shown: Array = table.observation.tokens[m, seat]
        chance = HALF * shown[AIMS_AT + (steer if steer < len(AIMS) else s.STRAIGHT)]
        terms[s.AIM] = terms[s.SHOT] * chance
        terms[s.SURVIVAL] = SECONDS * flag(ships[seat, s.HEALTH] > ZERO)
        for column in range(len(s.SHIP_FIELDS)):
            outcome.players[m, seat, column] = ships[seat, column]


@inline_rule
def _decide(m: int, table: DogfightTable, torus: Torus, setup: Setup, key: Key) -> int:
    """Play one decision, or as much of it as the match lasts. Returns how the match stands."""
    outcome = table.outcome
    if outcome.ended[m] != RUNNING:
        fill(outcome.kills[m], 0)
    clear_score(m, outcome)
    _hold_actions(m, table, torus, fork(key, DECIDE))
    number, done = 0, False
    while number < s.TICKS_PER_DECISION and not done:
        done = _play_tick(m, table, torus, fork(key, FIRST_TICK + number))
        number += 1
    _close_score(m, table)
    table.counters[m, DECISION] += 1
    if done:
        return FINISHED
    return TIME_LIMIT if table.counters[m, DECISION] >= setup.decisions else RUNNING


@inline_rule
def _fetch_next_match(m: int, table: DogfightTable) -> None:
    """What is read here and there, which a processor would not guess that it is about to need."""
    following = min(m + 1, table.counters.shape[0] - 1)
    prefetch(table.world.bullets[following])
    prefetch(table.world.ships[following])
    for seat in range(table.world.ships.shape[1]):
        prefetch(table.observation.tokens[following, seat, AIMS_AT : AIMS_AT + len(AIMS)])


@inline_rule
def step_match(m: int, table: DogfightTable, sizes: Array, setup: Setup) -> None:
    """The first call only starts the match. That keeps all of this in one compiled kernel."""
    clock, torus = table.counters[m, CLOCK], Torus(sizes[0, 0], sizes[0, 1])
    key, ended = decision_key(setup.seed, setup.first_match + m, clock), RUNNING
    _fetch_next_match(m, table)
    if clock > 0:
        ended = _decide(m, table, torus, setup, key)
        table.outcome.ended[m] = ended
    if ended != RUNNING and setup.observe:
        observe_match(m, table.snapshot, sizes, table.last_observation)
    if ended != RUNNING or clock == 0:
        _start(m, table, torus, setup, fork(key, START))
    table.counters[m, CLOCK] += 1
    if setup.observe:
        observe_match(m, table.snapshot, sizes, table.observation)


STEP = Kernel(step_match)


class DogfightSimulator(KernelSimulator):
    def __init__(self, seats: int, sizes: Tensor, config: SimulatorConfig, decisions: int) -> None:
        backend, matches = config.backend, config.matches
        world = Airspace.zeros(backend, matches, seats)
        map_ids = backend.zeros(matches, dtype=torch.int32)
        counters = backend.zeros(matches, CLOCK + 1, dtype=torch.int32)
        snapshot = Snapshot(world.ships, world.bullets, backend.zeros(matches, seats, 0), map_ids)
        super().__init__(SPEC, snapshot, config, decisions)
        # A duel needs its own kernel, or it would pay for the idle part of every vector.
        self.usual_seats = 2 if seats == 2 else s.USUAL_SHIPS
        table = DogfightTable(world, snapshot, *self.seats, counters, *self.written)
        self.start(STEP, table, sizes, self.setup)
