"""How a person's keys, mouse and gamepad become a seat's actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import Continuous, Head
from sparring.core.vec_env import EXTERNAL
from sparring.games.bindings import ARROWS, CLICK, WASD

BUTTON = CLICK


class Hands(NamedTuple):
    """What a person did since the last decision, by the names of `bindings.INPUTS`."""

    held: frozenset[str] = frozenset()  # with those that were only tapped
    pressed: frozenset[str] = frozenset()
    pointer: tuple[float, float] = (0, 0)  # in the world
    sticks: tuple[complex, complex] = (0, 0)  # a pad's left and right, as x + iy with y down


class Controls(ABC):
    driver = EXTERNAL  # of the person's seat in a simulator
    aims = False  # with the pointer
    inputs = frozenset((*ARROWS, *WASD, "space", "left shift", "right shift", CLICK))  # it reads

    def __init__(self, heads: Sequence[Head | Continuous]) -> None:
        self.heads = heads

    @abstractmethod
    def legend(self) -> list[tuple[str, str]]:
        """Keys, and what they do."""

    def pad_legend(self) -> list[tuple[str, str]]:
        return []

    @abstractmethod
    def action(self, players_SF: NDArray[np.float32], seat: int, hands: Hands) -> Sequence[float]:
        """A choice for each head."""

    def exact_aim(
        self, players_SF: NDArray[np.float32], seat: int, hands: Hands
    ) -> tuple[int, int] | None:
        """A head, and what a seat with this `driver` takes in place of that head's choice."""
        return None
