"""Turns the way that a lever points into the choices of an Axis or a Stick.

Directions are x + iy, with y down. Shapes: C choices of one head.
"""

import cmath
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import Continuous, Head
from sparring.games.bindings import POINTER, Axis, Stick, listed
from sparring.games.controls import Hands
from sparring.viewer.human.levers import Lever

FULL_REACH = 60  # pixels from the player, at which the pointer tilts a stick all the way
Ways = NDArray[np.complex128]  # (C,): each choice's direction, and 0 for the one that is none


class Options(NamedTuple):
    """What a seat may do in this decision."""

    masks: Sequence[bool]  # by head
    legal: Sequence[Sequence[bool]]  # by head and choice

    def allows(self, at: int, head: Head | Continuous, choice: float) -> bool:
        return isinstance(head, Continuous) or self.legal[at][int(choice)]


def along(head: Head | Continuous, share: float, choices: Sequence[int] | None = None) -> float:
    """The choice for a lever at `share`, from -1 to 1."""
    if isinstance(head, Continuous) and not choices:
        return head.low + (head.high - head.low) * (share + 1) / 2
    choices = choices or range(head.size)
    half = len(choices) // 2
    # Less than a half, since the dead zone has been taken off already.
    return choices[half + int(math.copysign(int(abs(share) * half + 0.75), share))]


class AxisControl:
    def __init__(self, axis: Axis, heads: Mapping[int, Head | Continuous], lever: Lever) -> None:
        self.heads, self.lever, self._axis = heads, lever, axis

    def choose(self, hands: Hands, player: Mapping[str, float], options: Options) -> list[float]:
        ((at, head),), way = self.heads.items(), self.lever(hands)
        share, choices = way.imag if self._axis.by == "vertical" else way.real, self._axis.choices
        chosen = along(head, share, choices)
        return [chosen if options.allows(at, head, chosen) else along(head, 0, choices)]


class StickControl:
    def __init__(self, stick: Stick, heads: Mapping[int, Head | Continuous], lever: Lever) -> None:
        self.heads, self.lever, self._facing = heads, lever, listed(stick.facing)
        self.aims = stick.by == POINTER
        self.way = 0j  # in the world, as last played
        self._wanted = 0j
        self._parked: tuple[float, float] | None = None
        first, *others = heads.values()
        self.ways_C: Ways | None = None
        if isinstance(first, Head) and not others:
            count = first.size - (stick.rest is not None)
            self.ways_C = np.exp(1j * math.tau * np.arange(count) / max(count, 1))
            if stick.rest is not None:
                self.ways_C = np.insert(self.ways_C, stick.rest, 0)

    def choose(self, hands: Hands, player: Mapping[str, float], options: Options) -> list[float]:
        pushed, facing = self._pushed(hands, player), self._faced(player)
        self._wanted = pushed or self._wanted  # for a head that cannot stand still
        (at, head), *others = self.heads.items()
        if others:
            self.way, own = pushed, pushed / facing
            shares = (min(max(share, -1), 1) for share in (own.real, own.imag))
            return list(map(along, self.heads.values(), shares))
        if isinstance(head, Continuous):
            self.way, turn = self._wanted, head.high - head.low
            angle = cmath.phase(self._wanted / facing) * turn / math.tau
            return [head.low + (angle - head.low) % turn]
        assert self.ways_C is not None
        fits_C = (self.ways_C.conj() * self._wanted / facing).real
        fits_C[self.ways_C == 0] = -2 if pushed else 2
        chosen = int(np.where(options.legal[at], fits_C, -np.inf).argmax())
        self.way = complex(self.ways_C[chosen]) * facing
        return [chosen]

    def _pushed(self, hands: Hands, player: Mapping[str, float]) -> complex:
        if pushed := self.lever(hands):
            self._parked = hands.pointer  # so that a mouse that lies still does not take over
        if pushed or not self.aims or hands.pointer == self._parked:
            return pushed
        offset = complex(*hands.pointer) - complex(player["x"], player["y"])
        return offset / max(abs(offset), FULL_REACH)

    def _faced(self, player: Mapping[str, float]) -> complex:
        values = [player[name] for name in self._facing]
        angle = cmath.phase(complex(*values)) if len(values) == 2 else sum(values)
        return cmath.rect(1, angle)
