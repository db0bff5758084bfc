"""A live server as the game to train on: a VecEnv with a room for each copy, paced by the clock.

None of the simulator's rules is played. Rewards are the kills and deaths that the states show.

Shapes: M rooms, S seats, H action heads, F fields.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.core.names import MASKS
from sparring.core.source import EnvironmentConfig, Maps, Source
from sparring.core.spaces import Observation
from sparring.core.vec_env import EXTERNAL, HOSTED, SimulatorConfig, Step
from sparring.errors import SparringError
from sparring.live.client import Client, LiveMatch, Voided, retried
from sparring.live.event_loop import in_background
from sparring.live.interface import Wire
from sparring.live.series import STAGGER_SECONDS

LATE_SHARE, LATE_AMONG = 0.2, 500  # of so many decisions, which is worth a line
# In training against the server's bot. That never leaves a room, so the Go server steps each for
# ten minutes more, and a room for each match would soon overload it. Arrows pile up in an old one.
MATCHES_A_ROOM = 5


class ServerSource(Source):
    keeps_score = is_outside = is_paced = True
    threaded = False

    def __init__(self, wire: Wire, url: str, rooms: int) -> None:
        if not wire.can_train:
            raise SparringError(
                f"game={wire.game.name} cannot be trained on its server, whose states do not show "
                "the rewards: leave out train.rl.source, and it trains in the simulator"
            )
        self.wire, self.url, self.spec, self.most_copies = wire, url, wire.game.spec, rooms

    def default_environment(self) -> EnvironmentConfig:
        return self.wire.game.default_environment()

    def teams(self, seats: int) -> list[int]:
        return self.wire.game.teams(seats)

    def vec_env(
        self, environment: EnvironmentConfig, maps: Maps, config: SimulatorConfig
    ) -> "ServerEnv":
        return ServerEnv(self, environment.max_ships, self.match_decisions(environment), config)


@dataclass
class _Room:
    match: LiveMatch
    over: asyncio.Future[None]
    left: int  # decisions
    whole: bool
    begun: bool = False


class ServerEnv:
    """Between two matches, while its next room opens, a copy has no seat."""

    def __init__(
        self, source: ServerSource, seats: int, decisions: int, config: SimulatorConfig
    ) -> None:
        self.spec, self._source, self._decisions = source.spec, source, decisions
        self._config, rooms, wire = config, config.matches, source.wire
        self._controller, self._view = wire.controller(rooms, seats, config.seed), wire.game.view()
        self._states = list(zip(*(p.numpy() for p in self._controller.snapshot[:3]), strict=True))
        teams_S = torch.tensor(source.teams(seats))
        self._mates_SS = teams_S[:, None] == teams_S
        seen, last = (self.spec.zeros(rooms, seats, "cpu") for _ in range(2))
        terminated_MS, truncated_MS = (
            torch.zeros(rooms, seats, dtype=torch.bool) for _ in range(2)
        )
        restarted_M, self.cut = (torch.zeros(rooms, dtype=torch.bool) for _ in range(2))
        rewards_MS = torch.zeros(rooms, seats)
        self.latest = Step(seen, rewards_MS, terminated_MS, truncated_MS, restarted_M, last)
        self.results, self.kills = (torch.zeros(rooms, seats, dtype=torch.int32) for _ in range(2))
        self.drivers = torch.full_like(self.kills, EXTERNAL)
        self._rooms: dict[int, _Room] = {}
        self._spoilt_M = np.zeros(rooms, bool)  # its last match was not played whole
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._hosting, self._failure = in_background(self._host), list[BaseException]()
        self._due, self._steps, self._late = 0.0, 0, 0

    def reset(self) -> Observation:
        self._controller.drivers.copy_(self.drivers.masked_fill(self.drivers == HOSTED, EXTERNAL))
        self._controller.observe()  # these compile now, while no match waits
        self._controller.decide(torch.zeros_like(self.latest.observation[MASKS], dtype=torch.int32))
        while len(self._rooms) < len(self.drivers):
            next(self._hosting)
        self._call(self._look())
        return self.latest.observation

    def step(self, actions_MSH: Tensor | None) -> Step:
        assert actions_MSH is not None
        self._call(self._play(actions_MSH))
        return self.latest

    def close(self) -> None:
        self._hosting.close()

    def _call(self, work: Coroutine[Any, Any, None]) -> None:
        if not self._failure:
            asyncio.run_coroutine_threadsafe(work, self._loop.result()).result()
        else:
            work.close()
            raise self._failure[0]

    async def _host(self) -> None:
        """A failure before all rooms are open ends this. A later one waits for the next step."""
        self._loop.set_result(asyncio.get_running_loop())
        async with (client := self._source.wire.client(self._source.url)):
            await client.reach()
            hosts = [asyncio.create_task(self._keep(client, m)) for m in range(len(self.drivers))]
            try:
                await asyncio.gather(*hosts)
            except Exception as error:
                if not self._due:
                    raise
                self._failure.append(error)
                await asyncio.Future()
            finally:
                for host in hosts:
                    host.cancel()
                await asyncio.wait(hosts)

    async def _keep(self, client: Client, m: int) -> None:
        config, ours = self._config, (self.drivers[m] != HOSTED).tolist()
        numbers, rooms = (
            itertools.count(config.first_match + m, len(self.drivers)),
            len(self.drivers),
        )
        left = -(-self._decisions * (m + 1) // rooms) if config.stagger else self._decisions
        matches = MATCHES_A_ROOM if config.stagger and not all(ours) else 1

        async def play() -> None:
            match, played = client.match(next(numbers), ours), False
            try:
                await match.open()
                for length in (left, *[self._decisions] * (matches - 1)):
                    over = asyncio.get_running_loop().create_future()
                    self._rooms[m] = _Room(match, over, length, whole=length == self._decisions)
                    await over
                    played = True
            except Voided:
                if not played:  # only failures in a row count against the server
                    raise
            finally:
                leaving = asyncio.create_task(match.leave())
                try:
                    await asyncio.shield(leaving)
                finally:
                    await leaving

        await asyncio.sleep(m * STAGGER_SECONDS)
        while True:
            what = f"live.url={self._source.url}: a match"
            await retried(play, what, "check the server, or lower live.rooms")
            left = self._decisions

    async def _play(self, actions_MSH: Tensor) -> None:
        inputs = self._controller.decide(actions_MSH).tolist()
        players, period = self._controller.snapshot.players.tolist(), self.spec.decision_seconds
        for m, room in list(self._rooms.items()):
            if room.begun:
                with suppress(Voided):  # the next look finds it
                    await room.match.send(players[m], inputs[m])
        now = time.perf_counter()
        self._steps, self._late = self._steps + 1, self._late + (now > self._due + period)
        if self._steps == LATE_AMONG and self._late > LATE_SHARE * LATE_AMONG:
            line = "%d of the first %d decisions were late, which teaches a slower game: lower %s"
            logging.getLogger(__name__).warning(line, self._late, LATE_AMONG, "live.rooms")
        self._due = max(self._due + period, now + period / 4)
        await asyncio.sleep(self._due - now)
        await asyncio.sleep(0)  # readers that woke with us go first
        await self._look()

    async def _look(self) -> None:
        seen, now = self.latest.observation, time.perf_counter()
        rewards_MS, terminated_MS, truncated_MS, restarted_M = (t.numpy() for t in self.latest[1:5])
        self._due, kills_MS = self._due or now, self.kills.numpy()
        kills_MS[restarted_M] = 0
        rewards_MS[:], terminated_MS[:], truncated_MS[:], restarted_M[:] = 0, True, False, False
        self.cut.zero_()
        for m, room in list(self._rooms.items()):
            if not room.begun:
                self._controller.begin(m, room.match.layout)
            players_SF, projectiles_AF, _ = state = self._states[m]
            before, lost = (players_SF.copy(), projectiles_AF.copy()), None
            try:
                room.match.write(now, *state)
            except Voided as error:
                lost, room.whole = error, False
            if room.begun:
                made_S = self._view.kills(*before, players_SF)
                fell_S = self._view.alive(before[0]) & ~self._view.alive(players_SF)
                kills_MS[m], rewards_MS[m] = kills_MS[m] + made_S, made_S - fell_S
                room.left, terminated_MS[m] = room.left - 1, False
                truncated_MS[m], self._spoilt_M[m] = lost or not room.left, not room.whole
            elif not lost:
                room.begun, restarted_M[m], self.cut[m] = True, True, bool(self._spoilt_M[m])
            if lost or not room.left:
                del self._rooms[m]
                room.over.set_exception(lost) if lost else room.over.set_result(None)
        totals_MS = (self.kills[:, None] * self._mates_SS).sum(dim=2)
        best_MS = totals_MS[:, None].masked_fill(self._mates_SS, 0).amax(dim=2)
        self.results.copy_((totals_MS - best_MS).sign())
        for name, part in self._controller.observe().named().items():
            seen[name].copy_(part)
            self.latest.last_observation[name].copy_(part)
        seen[MASKS].numpy()[[m not in self._rooms for m in range(len(restarted_M))]] = False
