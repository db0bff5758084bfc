"""Elo ratings with intervals, fitted to all results at once, so that their order does not matter.

Shapes: P players, the anchor first.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sparring.core.vec_env import EXPERT

Z = 1.96  # 95% confidence
ANCHOR, ANCHOR_ELO = EXPERT, 1500.0
ELO_PER_LOGIT = 400 / math.log(10)
PRIOR_ELO = 1000.0  # the deviation of a normal prior about the anchor; it keeps shut-outs finite
TOLERANCE = 1e-6  # logits

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Tally:
    """Matches between two players, from the side of `first`."""

    first: str
    second: str
    wins: int
    draws: int
    losses: int
    kills: int = 0
    other_kills: int = 0

    @property
    def matches(self) -> int:
        return self.wins + self.draws + self.losses

    @property
    def score(self) -> str:
        return f"{self.wins}-{self.draws}-{self.losses}"

    def reversed(self) -> Self:
        counts = self.losses, self.draws, self.wins, self.other_kills, self.kills
        return type(self)(self.second, self.first, *counts)


@dataclass(frozen=True)
class Rating:
    elo: float
    low: float  # the 95% interval, given the anchor
    high: float

    def __str__(self) -> str:
        spread = "fixed" if self.low == self.high else f"{self.low:.0f} to {self.high:.0f}"
        return f"{self.elo:.0f} ({spread})"


def head_to_head(tallies: Iterable[Tally]) -> dict[tuple[str, str], Tally]:
    """The sum for each pair that has played, from both sides."""
    sums: dict[tuple[str, str], Tally] = {}
    for tally in tallies:
        if tally.first == tally.second or not tally.matches:
            continue
        for side in (tally, tally.reversed()):
            before = sums.get((side.first, side.second), Tally("", "", 0, 0, 0))
            sums[side.first, side.second] = Tally(
                side.first,
                side.second,
                before.wins + side.wins,
                before.draws + side.draws,
                before.losses + side.losses,
                before.kills + side.kills,
                before.other_kills + side.other_kills,
            )
    return sums


def rate(
    tallies: Iterable[Tally], anchor: str = ANCHOR, anchor_elo: float = ANCHOR_ELO
) -> dict[str, Rating]:
    """A draw is half a win. Whoever no chain of matches links to the anchor gets no rating."""
    pairs = head_to_head(tallies)
    places = {name: place for place, name in enumerate(_linked(pairs, anchor))}
    points_PP = np.zeros((len(places), len(places)))
    for (first, second), tally in pairs.items():
        if first in places:
            points_PP[places[first], places[second]] = tally.wins + tally.draws / 2
    logits_P, deviations_P = _fit(points_PP)
    elos = (anchor_elo + ELO_PER_LOGIT * logits_P).tolist()
    margins = (Z * ELO_PER_LOGIT * deviations_P).tolist()
    return {
        name: Rating(elo, elo - margin, elo + margin)
        for name, elo, margin in zip(places, elos, margins, strict=True)
    }


def _linked(pairs: Iterable[tuple[str, str]], anchor: str) -> list[str]:
    met: dict[str, set[str]] = {}
    for first, second in pairs:
        met.setdefault(first, set()).add(second)
    linked = [anchor]
    for name in linked:  # breadth first: the list grows as it is read
        linked += sorted(met.get(name, set()).difference(linked))
    return linked


def _fit(points_PP: Array) -> tuple[Array, Array]:
    """Newton's method on the Bradley-Terry model. Gives the strengths and their deviations."""
    matches_PP, precision = points_PP + points_PP.T, (ELO_PER_LOGIT / PRIOR_ELO) ** 2
    logits_P, step_P, variances_P = np.zeros((3, len(points_PP)))
    while True:
        chances_PP = np.exp(-np.logaddexp(0, logits_P - logits_P[:, None]))
        surprises_PP = points_PP * chances_PP.T
        slope_P = (surprises_PP - surprises_PP.T).sum(axis=1) - precision * logits_P
        weights_PP = matches_PP * chances_PP * chances_PP.T
        curvature = (np.diag(weights_PP.sum(axis=1) + precision) - weights_PP)[1:, 1:]
        step_P[1:] = np.linalg.solve(curvature, slope_P[1:])
        reach = float(np.ptp(step_P))
        if reach < TOLERANCE:
            variances_P[1:] = np.linalg.inv(curvature).diagonal()
            return logits_P, np.sqrt(variances_P)
        # A step this short always improves a logistic likelihood, where a full one may not.
        logits_P += step_P * math.log1p(reach) / reach
