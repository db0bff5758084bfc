"""One round, stepped from Python by intents, and told in the wire's words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.devices import CPU, Backend
from sparring.games.tankroyale import events
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.rules import SCORE_PARTS, play_turn, score_of, start_round
from sparring.games.tankroyale.state import Setup, World
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import fork
from sparring.kernels.rule import Array, inline_rule

Message = dict[str, Any]
BULLET = ("bulletId", "ownerId", "power", "x", "y", "direction")


class Player(NamedTuple):
    id: int
    team: int | None = None  # the wire's teamId
    droid: bool = False
    name: str = ""


def teams_of(players: Sequence[Player]) -> list[int]:
    """From 0. A bot with no team is one by itself."""
    keys = [(each.team is None, each.id if each.team is None else each.team) for each in players]
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


def setup_of(wire: Mapping[str, Any]) -> Setup:
    """Raises ValueError for one that the simulator cannot hold."""
    names = "arenaWidth", "arenaHeight", "gunCoolingRate", "maxInactivityTurns"
    setup = Setup._make(float(wire[name]) for name in names)
    for name, value, (low, high) in zip(
        names, setup, (s.SIDES, s.SIDES, (0.1, 3), (0, 2**31)), strict=True
    ):
        if not low <= value <= high:
            raise ValueError(f"{name} is {value:g}, and not from {low} to {high}")
    return setup


@inline_rule
def arena_turn(m: int, world: World, setup: Setup, seed: Array, scores: Array) -> None:
    if seed[0]:
        start_round(m, world, setup, fork(0, seed[0]))
    play_turn(m, world, setup)
    for seat in range(len(scores)):
        for at, part in enumerate(score_of(m, world, seat)):
            scores[seat, at] = part


TURN = Kernel(arena_turn)


class Arena:
    """`world` has the one match, as arrays on the host. Players are in the order of processing."""

    def __init__(self, setup: Setup, players: Sequence[Player], backend: Backend = CPU) -> None:
        self.setup, self.players, self.ids = setup, players, [each.id for each in players]
        world, seed = (
            World.zeros(backend, 1, len(players), setup),
            backend.zeros(1, dtype=torch.int64),
        )
        scores = backend.zeros(len(players), len(SCORE_PARTS), dtype=torch.float64)
        self._launch = TURN.bind(
            backend, 1, world, Setup._make(np.array(setup, float)), seed, scores
        )
        self._pairs = [(each.cpu(), each) for each in (*world, seed, scores)]
        *arrays, self._seed, self.scores = (host.numpy() for host, _ in self._pairs)
        self._pairs = [(host, own) for host, own in self._pairs if host is not own]
        self.world = World._make(array[0] for array in arrays)
        self.world.bots[:, s.TEAM] = teams_of(players)
        self.world.bots[:, s.DROID] = [each.droid for each in players]
        self._shown = np.zeros(len(players), bool)

    def start(self, seed: int) -> None:
        """A new round, and its first turn."""
        self._seed[0] = seed + 1
        self.step()
        self._seed[0], self._shown[:] = 0, True

    def intend(self, seat: int, intent: Mapping[str, Any]) -> None:
        """In place of the stored one, whole."""
        given = {name: value for name, value in intent.items() if value is not None}
        self.world.intents[seat] = [*(given.get(n, n == "fireAssist") for n in t.INTENT), 1]

    def step(self) -> None:
        self._shown = self.world.bots[:, s.PRESENT] != 0
        for host, own in self._pairs:
            own.copy_(host)
        self._launch()
        for host, own in self._pairs:
            host.copy_(own)

    @property
    def turn(self) -> int:
        return int(self.world.counters[s.TURN])

    @property
    def is_over(self) -> bool:
        return bool(self.world.counters[s.OVER])

    def states(self) -> dict[int, Message]:
        """By seat, of the bots that began the turn."""
        rows = enumerate(self.world.bots[:, : len(t.STATE)].tolist())
        return {
            seat: dict(zip(t.STATE, row, strict=True)) | {"enemyCount": int(row[t.ENEMIES])}
            for seat, row in rows
            if self._shown[seat]
        }

    def bullets(self) -> list[Message]:
        rows = self.world.bullets[: self.world.counters[s.BULLETS], : len(BULLET)].tolist()
        return [
            dict(zip(BULLET, (int(number), self.ids[int(owner)], *rest), strict=True))
            for number, owner, *rest in rows
        ]

    def events(self) -> list[Message]:
        """As an observer gets them."""
        rows = self.world.events[: self.world.counters[s.EVENTS]].tolist()
        return [events.to_wire(row, self.ids) | {"turnNumber": self.turn} for row in rows]

    def events_for(self, seat: int, observed: Iterable[Message]) -> list[Message]:
        own, totals_S = events.sent_to(self.ids[seat], observed), self.scores.sum(axis=1)
        won = self.is_over and 0 < totals_S[seat] == totals_S.max()
        return own + [{"type": "WonRoundEvent", "turnNumber": self.turn}] * bool(won)


def score_report(parts: NDArray[np.float64]) -> dict[str, int]:
    """Rounded as the server does."""
    rounded = [math.floor(part + 0.5) for part in (*parts, sum(parts))]
    report = dict(zip((*SCORE_PARTS, "totalScore"), rounded, strict=True))
    return report | {"bulletKillBonus": int(parts[SCORE_PARTS.index("bulletKillBonus")])}
