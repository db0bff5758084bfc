"""A round from start to end: who plays each bot, one decision's turns, and the restart."""

from typing import NamedTuple

import numpy as np
import torch

from sparring.core.vec_env import DEMONSTRATOR, SimulatorConfig
from sparring.games import simulator
from sparring.games.action_noise import add_action_noise
from sparring.games.interface import (
    FINISHED,
    RUNNING,
    TIME_LIMIT,
    GameObservation,
    Outcome,
    Snapshot,
)
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.bot import controls as c
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.layout import C_BINS, CONTACTS, OLD_SPEED, contact, memory_size
from sparring.games.tankroyale.bot.senses import sense
from sparring.games.tankroyale.bot.tracking import befriend, begin, note_event, note_state
from sparring.games.tankroyale.observation import observe_match, show_shells, show_tanks
from sparring.games.tankroyale.rules import play_turn, score_of, start_round
from sparring.games.tankroyale.scripted import BEND, EXPERT, LEVELS, choose
from sparring.games.tankroyale.spec import REWARD_TERMS, SHELLS_PER_SEAT, SPEC
from sparring.games.tankroyale.state import Setup, World
from sparring.kernels.instructions import prefetch
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import Key, below, decision_key, fork
from sparring.kernels.rule import Array, clear, fill, inline_rule

DECISION, CLOCK, BEGAN = range(3)  # CLOCK runs on through restarts, and BEGAN is a reading of it
DECIDE, NOISE, START, HABITS = range(4)  # the streams of one decision
SCORE, DAMAGE, HURT, SPENT, SHOT, HIT, FRIENDLY_HIT, WALL, DEATH = range(len(REWARD_TERMS))


class TankTable(NamedTuple):
    """All that a step touches."""

    world: World
    memories: Array  # (M, S, memory_size)
    minds: Array  # (M, S, 3) int32, of scripted players
    choices: Array  # (M, S, H) int32, each within its head
    scores: Array  # (M, S)
    snapshot: Snapshot
    drivers: Array  # (M, S) int32
    skills: Array  # (M, S)
    noise: Array  # (M, S, H, 2) int32
    counters: Array  # (M, 3) int32
    outcome: Outcome
    observation: GameObservation
    last_observation: GameObservation


@inline_rule
def _choose(m: int, table: TankTable, habits: Key, key: Key) -> None:
    for seat in range(table.drivers.shape[1]):
        if not table.world.bots[m, seat, s.PRESENT]:
            continue
        driver, choices = table.drivers[m, seat], table.choices[m, seat]
        played: Array = table.outcome.actions[m, seat]
        shown: Array = table.outcome.expert_actions[m, seat]
        scripted, own = 0 <= driver < len(LEVELS), fork(fork(key, DECIDE), seat)
        if scripted or driver == DEMONSTRATOR:
            level, seen = driver if scripted else EXPERT, table.snapshot.private[m, seat]
            mind, chosen = table.minds[m, seat], choices if scripted else shown
            choose(level, seen, mind, fork(habits, seat), own, chosen)
        if driver == DEMONSTRATOR:
            noise, skill = table.noise[m, seat], table.skills[m, seat]
            add_action_noise(
                noise, c.HEAD_SIZES, skill, fork(fork(key, NOISE), seat), shown, played
            )
        for head in range(0 if scripted else len(c.HEAD_SIZES)):
            choices[head] = played[head] if 0 <= played[head] < c.HEAD_SIZES[head] else 0
        c.give_orders(table.memories[m, seat], choices)


