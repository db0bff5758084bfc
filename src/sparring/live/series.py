"""A series of matches on a server, in waves of as many rooms as the machine keeps up with.

When one match is late, all that are still in play are void. They share the machine, and to void
only the worst would select matches by what happened in them: a busy one costs more to follow.
"""

import asyncio
import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparring.core.progress import Progress, Stage, finish
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.games.interface import Game
from sparring.live.client import Client, Controller, Voided, retried
from sparring.live.event_loop import in_background
from sparring.live.pilot import MOST_LATE, Late, Pilot, Teams
from sparring.live.room_limit import RoomLimit
from sparring.replays.replay import Keeper, Replay

STAGGER_SECONDS = 0.03  # between rooms, whose first states would otherwise all come at once


def reach(client: Client) -> str:
    async def ask() -> str:
        async with client:
            return await client.reach()

    return finish(in_background(ask))


@dataclass
class LiveSeries:
    game: Game
    controller: Callable[[int, int, int], Controller]  # given the rows, the seats and a seed
    client: Client
    environment: EnvironmentConfig
    teams: Teams
    matches: int
    seed: int
    keeper: Keeper | None

    def __post_init__(self) -> None:
        self.server = reach(self.client)
        self._results: dict[int, MatchResult] = {}  # by number
        self.late_decisions = 0.0  # the share, in the matches that count
        self.dropped = self.voided_late = self.kept_up = self._shown = 0
        self._replays: list[Replay] = []
        self._leaving: list[asyncio.Task[None]] = []

    def play(self, most_rooms: int) -> Stage[list[MatchResult]]:
        """A late match is played again under its own number, so on the same map and side."""
        limit, numbers = RoomLimit(min(most_rooms, self.matches)), iter(range(self.matches))
        late: list[int] = []
        while left := self.matches - len(self._results):
            rooms = limit.next_wave(left)
            queued = itertools.chain(late, numbers)
            wanted, late = list(itertools.islice(queued, rooms)), late[rooms:]
            began = time.perf_counter()
            yield from self._wave(wanted)
            if not (void := [number for number in wanted if number not in self._results]):
                limit.on_time()
                self.kept_up = max(self.kept_up, rooms)
                continue
            limit.late(rooms, time.perf_counter() - began)
            late, self.voided_late = void + late, self.voided_late + len(void)
            if limit.hopeless:
                raise SparringError(
                    f"this machine or the server at {self.client.url} cannot keep up with even one "
                    f"room (over {MOST_LATE:.0%} of decisions were late, time after time), so "
                    "there is no live result: free some CPU, or use mode=evaluate"
                )
            following = limit.next_wave(self.matches - len(self._results))
            yield self._progress(
                note=f"decisions were late with {_rooms(rooms)}, so the matches in play are void: "
                f"playing them again in {_rooms(following)}"
            )
        return [self._results[number] for number in range(self.matches)]

    def _wave(self, numbers: list[int]) -> Stage[None]:
        # A pilot of its own, since a decision costs as much for an empty row as for a match.
        seed = self.seed + len(self._results)
        controller = self.controller(len(numbers), self.environment.max_ships, seed)
        pilot = Pilot(self.game, controller, self.teams, numbers, seed)
        try:
            yield from in_background(lambda: self._play_rows(pilot), lambda: self._progress(pilot))
        finally:
            while self.keeper and self._replays:  # only now, or writing would make matches late
                self.keeper.keep(self._replays.pop(0))

    async def _play_rows(self, pilot: Pilot) -> None:
        """A match that loses its connection is played again, in the same wave."""

        async def play_row(row: int) -> None:
            await asyncio.sleep(row * STAGGER_SECONDS)
            play = functools.partial(self._play_match, pilot, row)
            what = f"live.url={self.client.url}: a match"
            await retried(play, what, "check the server, or lower live.rooms")

        async with self.client:
            try:
                async with asyncio.TaskGroup() as group:
                    pacing = group.create_task(pilot.run())
                    rows = range(len(pilot.numbers))
                    await asyncio.wait([group.create_task(play_row(row)) for row in rows])
                    pacing.cancel()
            except ExceptionGroup as errors:
                if faults := [each for each in errors.exceptions if not isinstance(each, Late)]:
                    raise faults[0] from None
            finally:
                await asyncio.gather(*self._leaving)
                self._leaving.clear()

    async def _play_match(self, pilot: Pilot, row: int) -> None:
        game, number, replay = self.game, pilot.numbers[row], None
        match = self.client.match(number, pilot.ours[row])
        try:
            await match.open()
            # The first bot to join does not wait for the last, unless the match began with all.
            before = await match.scores() if match.points is None else {}
            if self.keeper and number < self.keeper.matches:
                replay = Replay(game, match.map_document(), pilot.names[row], self.server)
            try:
                late = await pilot.fly(row, match, self.environment.match_seconds, replay)
                after = await match.scores()
            except Voided:
                self.dropped += 1
                raise
            scores = {key: count - before.get(key, 0) for key, count in after.items()}
            teams = game.teams(len(match.ids))
            self._results[number] = result_of(scores, match.ids, teams, pilot.team1_seats[row])
            self.late_decisions += late / self.matches
            if replay and replay.moments:  # its last moment gets the server's own count
                replay.moments[-1].scores[:] = [scores[key] for key in match.ids]
                replay.results = replay.standings()
                self._replays.append(replay)
        finally:
            # A task of its own, so that a Ctrl-C in the middle of leaving does not cut it short.
            self._leaving.append(asyncio.create_task(match.leave()))
            await asyncio.shield(self._leaving[-1])

    def _progress(self, pilot: Pilot | None = None, note: str | None = None) -> Progress:
        """It waits, and does not go back, after a void."""
        seconds, now = self.environment.match_seconds, time.perf_counter()
        flights = list(pilot.flights.values()) if pilot else []  # which another thread changes
        played = len(self._results) * seconds + sum(min(f.played(now), seconds) for f in flights)
        total = round(self.matches * seconds)
        self._shown = min(max(self._shown, round(played)), total)
        return Progress(self._shown, total, note=note)


def result_of(
    scores: dict[str, int], ids: Sequence[str], teams: Sequence[int], seat: int
) -> MatchResult:
    """For the team of `seat`. A stranger is a team of its own."""
    team_of, totals = dict(zip(ids, teams, strict=True)), Counter[int | str]()
    for key, score in scores.items():
        totals[team_of.get(key, key)] += score
    ours = totals.pop(teams[seat])
    lead = ours - max(totals.values(), default=0)
    return MatchResult(min(max(lead, -1), 1), ours, totals.total())


def _rooms(count: int) -> str:
    return "1 room" if count == 1 else f"{count} rooms"
