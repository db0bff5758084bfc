"""Whether the copy could have played the real game's matches, tick by tick.

A value is wrong if no try of the copy explains it. But rare chance could excuse an error in every
tick. So one more try stands in as a control, and over all ticks the real game must be no less
likely than that, nor lie more often to one side of it.

Shapes: T ticks, N tries, D numbers in a state, E of them, K fields, S seats, H action heads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparring.games.traces import Numbers
from sparring.live.link.chance import (
    NUMBERS_AT_ONCE,
    Indices,
    Marks,
    Rules,
    Tick,
    explained,
    new_keys,
)
from sparring.live.link.messages import Entry, State

FIRST_TRIES = 16
DEVIATIONS = 6  # of a sign test: fair coins pass it once in 30 million, at the most
RARER, HIGHER = range(2)  # the sign tests
ODDS = (
    "that could be chance, but {:,} ticks were as unlikely, where chance explains about {:,}",
    "that could be chance, but it was above the copy's draw in {:,} ticks, and below it in {:,}",
)


@dataclass(frozen=True)
class Difference:
    match: int
    tick: int
    field: str
    place: str
    real: float
    copy: tuple[float, float]  # the least and the most of its tries
    gap: float  # to the nearest try, as a share of the field's usual size
    also: list[str]  # the other places that differ in that tick
    before: dict[str, float]  # the state that the tick was played from, by place
    actions: list[list[float]] | None
    odds: str | None = None  # if chance could explain this tick, why it cannot explain them all

    def __str__(self) -> str:
        low, high = (f"{value:.7g}" for value in self.copy)
        copy = low if low == high else f"from {low} to {high}"
        text = f"match {self.match}, tick {self.tick}: {self.place} is {self.real:.7g}"
        text += f" in the real game, and {copy} in the copy"
        if self.also:
            text += f" (also {', '.join(self.also[:3])}{', ...' * (len(self.also) > 3)})"
        return f"{text}; {self.odds}" if self.odds else text


class Comparison:
    """Give it each match in turn."""

    def __init__(self, entries: Sequence[Entry], tolerance: float, seed: int) -> None:
        self._entries, self._rng = entries, np.random.default_rng(seed)
        self._sizes_D = np.array([entry.size for entry in entries], np.float64)
        self._tolerance_D = tolerance * (self._sizes_D > 0)
        self._fields = list(dict.fromkeys(entry.field for entry in entries))
        self._field_D = np.array([self._fields.index(entry.field) for entry in entries])
        self._in_DK = np.eye(len(self._fields))[self._field_D]
        self.ticks = self.ticks_matched = 0
        self._changed_K, self._by_chance_K = np.zeros((2, len(self._fields)), np.int64)
        self._signs_22K = np.zeros((2, 2, len(self._fields)), np.int64)  # by test: for, and against
        self._first: dict[tuple[int, int], Difference] = {}  # to count, by test and field

    @property
    def unchanged(self) -> list[str]:
        return [self._fields[field] for field in np.flatnonzero(self._changed_K == 0)]

    @property
    def by_chance(self) -> dict[str, int]:
        """The ticks in which the copy left each field to chance."""
        counts = zip(self._fields, self._by_chance_K.tolist(), strict=True)
        return {name: count for name, count in counts if count}

    def add(self, rules: Rules, match: int, states: Sequence[State]) -> Difference | None:
        """The first tick that no try explains. The match's later ones are not looked at."""
        start = self._tick(rules, np.zeros(len(self._entries)), states[0])
        # A `start` rule cannot give points, which a real game may count from the first.
        if difference := self._judge(match, 0, start, np.flatnonzero(self._sizes_D)):
            return difference
        step = max(NUMBERS_AT_ONCE // (len(self._entries) * FIRST_TRIES), 1)
        for first in range(0, len(states) - 1, step):
            if difference := self._add_ticks(rules, match, states[first : first + step + 1]):
                return difference
        return None

    def leanings(self) -> list[Difference]:
        """For each field that fails a sign test, the first tick that counted against it."""
        found = {}
        for (test, field), first in sorted(self._first.items(), reverse=True):
            more, fewer = self._signs_22K[test, :, field].tolist()
            lead = more - fewer if test == RARER else abs(more - fewer)
            if lead > DEVIATIONS * (more + fewer) ** 0.5:
                found[field] = replace(first, odds=ODDS[test].format(more, fewer))
        return sorted(found.values(), key=lambda each: (each.match, each.tick))

    def _add_ticks(self, rules: Rules, match: int, states: Sequence[State]) -> Difference | None:
        """All but the first of `states`. A few tries settle most ticks at once."""
        values_TD = np.stack([state.values_D for state in states])
        before_TD, real_TD, count = values_TD[:-1], values_TD[1:], 1 + FIRST_TRIES
        actions_TSH = np.array([state.actions_SH for state in states[1:]])
        keys_N = new_keys(self._rng, count * len(real_TD))
        all_ND = rules(before_TD.repeat(count, 0), actions_TSH.repeat(count, 0), keys_N)
        all_TDN = all_ND.reshape(len(real_TD), count, -1).transpose(0, 2, 1)
        control_TD, tries_TDN, near_TD = all_TDN[..., 0], all_TDN[..., 1:], self._near(real_TD)
        odd_TD, control_odd_TD = (_odd(each, tries_TDN, near_TD) for each in (real_TD, control_TD))
        sides_TD = np.sign(real_TD - control_TD) * (np.abs(real_TD - control_TD) > near_TD)
        self._changed_K += ((real_TD != before_TD) @ self._in_DK > 0).sum(axis=0)
        self._by_chance_K += ((np.ptp(all_TDN, axis=2) > 0) @ self._in_DK > 0).sum(axis=0)

        def tick_at(at: int) -> Tick:
            return self._tick(rules, before_TD[at], states[at + 1])

        for at, state in enumerate(states[1:]):
            if len(places_E := np.flatnonzero(odd_TD[at])):
                rounded_E = places_E[tick_at(at).is_rounding(places_E)]
                odd_TD[at, rounded_E] = sides_TD[at, rounded_E] = 0
                places_E = np.flatnonzero(odd_TD[at])
            if difference := self._judge(match, state.tick, tick_at(at), places_E):
                return difference

        rarer_TK = np.sign(odd_TD @ self._in_DK) - np.sign(control_odd_TD @ self._in_DK)
        tests = (RARER, rarer_TK, odd_TD), (HIGHER, sides_TD @ self._in_DK, sides_TD != 0)
        for test, signs_TK, counted_TD in tests:
            self._signs_22K[test] += (signs_TK > 0).sum(axis=0), (signs_TK < 0).sum(axis=0)
            for field in np.flatnonzero(counted_TD.any(axis=0) @ self._in_DK).tolist():
                if (test, field) not in self._first:
                    at, place = np.argwhere(counted_TD & (self._field_D == field))[0]
                    tried = place[None], all_TDN[at, place][None]
                    first = self._difference(match, states[at + 1].tick, tick_at(at), *tried)
                    self._first[test, field] = first
        return None

    def _judge(self, match: int, number: int, tick: Tick, places_E: Indices) -> Difference | None:
        places_E, tries_EN = tick.beyond_chance(places_E)
        self.ticks += 1
        if len(places_E):
            return self._difference(match, number, tick, places_E, tries_EN)
        self.ticks_matched += 1
        return None

    def _difference(
        self, match: int, number: int, tick: Tick, places_E: Indices, tries_EN: Numbers
    ) -> Difference:
        """It names the place that is furthest off for its size, since the others may follow it."""
        gaps_E = np.abs(tries_EN - tick.real_D[places_E, None]).min(axis=1)
        gaps_E /= np.where(self._sizes_D > 0, self._sizes_D, 1)[places_E]
        worst, *others = np.argsort(-gaps_E, kind="stable")
        entry, places = self._entries[places_E[worst]], [entry.place for entry in self._entries]
        least, most = tries_EN[worst, ::2].min(), tries_EN[worst, ::2].max()  # not nudged
        return Difference(
            match,
            number,
            entry.field,
            entry.place,
            float(tick.real_D[places_E[worst]]),
            (float(least), float(most)),
            float(gaps_E[worst]),
            [places[place] for place in places_E[others]],
            dict(zip(places, tick.before_D.tolist(), strict=True)),
            None if tick.actions_SH is None else tick.actions_SH.tolist(),
        )

    def _tick(self, rules: Rules, before_D: Numbers, state: State) -> Tick:
        played = before_D, state.actions_SH, state.values_D
        return Tick(rules, self._rng, *played, self._near(before_D) / 2, self._near(state.values_D))

    def _near(self, values_D: Numbers) -> Numbers:
        near_D: Numbers = self._tolerance_D * np.maximum(np.abs(values_D), self._sizes_D)
        return near_D


def _odd(values_TD: Numbers, tries_TDN: Numbers, near_TD: Numbers) -> Marks:
    odd_TD: Marks = np.abs(values_TD - tries_TDN[..., 0]) > near_TD
    odd_TD[odd_TD.copy()] = ~explained(values_TD[odd_TD], tries_TDN[odd_TD], near_TD[odd_TD])
    return odd_TD
