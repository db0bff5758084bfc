"""Finds how many rooms at once the client and the server keep up with, wave by wave."""

import math

GROWTH = 1.5
BACKOFF, LONGEST_WAIT = 4, 16  # a step up that fails makes the next wait so many times more waves
# One room must be late so many times in a row, and for so long, that it was no passing stall.
PATIENCE_WAVES, PATIENCE_SECONDS = 3, 30.0


class RoomLimit:
    """It starts at `most`, halves while waves are late, and grows again while they are on time."""

    def __init__(self, most: int) -> None:
        self._most = self._rooms = most
        self._stepped_from: int | None = None  # until the step has been tried
        self._on_time, self._wait = 0, 1  # waves
        self._forgiving = True
        self._late_alone: list[float] = []  # the seconds of each such wave, in a row

    @property
    def hopeless(self) -> bool:
        return len(self._late_alone) >= PATIENCE_WAVES and sum(self._late_alone) >= PATIENCE_SECONDS

    def next_wave(self, matches_left: int) -> int:
        """The fewest rooms that need no more waves than the limit does."""
        return math.ceil(matches_left / math.ceil(matches_left / self._rooms))

    def on_time(self) -> None:
        if self._stepped_from:
            self._wait = 1
        self._stepped_from, self._forgiving, self._late_alone = None, True, []
        self._on_time += 1
        if self._on_time >= self._wait and self._rooms < self._most:
            self._stepped_from, self._on_time = self._rooms, 0
            self._rooms = min(math.ceil(GROWTH * self._rooms), self._most)

    def late(self, rooms: int, seconds: float) -> None:
        if rooms == 1:
            self._late_alone.append(seconds)
        if self._stepped_from:
            self._rooms, self._wait = self._stepped_from, min(BACKOFF * self._wait, LONGEST_WAIT)
        elif not self._forgiving:  # the first time may have been a stall
            self._rooms = max(rooms // 2, 1)
        self._stepped_from, self._forgiving, self._on_time = None, False, 0