@inline_rule
def _count(m: int, table: TankTable, event: Array) -> None:
    """Add an event to the reward terms."""
    bots, kind, seat, other = (
        table.world.bots[m],
        event[t.KIND],
        int(event[t.SEAT]),
        int(event[t.OTHER]),
    )
    terms: Array = table.outcome.terms[m]
    if kind == t.FIRED:
        terms[seat, SHOT] += 1
        terms[seat, SPENT] += event[t.ITS_POWER]
    elif kind == t.HIT:
        allied = bots[seat, s.TEAM] == bots[other, s.TEAM]
        terms[other, HURT] += event[t.AMOUNT]
        terms[seat, FRIENDLY_HIT if allied else HIT] += 1
        terms[seat, DAMAGE] += 0.0 if allied else event[t.AMOUNT]
    elif kind == t.COLLIDED:
        terms[other, HURT] += t.RAM_DAMAGE
    elif kind == t.HIT_WALL:
        terms[seat, WALL] += 1
        terms[seat, HURT] += t.wall_damage(table.memories[m, seat, OLD_SPEED])
    elif kind == t.DIED:
        terms[seat, DEATH] += 1


@inline_rule
def _play_turn(m: int, table: TankTable, setup: Setup) -> None:
    """Every bot answers its last tick, the rules run, and each is sent its own part of the next."""
    world, memories = table.world, table.memories[m]
    for seat in range(len(memories) if world.counters[m, s.TURN] else 0):
        if world.bots[m, seat, s.PRESENT]:
            intent = world.intents[m, seat]
            c.write_intent(memories[seat], intent)
            intent[t.RESCAN] = intent[s.SENT] = 1.0
    play_turn(m, world, setup)
    for seat in range(len(memories)):
        note_state(memories[seat], world.counters[m, s.TURN], world.bots[m, seat])
    for at in range(world.counters[m, s.EVENTS]):
        event = world.events[m, at]
        shared = t.BULLETS_MET <= event[t.KIND] <= t.HIT and event[t.SEAT] != event[t.OTHER]
        for column in range(t.SEAT, t.OTHER + int(shared)):
            note_event(memories[int(event[column])], event)
        if event[t.KIND] != t.SCANNED:
            _count(m, table, event)


@inline_rule
def _show(m: int, table: TankTable, setup: Setup) -> None:
    for seat in range(table.drivers.shape[1]):
        if table.world.bots[m, seat, s.PRESENT]:
            sense(table.memories[m, seat], table.snapshot.private[m, seat])
        else:
            fill(table.snapshot.private[m, seat], 0)
    show_tanks(m, table.world, setup.height, table.snapshot.players[m])
    show_shells(m, table.world, setup.height, table.snapshot.projectiles[m])


@inline_rule
def _team_score(m: int, table: TankTable, seat: int) -> float:
    bots, total = table.world.bots[m], 0.0
    for other in range(len(bots)):
        total += table.scores[m, other] if bots[other, s.TEAM] == bots[seat, s.TEAM] else 0.0
    return total


@inline_rule
def _keep_score(m: int, table: TankTable) -> None:
    """As on the server, the round goes to the top score, which may be a dead bot's."""
    bots, outcome, top = table.world.bots[m], table.outcome, 0.0
    for seat in range(len(bots)):
        score = 0.0
        for part in score_of(m, table.world, seat):
            score += part
        outcome.terms[m, seat, SCORE] = score - table.scores[m, seat]
        table.scores[m, seat], outcome.kills[m, seat] = score, int(score + 0.5)
    leader, tied = -1.0, False
    for seat in range(len(bots)):
        score = _team_score(m, table, seat)
        if score > top or leader < 0.0:
            top, leader, tied = score, bots[seat, s.TEAM], False
        tied |= score == top and bots[seat, s.TEAM] != leader
    for seat in range(len(bots)):
        result = int(not tied) if _team_score(m, table, seat) == top else -1
        outcome.results[m, seat] = result
        outcome.rewards[m, seat] = result * table.world.counters[m, s.OVER]
        for column in range(outcome.players.shape[2]):
            outcome.players[m, seat, column] = table.snapshot.players[m, seat, column]


