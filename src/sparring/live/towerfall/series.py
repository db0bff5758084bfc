"""A series of matches on a server: so many rooms at once, and a voided match played again."""

import asyncio
import time

from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.live.interface import LiveReport
from sparring.live.towerfall.api import Api, Server, Voided
from sparring.live.towerfall.pilot import Pilot
from sparring.live.towerfall.recording import close_replay, open_replay
from sparring.live.towerfall.room import Room
from sparring.progress import Progress
from sparring.replays.replay import Keeper

RETRY_PAUSES = (1.0, 2.0, 4.0)  # seconds; time for a crashed server to be restarted
STAGGER_SECONDS = 0.03  # between rooms, whose full states would otherwise all come at once


class Series:
    def __init__(
        self,
        url: str,
        server: Server,
        pilot: Pilot,
        matches: int,
        seconds: float,
        keeper: Keeper | None = None,
    ):
        self._url, self._server, self._pilot = url, server, pilot
        self._matches, self._seconds = matches, seconds
        self._keeper = keeper
        self._numbers = iter(range(matches))
        self._results: dict[int, MatchResult] = {}
        self._leaving: set[asyncio.Task[None]] = set()
        self._voided, self._late, self._shown = 0, 0.0, 0

    def progress(self) -> Progress:
        """May be called from another thread. It waits, and does not go back, after a void."""
        now, finished = time.perf_counter(), len(self._results)
        flights = list(self._pilot.flights.values())
        played = finished * self._seconds + sum(min(now - f.began, self._seconds) for f in flights)
        total = round(self._matches * self._seconds)
        self._shown = min(max(self._shown, round(played)), total)
        return Progress(self._shown, total)

    async def play(self) -> LiveReport:
        async with Api(self._url) as api:
            rows = [self._play_row(api, row) for row in range(len(self._pilot.ours))]
            tasks = [asyncio.create_task(job) for job in (self._pilot.run(), *rows)]
            try:
                # The pilot ends only by failing, so the first to end are the rows or an error.
                pending = set(tasks)
                while len(pending) > 1:
                    done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
                    for task in done:
                        task.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await asyncio.gather(*self._leaving)
        results = [self._results[number] for number in range(self._matches)]
        return LiveReport(self._server.kind, results, self._voided, self._late / self._matches)

    async def _play_row(self, api: Api, row: int) -> None:
        await asyncio.sleep(row * STAGGER_SECONDS)
        for number in self._numbers:
            for pause in (*RETRY_PAUSES, None):
                try:
                    await self._play_match(api, row, number)
                    break
                except Voided as error:
                    if pause is None:
                        raise SparringError(
                            f"live.url={api.url}: a match failed {len(RETRY_PAUSES) + 1} times, "
                            f"with {len(self._results)} of {self._matches} played ({error}): "
                            "check the server, or lower live.rooms"
                        ) from None
                    await asyncio.sleep(pause)

    async def _play_match(self, api: Api, row: int, number: int) -> None:
        maps = self._server.maps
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
                self._voided += 1
                raise
            kills = {key: count - before.get(key, 0) for key, count in after.items()}
            self._results[number] = score(kills, room.ids[self._pilot.team1_seats[row]])
            self._late += late
            if self._keeper and replay and replay.moments:
                close_replay(replay, [kills[key] for key in room.ids])
                await asyncio.to_thread(self._keeper.keep, replay)
        finally:
            # A task of its own, so that a Ctrl-C in the middle of leaving does not cut it short.
            leaving = asyncio.create_task(room.leave())
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)
            await asyncio.shield(leaving)


def score(kills: dict[str, int], team1: str) -> MatchResult:
    others = [count for key, count in kills.items() if key != team1]
    return MatchResult(min(max(kills[team1] - max(others), -1), 1), kills[team1], sum(others))
