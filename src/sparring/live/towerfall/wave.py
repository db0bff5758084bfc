"""Matches that are played side by side, each in a room of its own.

When one is late, all that are still in play are void. They share the machine, and to void only the
worst would select matches by what happened in them: one with many arrows costs more to follow.
"""

import asyncio
import time
from dataclasses import dataclass

from sparring.errors import TemporaryError
from sparring.evaluation.results import MatchResult
from sparring.live.towerfall.api import Api, Server, Voided
from sparring.live.towerfall.pilot import Late, Pilot
from sparring.live.towerfall.recording import close_replay, open_replay
from sparring.live.towerfall.room import Room
from sparring.replays.replay import Keeper, Replay

RETRY_PAUSES = (1.0, 2.0, 4.0)  # seconds; time for a crashed server to be restarted
STAGGER_SECONDS = 0.03  # between rooms, whose full states would otherwise all come at once


@dataclass(frozen=True)
class Played:
    result: MatchResult
    late_decisions: float  # a share


class Wave:
    """The pilot's matches. One that loses its connection is played again, in the same wave."""

    def __init__(
        self, url: str, server: Server, pilot: Pilot, seconds: float, keeper: Keeper | None
    ) -> None:
        self._url, self._server, self._pilot = url, server, pilot
        self._seconds, self._keeper = seconds, keeper
        self._leaving: set[asyncio.Task[None]] = set()
        self.played: dict[int, Played] = {}  # by number; those that are missing were late
        self.dropped = 0
        self.replays: list[Replay] = []

    def seconds_played(self) -> float:
        """Over all matches. May be called from another thread."""
        now, flights = time.perf_counter(), list(self._pilot.flights.values())
        under_way = sum(min(now - flight.began, self._seconds) for flight in flights)
        return len(self.played) * self._seconds + under_way

    async def play(self) -> None:
        async with Api(self._url) as api:
            rows = [self._play_row(api, row) for row in range(len(self._pilot.numbers))]
            tasks = [asyncio.create_task(job) for job in (self._pilot.run(), *rows)]
            try:
                # The pilot ends only by failing, so the first to end are the rows or an error.
                pending = set(tasks)
                while len(pending) > 1:
                    done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
                    for task in done:
                        task.result()
            except Late:
                pass
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await asyncio.gather(*self._leaving)

    async def _play_row(self, api: Api, row: int) -> None:
        await asyncio.sleep(row * STAGGER_SECONDS)
        for pause in (*RETRY_PAUSES, None):
            try:
                await self._play_match(api, row)
                return
            except Voided as error:
                if pause is None:
                    raise TemporaryError(
                        f"live.url={api.url}: a match failed {len(RETRY_PAUSES) + 1} times "
                        f"({error}): check the server, or lower live.rooms"
                    ) from None
                await asyncio.sleep(pause)

    async def _play_match(self, api: Api, row: int) -> None:
        maps, number = self._server.maps, self._pilot.numbers[row]
        room = Room(api, maps[number % len(maps)], self._pilot.ours[row])
        try:
            layout = await room.open()
            before = await room.kills()  # the first bot to join does not wait for the last
            replay = None
            if self._keeper and number < self._keeper.matches:
                replay = open_replay(layout, self._pilot.names[row], self._server.kind)
            try:
                late = await self._pilot.fly(row, room, layout, self._seconds, replay)
                after = await room.kills()
            except Voided:
                self.dropped += 1
                raise
            kills = {key: count - before.get(key, 0) for key, count in after.items()}
            result = score(kills, room.ids[self._pilot.team1_seats[row]])
            self.played[number] = Played(result, late)
            if self._keeper and replay and replay.moments:
                close_replay(replay, [kills[key] for key in room.ids])
                self.replays.append(replay)
        finally:
            # A task of its own, so that a Ctrl-C in the middle of leaving does not cut it short.
            leaving = asyncio.create_task(room.leave())
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)
            await asyncio.shield(leaving)


def score(kills: dict[str, int], team1: str) -> MatchResult:
    others = [count for key, count in kills.items() if key != team1]
    return MatchResult(min(max(kills[team1] - max(others), -1), 1), kills[team1], sum(others))
