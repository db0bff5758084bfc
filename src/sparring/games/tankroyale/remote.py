"""Bots in a round that a server plays: they are given its ticks, in place of the rules.

Shapes: B bots, S seats of the round, E events, H action heads, L choices of all heads.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.devices import CPU
from sparring.core.vec_env import EXTERNAL
from sparring.games.interface import Snapshot
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.arena import BULLET, Message
from sparring.games.tankroyale.bot import controls as c
from sparring.games.tankroyale.bot import layout
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import relative, unit
from sparring.games.tankroyale.bot.senses import FEATURES, sense
from sparring.games.tankroyale.bot.tracking import befriend, begin, note_event, note_state
from sparring.games.tankroyale.observation import show_shells, show_tanks
from sparring.games.tankroyale.scripted import BEND, choose
from sparring.games.tankroyale.spec import SHELLS_PER_SEAT, SPEC
from sparring.games.tankroyale.state import Setup, World
from sparring.kernels.launch import Kernel, map_tensors
from sparring.kernels.rng import fork
from sparring.kernels.rule import Array, inline_rule

BEGIN, EXPLAIN, HEAR, SENSE, ORDER, ANSWER = (1 << bit for bit in range(6))  # jobs, in order
JOBS, TURN, EVENTS, DRIVER, SEED, SEAT = range(6)
STARTS = (0, *itertools.accumulate(c.HEAD_SIZES))  # of each head, among all choices
# Degrees or pixels a turn, which decide between choices that explain a decision equally well.
LATER_CHOICE, SAME_CHOICE = 0.001, 0.05


class _Table(NamedTuple):
    notes: Array  # (B, 6) int64
    setup: Array  # (4,)
    allies: Array  # (B, S) bool
    states: Array  # (B, STATE)
    events: Array  # (B, E, EVENT_SIZE)
    memories: Array  # (B, memory_size)
    minds: Array  # (B, 3) int32
    features: Array  # (B, FEATURES) float32
    choices: Array  # (B, H) int32
    intents: Array  # (B, 5)
    misfits: Array  # (B, L): how far each choice is from what the bot has done


@inline_rule
def _explain(memory: Array, state: Array, events: Array, count: int, misfits: Array) -> None:
    """Compare the turn that led to `state` with what each choice would have done in it."""
    bumped, speed = False, state[t.SPEED]
    for at in range(count):
        bumped |= t.HIT_WALL <= events[at, t.KIND] <= t.COLLIDED
        for choice in range(len(c.POWERS) if events[at, t.KIND] == t.FIRED else 0):
            apart = abs(c.POWERS[choice] - events[at, t.ITS_POWER]) if choice else t.MOST_POWER
            misfits[STARTS[c.FIRE] + choice] += 10.0 * apart
    body = relative(state[t.HEADING] - memory[t.HEADING])
    gun, radar = relative(state[t.GUN] - memory[t.GUN]), relative(state[t.RADAR] - memory[t.RADAR])
    for choice in range(0 if bumped else len(c.SPEEDS)):
        misfits[STARTS[c.DRIVE] + choice] += abs(
            t.next_speed(memory[t.SPEED], c.SPEEDS[choice]) - speed
        )
    for choice in range(0 if bumped else len(c.TURN_RATES)):
        misfits[STARTS[c.STEER] + choice] += abs(
            t.clamp(c.TURN_RATES[choice], t.turn_limit(speed)) - body
        )
    aims = memory[layout.TARGET] != 0.0
    for choice in range(c.HEAD_SIZES[c.AIM]):
        rate = c.GUN_RATES[choice] if choice < c.FIRST_GUN else 180.0
        if aims and choice >= c.FIRST_GUN:
            wanted = c.aim_at(memory, choice, memory[layout.POWER], speed) - memory[t.GUN] - body
            rate = t.clamp(relative(wanted), t.GUN_RATE_LIMIT)
        misfits[STARTS[c.AIM] + choice] += abs(rate + body - gun)
    sight = c.line_of_sight(memory) if aims else 0.0
    for choice in range(c.HEAD_SIZES[c.SCAN]):
        misfits[STARTS[c.SCAN] + choice] += abs(
            c.radar_rate(memory, choice, sight, gun) + gun - radar
        )


@inline_rule
def attend(b: int, table: _Table) -> None:
    notes, memory, jobs = table.notes[b], table.memories[b], table.notes[b, JOBS]
    if jobs & BEGIN:
        begin(memory, table.setup[0], table.setup[1], table.setup[2], notes[SEAT])
        for seat in range(table.allies.shape[1]):
            if table.allies[b, seat]:
                befriend(memory, seat)
    if jobs & EXPLAIN:
        _explain(memory, table.states[b], table.events[b], notes[EVENTS], table.misfits[b])
    if jobs & HEAR:
        note_state(memory, notes[TURN], table.states[b])
        for at in range(notes[EVENTS]):
            note_event(memory, table.events[b, at])
    if jobs & SENSE:
        sense(memory, table.features[b])
    if jobs & ORDER:
        if notes[DRIVER] != EXTERNAL:
            habits, seen = fork(0, notes[SEED]), table.features[b]
            key = fork(habits, 100 + notes[TURN])
            choose(notes[DRIVER], seen, table.minds[b], habits, key, table.choices[b])
        c.give_orders(memory, table.choices[b])
    if jobs & ANSWER:
        c.write_intent(memory, table.intents[b])
    notes[JOBS] = 0


@inline_rule
def picture(m: int, world: World, height: Array, snapshot: Snapshot) -> None:
    for bullet in world.bullets[m]:
        bullet[s.B_UX], bullet[s.B_UY] = unit(bullet[s.B_HEADING])
    show_tanks(m, world, height[0], snapshot.players[m])
    show_shells(m, world, height[0], snapshot.projectiles[m])


ATTEND, PICTURE = Kernel(attend), Kernel(picture)


class Crew:
    """Some of one round's bots, each with a memory of its own."""

    def __init__(
        self,
        setup: Setup,
        teams: Sequence[int],
        seats: Sequence[int],
        driver: int = EXTERNAL,
        seed: int = 0,
    ) -> None:
        """`teams` are of all the round's seats, and `seats` are these bots'."""

        def new(*shape: int, dtype: torch.dtype = torch.float64) -> torch.Tensor:
            return torch.zeros(len(seats), *shape, dtype=dtype)

        count = len(teams)
        table = _Table(
            new(SEAT + 1, dtype=torch.int64),
            torch.tensor(setup, dtype=torch.float64),
            torch.tensor(
                [[t_ == teams[own] and at != own for at, t_ in enumerate(teams)] for own in seats]
            ),
            new(len(t.STATE)),
            new(2 * count + setup.most_bullets(count), t.EVENT_SIZE),
            new(layout.memory_size(count)),
            new(BEND + 1, dtype=torch.int32),
            new(len(FEATURES), dtype=torch.float32),
            new(len(c.HEAD_SIZES), dtype=torch.int32),
            new(t.TO_FIRE + 1),
            new(STARTS[-1]),
        )
        self._launch = ATTEND.bind(CPU, len(seats), table)
        self._table: _Table = map_tensors(table, torch.Tensor.numpy)
        self.features_BF, self.choices_BH = table.features, table.choices
        notes = self._table.notes
        notes[:, JOBS], notes[:, DRIVER], notes[:, SEED], notes[:, SEAT] = (
            BEGIN,
            driver,
            seed,
            seats,
        )

    def hear(
        self,
        turn: int,
        ticks: Mapping[int, tuple[Message, list[list[float]]]],
        explain: bool = False,
    ) -> None:
        """By bot: its state, and its events' rows. If a decision follows, it gets features."""
        table, jobs = self._table, HEAR | EXPLAIN * explain | SENSE * c.decides(turn)
        for b, (state, rows) in ticks.items():
            table.states[b], rows = [state[name] for name in t.STATE], rows[: table.events.shape[1]]
            if rows:
                table.events[b, : len(rows)] = rows
            table.notes[b, :DRIVER] = (
                table.notes[b, JOBS] | jobs,
                turn,
                len(rows),
            )
        self._launch()

    def answer(self, decided: bool) -> list[Message]:
        """Each bot's intent. If it has just decided, by its script or by `choices_BH`."""
        self._table.notes[:, JOBS] = ANSWER | ORDER * decided
        self._launch()
        rows = np.nan_to_num(self._table.intents, posinf=0, neginf=0).tolist()
        flags = {name: name == "rescan" for name in t.INTENT}
        return [flags | dict(zip(t.INTENT, row, strict=False)) for row in rows]

    def explained(self) -> NDArray[np.int32]:
        """BH: the choices that best explain the turns since the last call."""
        misfits_BL, choices_BH = self._table.misfits, self._table.choices
        for head, (start, stop) in enumerate(itertools.pairwise(STARTS)):
            places_C = np.arange(stop - start)
            held_BC = (places_C == choices_BH[:, head, None]) & (head != c.FIRE)
            costs_BC = misfits_BL[:, start:stop] + LATER_CHOICE * places_C - SAME_CHOICE * held_BC
            choices_BH[:, head] = costs_BC.argmin(axis=1)
        misfits_BL[:] = 0
        return np.array(choices_BH)


