"""Finds how much to hold a bot back, by a delay and by earlier weights, for a level below it."""

from collections.abc import Callable
from typing import NamedTuple

from sparring.core.progress import Stage

LEAST, AIM, MOST = 0.7, 0.8, 0.9  # of its matches that a level wins against the one below
NEAR = 0.03  # to the aim, which leaves the rest of that range for the noise of the search
MOST_TRIALS = 16


class Handicap(NamedTuple):
    age: int  # how many earlier weights back
    delay: int  # decisions


def next_below(
    above: Handicap, limit: Handicap, wins_against: Callable[[Handicap], Stage[float]]
) -> Stage[Handicap | None]:
    """None if `above` is held back as far as it can be.

    A delay comes first, since it leaves a bot its sense. Earlier weights make up the rest.
    """
    rates: dict[Handicap, float] = {}

    def is_over() -> bool:
        return len(rates) >= MOST_TRIALS or any(abs(r - AIM) <= NEAR for r in rates.values())

    def last_too_strong(line: list[Handicap]) -> Stage[int]:
        """By bisection. The first counts as too strong without a trial."""
        strong, weak = 0, len(line)
        while weak - strong > 1 and not is_over():
            # The likeliest answer is near the start, and far beyond it every trial is a shut-out.
            middle = min((strong + weak) // 2, 2 * strong + 2)
            if line[middle] not in rates:
                rates[line[middle]] = yield from wins_against(line[middle])
            strong, weak = (middle, weak) if rates[line[middle]] < AIM else (strong, middle)
        return strong

    slower = [above._replace(delay=delay) for delay in range(above.delay, limit.delay + 1)]
    slowed = slower[(yield from last_too_strong(slower))]
    older = [slowed._replace(age=age) for age in range(above.age, limit.age + 1)]
    reached = yield from last_too_strong(older)
    # The next weights back were too weak, but may do with less of a delay.
    for age, delay in older[reached + 1 :][:1]:
        yield from last_too_strong(
            [above, *(Handicap(age, d) for d in range(above.delay, delay + 1))]
        )
    return min(rates, key=lambda each: abs(rates[each] - AIM), default=None)