@inline_rule
def _start(m: int, table: TankTable, setup: Setup, plan: simulator.Setup, key: Key) -> None:
    bots, counters = table.world.bots[m], table.counters[m]
    cut_short = plan.stagger and counters[CLOCK] == 0
    counters[DECISION] = below(key, 2 * len(bots), plan.decisions) if cut_short else 0
    counters[BEGAN] = counters[CLOCK]
    start_round(m, table.world, setup, key)
    clear(table.minds[m])
    fill(table.scores[m], 0)
    for seat in range(len(bots)):
        begin(table.memories[m, seat], setup.width, setup.height, setup.cooling, seat)
        for other in range(len(bots)):
            if other != seat and bots[other, s.TEAM] == bots[seat, s.TEAM]:
                befriend(table.memories[m, seat], other)


@inline_rule
def _fetch_match(m: int, table: TankTable) -> None:
    """A network's pass between two steps leaves none of this in the cache."""
    world, memories = table.world, table.memories[m]
    prefetch(world.bots[m])
    prefetch(world.intents[m])
    prefetch(world.bullets[m, :6])
    prefetch(world.events[m, :4])
    for seat in range(min(len(memories), 2)):
        prefetch(memories[seat, :CONTACTS])
        prefetch(memories[seat, contact(1 - seat) : contact(1 - seat) + C_BINS])
    prefetch(world.done_to[m])
    prefetch(table.snapshot.players[m])
    prefetch(table.snapshot.private[m])
    prefetch(table.snapshot.projectiles[m])


@inline_rule
def step_match(m: int, table: TankTable, setup: Setup, plan: simulator.Setup) -> None:
    """A decision, and then a new round's first turn if one is due. One loop compiles both once."""
    counters, outcome, number = table.counters[m], table.outcome, plan.first_match + m
    key, starting = decision_key(plan.seed, number, counters[CLOCK]), counters[CLOCK] == 0
    _fetch_match(min(m + 1, len(table.counters) - 1), table)
    while True:
        if starting:
            _start(m, table, setup, plan, fork(key, START))
        else:
            clear(outcome.terms[m])
            _choose(m, table, fork(decision_key(plan.seed, number, counters[BEGAN]), HABITS), key)
        for _ in range(1 if starting else c.DECISION_TURNS):
            if not table.world.counters[m, s.OVER]:
                _play_turn(m, table, setup)
        _show(m, table, setup)
        if starting:
            break
        _keep_score(m, table)
        counters[DECISION] += 1
        ended = TIME_LIMIT if counters[DECISION] >= plan.decisions else RUNNING
        outcome.ended[m] = FINISHED if table.world.counters[m, s.OVER] else ended
        starting = outcome.ended[m] != RUNNING
        if not starting:
            break
        if plan.observe:
            observe_match(m, table.snapshot, 0, table.last_observation)
    counters[CLOCK] += 1
    if plan.observe:
        observe_match(m, table.snapshot, 0, table.observation)


STEP = Kernel(step_match)


class TankSimulator(simulator.KernelSimulator):
    usual_seats = 2

    def __init__(
        self, teams: list[int], setup: Setup, config: SimulatorConfig, decisions: int
    ) -> None:
        backend, matches, seats = config.backend, config.matches, len(teams)
        snapshot = Snapshot(
            backend.zeros(matches, seats, len(SPEC.player_fields)),
            backend.zeros(matches, seats * SHELLS_PER_SEAT, len(SPEC.projectile_fields)),
            backend.zeros(matches, seats, len(SPEC.private_fields)),
            backend.zeros(matches, dtype=torch.int32),
        )
        super().__init__(SPEC, snapshot, config, decisions)
        world = World.zeros(backend, matches, seats, setup)
        world.bots[..., s.TEAM] = torch.tensor(teams, device=backend.device)
        table = TankTable(
            world,
            backend.zeros(matches, seats, memory_size(seats), dtype=torch.float64),
            backend.zeros(matches, seats, BEND + 1, dtype=torch.int32),
            backend.zeros(matches, seats, len(SPEC.heads), dtype=torch.int32),
            backend.zeros(matches, seats, dtype=torch.float64),
            snapshot,
            *self.seats,
            backend.zeros(matches, BEGAN + 1, dtype=torch.int32),
            *self.written,
        )
        self.start(STEP, table, Setup._make(np.array(setup, np.float64)), self.setup)