class Camera:
    """Makes a snapshot's players and projectiles from an observer's ticks."""

    def __init__(self, setup: Setup, ids: Sequence[int], teams: Sequence[int]) -> None:
        """Of the bots with these ids, and their bullets. Any more `teams` are of empty seats."""
        seats, self._seats = len(teams), {number: seat for seat, number in enumerate(ids)}
        world = World.zeros(CPU, 1, seats, setup)
        snapshot = Snapshot(
            CPU.zeros(1, seats, len(SPEC.player_fields)),
            CPU.zeros(1, seats * SHELLS_PER_SEAT, len(SPEC.projectile_fields)),
            CPU.zeros(1, seats, 0),
            CPU.zeros(1, dtype=torch.int32),
        )
        self._launch = PICTURE.bind(CPU, 1, world, torch.tensor([setup.height]).double(), snapshot)
        self._world = World._make(each[0].numpy() for each in world)
        self._world.bots[:, s.TEAM] = teams
        self.players_SF, self.projectiles_AF = (each[0].numpy() for each in snapshot[:2])

    def look(self, states: Iterable[Message], bullets: Iterable[Message]) -> None:
        world, seats = self._world, self._seats
        world.bots[:, s.PRESENT] = 0
        for state in states:
            if (seat := seats.get(state["id"])) is not None:
                world.bots[seat, : len(t.STATE)] = [state[name] for name in t.STATE]
                world.bots[seat, s.PRESENT] = state["energy"] >= 0
        own = [each for each in bullets if each["ownerId"] in seats][: len(world.bullets)]
        for row, bullet in zip(world.bullets, own, strict=False):
            row[: len(BULLET)] = [bullet[name] for name in BULLET]
            row[s.B_OWNER] = seats[bullet["ownerId"]]
        world.counters[s.BULLETS] = len(own)
        self._launch()
