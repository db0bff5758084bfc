"""A series of matches on a server, in waves of as many rooms as the machine keeps up with."""

import itertools
import time
from dataclasses import dataclass

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError
from sparring.live.interface import LiveReport
from sparring.live.room_limit import RoomLimit
from sparring.live.towerfall.api import Server
from sparring.live.towerfall.background import in_background
from sparring.live.towerfall.pilot import MOST_LATE, Pilot
from sparring.live.towerfall.wave import Played, Wave
from sparring.replays.replay import Keeper


@dataclass
class Series:
    url: str
    server: Server
    environment: EnvironmentConfig
    teams: tuple[Agent, Agent | None]
    matches: int
    seed: int
    keeper: Keeper | None = None

    def __post_init__(self) -> None:
        self._played: dict[int, Played] = {}
        self._shown = 0

    def play(self, most_rooms: int) -> Stage[LiveReport]:
        """A late match is played again under its own number, so on the same map and side."""
        limit, numbers = RoomLimit(min(most_rooms, self.matches)), iter(range(self.matches))
        late: list[int] = []
        dropped = voided_late = kept_up = 0
        while left := self.matches - len(self._played):
            rooms = limit.next_wave(left)
            queued = itertools.chain(late, numbers)
            wanted, late = list(itertools.islice(queued, rooms)), late[rooms:]
            began = time.perf_counter()
            wave = yield from self._play_wave(wanted, self.seed + len(self._played))
            dropped += wave.dropped
            if not (void := [number for number in wanted if number not in wave.played]):
                limit.on_time()
                kept_up = max(kept_up, rooms)
                continue
            limit.late(rooms, time.perf_counter() - began)
            late, voided_late = void + late, voided_late + len(void)
            if limit.hopeless:
                raise SparringError(
                    f"this machine or the server at {self.url} cannot keep up with even one room "
                    f"(over {MOST_LATE:.0%} of decisions were late, time after time), so there is "
                    "no live result: free some CPU, or use mode=evaluate"
                )
            following = limit.next_wave(self.matches - len(self._played))
            yield self._progress(
                note=f"decisions were late with {_rooms(rooms)}, so the matches in play are void: "
                f"playing them again in {_rooms(following)}"
            )
        played = [self._played[number] for number in range(self.matches)]
        share = sum(each.late_decisions for each in played) / self.matches
        results = [each.result for each in played]
        return LiveReport(self.server.kind, results, dropped, share, voided_late, kept_up)

    def _play_wave(self, numbers: list[int], seed: int) -> Stage[Wave]:
        # A pilot of its own, since a decision costs as much for an empty row as for a match.
        pilot = Pilot(self.teams, numbers, self.environment.max_ships, seed)
        wave = Wave(self.url, self.server, pilot, self.environment.match_seconds, self.keeper)
        try:
            yield from in_background(wave.play, lambda: self._progress(wave.seconds_played()))
        finally:
            if self.keeper:  # only now, or the writing would make other matches late
                for replay in wave.replays:
                    self.keeper.keep(replay)
        self._played |= wave.played
        return wave

    def _progress(self, in_wave: float = 0.0, note: str | None = None) -> Progress:
        """It waits, and does not go back, after a void."""
        seconds = self.environment.match_seconds
        total = round(self.matches * seconds)
        self._shown = min(max(self._shown, round(len(self._played) * seconds + in_wave)), total)
        return Progress(self._shown, total, note=note)


def _rooms(count: int) -> str:
    return "1 room" if count == 1 else f"{count} rooms"
