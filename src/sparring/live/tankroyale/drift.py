"""Plays random intents on a server, and holds the simulator to what came of them."""

import asyncio
import random
from collections import defaultdict
from contextlib import AsyncExitStack

from sparring.core.devices import CPU
from sparring.core.progress import Progress
from sparring.games.tankroyale import traces
from sparring.games.tankroyale.arena import Message, Player
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.state import Setup
from sparring.games.tankroyale.traces import Trace, Turn
from sparring.live.client import Voided, retried
from sparring.live.interface import Drift
from sparring.live.tankroyale.controller import (
    CLEARING_SECONDS,
    READY_SECONDS,
    controlling,
    game_setup,
)
from sparring.live.tankroyale.link import BOT, Link, beside, connected, understood

# Seats and settings. Small arenas and quick guns make for many hits, rams and deaths.
GAMES = (
    (2, Setup(800, 600, 0.1, 100)),
    (3, Setup(400, 400, 0.3, 40)),
    (4, Setup(500, 400, 0.5, 450)),
    (2, Setup(400, 400, 0.1, 450)),
    (5, Setup(600, 600, 0.2, 60)),
)
TURN_SECONDS = 0.2
LIMITS = (10, 12, 25, 50, 3.3)  # of an intent's numbers: a little beyond the rules' own


class _Probe:
    def __init__(self, link: Link, seed: int) -> None:
        self.link, self._rng, self._intent = link, random.Random(seed), dict[str, float]()
        self.sent: dict[int, Message] = {}  # by the turn in which it acts
        self.seen: dict[int, list[Message]] = {}
        self.skipped: list[int] = []

    async def play(self) -> None:
        while message := await self.link.receive():
            if message["type"] == "GameStartedEventForBot":
                await self.link.send("BotReady")
            elif message["type"] == "SkippedTurnEvent":
                self.skipped.append(message["turnNumber"])
            elif message["type"] == "TickEventForBot":
                turn = message["turnNumber"]
                self.seen[turn], self.sent[turn + 1] = message["events"], self._draw()
                await asyncio.sleep(0.002)  # the server may miss an answer that comes at once
                await self.link.send("BotIntent", **self.sent[turn + 1])

    def _draw(self) -> Message:
        rng = self._rng
        for at, name in enumerate(t.INTENT):
            if name not in self._intent or rng.random() < 0.1:
                if at > t.TO_FIRE:
                    self._intent[name] = rng.random() < 0.5
                else:
                    value = rng.uniform(0 if at == t.TO_FIRE else -LIMITS[at], LIMITS[at])
                    self._intent[name] = value if rng.random() < 0.8 else 0.0
        return dict(self._intent)


class DriftCheck:
    def __init__(self, url: str, turns_a_second: int) -> None:
        self._url, self._turns_a_second, self._server = url, turns_a_second, ""
        self._traces: list[Trace] = []

    def progress(self) -> Progress:
        return Progress(len(self._traces), len(GAMES))

    async def run(self) -> None:
        while len(self._traces) < len(GAMES):
            await retried(self._play, f"live.url={self._url}: a probe", "check the server")

    def drift(self) -> Drift:
        found = traces.compare(self._url, self._traces, CPU)
        counts = found.ticks, found.ticks_matched, found.required_share
        return Drift(
            self._server,
            [],
            *counts,
            {},
            found.differences,
            (found.rounds or 0, found.rounds_matched or 0),
        )

    async def _play(self) -> None:
        number, told = len(self._traces), defaultdict[str, list[Message]](list)
        (seats, setup), probes = GAMES[number], dict[str, _Probe]()
        async with AsyncExitStack() as stack:
            controller = await stack.enter_async_context(
                controlling(self._url, self._turns_a_second)
            )
            for seat in range(seats):
                link = await stack.enter_async_context(
                    connected(self._url, BOT, name="probe", authors=["Sparring"])
                )
                probes[link.session] = _Probe(link, 100 * number + seat)
                await stack.enter_async_context(beside(probes[link.session].play()))
            if not await controller.wait_for(
                lambda: probes.keys() <= controller.bots.keys(), READY_SECONDS
            ):
                raise Voided("the server did not list the probes")
            await controller.play(
                game_setup(setup, seats, 1, TURN_SECONDS),
                probes,
                lambda m: told[m["type"]].append(m),
            )
            await asyncio.sleep(CLEARING_SECONDS)
        self._server = controller.link.server
        with understood(self._url):
            self._traces.append(_trace(f"game {number + 1}", setup, told, probes))


def _trace(
    place: str, setup: Setup, told: dict[str, list[Message]], probes: dict[str, _Probe]
) -> Trace:
    """Up to the first skipped turn, after which it is not known which intent acted when."""
    ticks = told["TickEventForObserver"]
    first = ticks[0]["botStates"]  # in the order in which the server takes them
    ids, seated = [each["id"] for each in first], [probes[each["sessionId"]] for each in first]
    sound = min((turn for probe in seated for turn in probe.skipped), default=len(ticks))
    turns = [
        Turn(
            [probe.sent.get(turn) for probe in seated],
            {ids.index(state["id"]): state for state in tick["botStates"]},
            tick["bulletStates"],
            tick["events"],
            [probe.seen.get(turn) for probe in seated],
        )
        for turn, tick in enumerate(ticks[:sound], 1)
    ]
    rows = {row["id"]: row for row in told["GameEndedEventForObserver"][0]["results"]}
    results = [rows[number] for number in ids] if len(turns) == len(ticks) else []
    return Trace(place, setup, list(map(Player, ids)), turns, results)
