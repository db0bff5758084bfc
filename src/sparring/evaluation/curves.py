"""Learning curves: a policy's win rate as training goes on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

Axis = Literal["steps", "seconds"]


@dataclass(frozen=True)
class Point:
    steps: int  # of PPO
    seconds: float  # of all the training so far, collection and pretraining included
    win_rate: float


@dataclass(frozen=True)
class Curve:
    arm: str
    seed: int
    collect_seconds: float
    pretrain_seconds: float
    points: list[Point]

    def reaches(self, win_rate: float, axis: Axis) -> float | None:
        """Where the curve first gets this high, on a line between its points; None if never."""
        if self.points[0].win_rate >= win_rate:
            return float(getattr(self.points[0], axis))
        for before, after in pairwise(self.points):
            if after.win_rate >= win_rate:
                places = getattr(before, axis), getattr(after, axis)
                return float(np.interp(win_rate, (before.win_rate, after.win_rate), places))
        return None


def by_arm(curves: Sequence[Curve]) -> dict[str, list[Curve]]:
    return {one.arm: [each for each in curves if each.arm == one.arm] for one in curves}
