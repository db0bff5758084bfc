"""The three forms of an action, and the choices of the heads that each stands for.

Shapes: H action heads.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

from sparring.agents.encodings import combination_count, combinations
from sparring.core.spaces import Continuous
from sparring.envs.misuse import ActionSpace
from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.games.simulator import AIM_STEPS

MULTI_DISCRETE, DISCRETE, CONTINUOUS = FORMS = "multi_discrete", "discrete", "continuous"
MAX_COMBINATIONS = 1 << 20


class Actions:
    def __init__(self, spec: GameSpec, form: str) -> None:
        self.form, self._sizes_H = form, np.array([head.size for head in spec.heads])
        sticks = [(at, head) for at, head in enumerate(spec.heads) if isinstance(head, Continuous)]
        self._sticks = sticks
        if sticks and form != CONTINUOUS:
            raise SparringError(
                f"action={form} has no place for {sticks[0][1].name}, a continuous head of "
                f"{spec.name}: use {CONTINUOUS}"
            )
        if form == DISCRETE:
            if (count := combination_count(spec)) > MAX_COMBINATIONS:
                raise SparringError(
                    f"action={form} would have {count:,} choices in {spec.name}, over the limit "
                    f"of {MAX_COMBINATIONS:,}: use {MULTI_DISCRETE}"
                )
            self._combinations = combinations(spec).numpy()

    def space(self) -> ActionSpace:
        """A new one, since a space has a generator of its own."""
        if self.form == DISCRETE:
            return Discrete(len(self._combinations))
        if self.form == CONTINUOUS:
            return Box(-1, 1, self._sizes_H.shape, np.float32)
        return MultiDiscrete(self._sizes_H)

    def choices(self, checked: NDArray[Any], aim_head: int | None) -> NDArray[Any]:
        """(..., H), from actions of the space. A continuous aim is left for a FREE_AIM seat."""
        if self.form == MULTI_DISCRETE:
            return checked
        if self.form == DISCRETE:
            return np.take(self._combinations, checked.astype(np.intp), axis=0)
        values_H = checked.astype(np.float64)
        choices_H: NDArray[Any] = np.minimum((values_H + 1) / 2 * self._sizes_H, self._sizes_H - 1)
        if aim_head is not None:
            choices_H[..., aim_head] = np.rint(values_H[..., aim_head] * AIM_STEPS)
        if not self._sticks:
            return choices_H.astype(np.int32)
        for at, head in self._sticks:  # the kit rounds the other heads down
            choices_H[..., at] = head.low + (values_H[..., at] + 1) / 2 * (head.high - head.low)
        return choices_H.astype(np.float32)
