"""Whether chance or rounding explains what the real game made of one tick.

The real game and the copy draw other random numbers, and round otherwise. So the copy tries the
tick from the real state before it, with many keys and with that state nudged in its last digits.

Shapes: N tries, D numbers in a state, E of them, S seats, H action heads.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sparring.games.traces import Numbers

ROUNDING_TRIES, ENOUGH_TRIES = 64, 1 << 16
MORE_TRIES = 256, 4096, ENOUGH_TRIES, 1 << 20  # the last, for a value just past the furthest try
LEAST_LONERS = 4  # tries that are like no other, from which a value is taken to be continuous
# Past the furthest try, a value may lie so many times the spread of the furthest few. An
# exponential tail reaches further once in 250 million values.
TAIL, TAIL_REACH = 16, 4
NUMBERS_AT_ONCE = 1 << 20

Marks = NDArray[np.bool_]
Indices = NDArray[np.int64]
# From states ND, actions NSH and keys N to the states a tick later. No actions is `start`.
Rules = Callable[[Numbers, Numbers | None, Indices], Numbers]


def new_keys(rng: np.random.Generator, count: int) -> Indices:
    return rng.integers(1 << 62, size=count)


def explained(
    real_E: Numbers, tries_EN: Numbers, near_E: Numbers, with_tails: bool = False
) -> Marks:
    """Whether each is like a try, or lies among tries that are spread continuously."""
    found_E: Marks = np.abs(tries_EN - real_E[:, None]).min(axis=1) <= near_E
    rest = np.flatnonzero(~found_E)
    real_E, tries_EN = real_E[rest], np.sort(tries_EN[rest], axis=1)
    apart_EN = np.diff(tries_EN, axis=1, prepend=-np.inf, append=np.inf) > near_E[rest, None]
    lone_EN = apart_EN[:, 1:] & apart_EN[:, :-1]
    if with_tails:
        low_E, high_E = tries_EN[:, 0], tries_EN[:, -1]
        low_E = low_E - TAIL_REACH * (tries_EN[:, TAIL - 1] - low_E)
        high_E = high_E + TAIL_REACH * (high_E - tries_EN[:, -TAIL])
    else:
        low_E = tries_EN.min(axis=1, where=lone_EN, initial=np.inf)
        high_E = tries_EN.max(axis=1, where=lone_EN, initial=-np.inf)
    continuous_E = lone_EN.sum(axis=1) >= (1 if with_tails else LEAST_LONERS)
    found_E[rest] = continuous_E & (low_E <= real_E) & (real_E <= high_E)
    return found_E


@dataclass(frozen=True)
class Tick:
    rules: Rules
    rng: np.random.Generator
    before_D: Numbers
    actions_SH: Numbers | None
    real_D: Numbers
    nudge_D: Numbers  # by which `before_D` may be off
    near_D: Numbers  # by which a try may differ from `real_D`

    def is_rounding(self, places_E: Indices) -> Marks:
        """With one key. Nudges tip a threshold to a few values, and spread the rest over many."""
        tries_EN = np.sort(self._try(places_E, new_keys(self.rng, 1).repeat(ROUNDING_TRIES)))
        real_E, near_E = self.real_D[places_E], self.near_D[places_E]
        many_E = (np.diff(tries_EN) > near_E[:, None]).sum(axis=1) >= LEAST_LONERS
        among_E: Marks = many_E & (tries_EN[:, 0] <= real_E) & (real_E <= tries_EN[:, -1])
        return among_E | explained(real_E, tries_EN, near_E)

    def beyond_chance(self, places_E: Indices) -> tuple[Indices, Numbers]:
        """Those that no number of tries explains, and their last tries EN."""
        for count in MORE_TRIES:
            if not len(places_E):
                break
            tries_EN = self._try(places_E, new_keys(self.rng, count))
            tried = self.real_D[places_E], tries_EN, self.near_D[places_E]
            if count >= ENOUGH_TRIES and (wrong_E := ~explained(*tried, with_tails=True)).any():
                return places_E[wrong_E], tries_EN[wrong_E]
            places_E = places_E[~explained(*tried)]
        return places_E[:0], np.zeros((0, 0))

    def _try(self, places_E: Indices, keys_N: Indices) -> Numbers:
        """Every other try is nudged. A whole number is exact, and may be a flag or an index."""
        rough = np.flatnonzero(self.before_D % 1)
        found, step = [], max(NUMBERS_AT_ONCE // len(self.before_D), 2)
        for keys in np.split(keys_N, range(step, len(keys_N), step)):
            before_ND = np.tile(self.before_D, (len(keys), 1))
            nudges = self.rng.uniform(-1, 1, (len(keys) // 2, len(rough)))
            before_ND[1::2, rough] += nudges * self.nudge_D[rough]
            actions_SH = self.actions_SH
            actions_NSH = None if actions_SH is None else np.tile(actions_SH, (len(keys), 1, 1))
            found.append(self.rules(before_ND, actions_NSH, keys)[:, places_E])
        return np.concatenate(found).T
