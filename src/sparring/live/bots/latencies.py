"""Percentiles of the last quarter of an hour, in a fixed amount of memory."""

import numpy as np

MINUTES = 15
BIN_MS, BINS = 0.1, 10_000  # the last bin takes all that is longer
PERCENTILES = (50, 90, 99)


class Latencies:
    """Shapes: T minutes, B bins."""

    def __init__(self) -> None:
        self._counts_TB = np.zeros((MINUTES, BINS), np.int32)
        self._longest_T = np.zeros(MINUTES)
        self._minute = -MINUTES

    def add(self, seconds: float, now: float) -> None:
        row, ms = self._turn_to(now), max(1000 * seconds, 0)
        self._counts_TB[row, min(int(ms / BIN_MS), BINS - 1)] += 1
        self._longest_T[row] = max(self._longest_T[row], ms)

    def summary(self, now: float) -> dict[str, float | None]:
        """In milliseconds, rounded up."""
        self._turn_to(now)
        below_B = self._counts_TB.sum(axis=0).cumsum()
        count, longest = int(below_B[-1]), float(self._longest_T.max())
        bins = {f"p{p}": int(below_B.searchsorted(count * p / 100)) + 1 for p in PERCENTILES}
        figures = {key: n * BIN_MS if n < BINS else longest for key, n in bins.items()}
        figures["max"] = longest
        return {"count": count} | {k: round(ms, 1) if count else None for k, ms in figures.items()}

    def _turn_to(self, now: float) -> int:
        minute = int(now // 60)
        for new in range(max(self._minute, minute - MINUTES) + 1, minute + 1):
            self._counts_TB[new % MINUTES] = self._longest_T[new % MINUTES] = 0
        self._minute = minute
        return minute % MINUTES
