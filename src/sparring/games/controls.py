"""How a person's keys and mouse become a seat's actions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import Continuous, Head
from sparring.core.vec_env import EXTERNAL

BUTTON = "left button"
SWITCHES = ("space", "z", "x", "c", "v")
PAIRS = (("left", "right"), ("down", "up"), ("a", "d"), ("s", "w"), ("q", "e"))


class Hands(NamedTuple):
    """What a person did since the last decision. Keys have pygame's names."""

    held: frozenset[str]  # with those that were only tapped
    pressed: frozenset[str]
    pointer: tuple[float, float]  # in the world


class Controls:
    """For any heads: one of two choices gets a key, and one of more gets a pair of keys.

    Of three choices, the pair holds the second and the third. Of more, it turns a dial.
    """

    driver = EXTERNAL  # of the person's seat in a simulator
    aims = False  # with the pointer

    def __init__(self, heads: Sequence[Head | Continuous]) -> None:
        switches, pairs = (((key,) for key in SWITCHES), iter(PAIRS))
        self._heads = heads
        self._keys = [next(switches if head.size == 2 else pairs, ()) for head in heads]
        self._choices = [0] * len(heads)

    def legend(self) -> list[tuple[str, str]]:
        """Keys, and what they do."""
        named = zip(self._keys, self._heads, strict=True)
        return [(" ".join(keys).title(), head.name) for keys, head in named if keys]

    def action(self, players_SF: NDArray[np.float32], seat: int, hands: Hands) -> list[int]:
        """A choice for each head."""
        for index, (keys, head) in enumerate(zip(self._keys, self._heads, strict=True)):
            if head.size > 3 and keys:
                down, up = (key in hands.pressed for key in keys)
                self._choices[index] = (self._choices[index] + up - down) % head.size
            else:
                held = [choice for choice, key in enumerate(keys, 1) if key in hands.held]
                self._choices[index] = min(held[0], head.size - 1) if len(held) == 1 else 0
        return list(self._choices)

    def exact_aim(
        self, players_SF: NDArray[np.float32], seat: int, hands: Hands
    ) -> tuple[int, int] | None:
        """A head, and what a seat with this `driver` takes in place of that head's choice."""
        return None
