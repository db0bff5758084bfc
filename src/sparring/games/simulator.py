"""A simulator whose whole step is one launch of one kernel."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import GameObservation, GameSpec, Outcome, Simulator, Snapshot
from sparring.kernels.launch import Kernel, map_tensors

# A driver like EXTERNAL, but that its `aim_head` holds any angle, in steps of which half a turn
# has AIM_STEPS. Only a simulator with such a head knows it.
FREE_AIM, AIM_STEPS = -3, 1 << 20


class Setup(NamedTuple):
    """What a step kernel needs to know of its batch."""

    seed: int
    first_match: int
    decisions: int  # in a match
    observe: bool
    stagger: bool


class KernelSimulator(Simulator):
    """A game's subclass sets `drivers` and `skills`, and ends its `__init__` with `start`."""

    aim_head: int | None = None
    usual_seats: int | None = None  # matches of this size get a faster CPU kernel of their own

    def __init__(
        self, spec: GameSpec, snapshot: Snapshot, batch: SimulatorConfig, decisions: int
    ) -> None:
        backend, (matches, seats, _) = batch.backend, snapshot.players.shape
        self.snapshot, self.decisions, self._batch = snapshot, decisions, batch
        counts = np.array([batch.seed, batch.first_match, decisions], np.int64)
        self.setup = Setup._make((*counts, batch.observe, batch.stagger))
        self.outcome = Outcome.zeros(spec, matches, seats, backend)
        shapes = GameObservation.zeros(spec, matches, seats, torch.device("meta"))
        self.observation, self.last_observation = (
            shapes.map(lambda like: backend.zeros(*like.shape, dtype=like.dtype)) for _ in range(2)
        )

    def start(self, kernel: Kernel, table: Any, *constants: Any) -> None:
        """`table` holds all that the kernel writes. Its first launch only starts the matches."""
        if self.snapshot.players.shape[1] == self.usual_seats and not self._batch.backend.cuda:
            kernel = kernel.fitted_to(table)
        self.table, self.arguments, self._kernel = table, (table, *constants), kernel
        self._launch = kernel.bind(self._batch.backend, self._batch.matches, *self.arguments)
        self._launch()

    @property
    def rules_digest(self) -> str:
        """Changes with any code or constant that a step runs, in whichever package."""
        return self._kernel.name

    def step(self, actions_MSH: Tensor | None = None) -> None:
        if actions_MSH is not None:
            if actions_MSH.shape != self.outcome.actions.shape:
                expected = tuple(self.outcome.actions.shape)
                raise ValueError(f"actions have shape {tuple(actions_MSH.shape)}, not {expected}")
            self.outcome.actions.copy_(actions_MSH)
        self._launch()

    def restart(self, matches_M: NDArray[np.bool_]) -> None:
        """Start the marked matches anew, on a CPU. Their outcome and last observation are void.

        Each plays one more decision under a time limit that has passed, so that the game's own
        kernel restarts it, and its chance runs on.
        """
        if self._batch.backend.cuda or matches_M.shape != (self._batch.matches,):
            raise ValueError(
                f"a restart takes a mark for each of {self._batch.matches} CPU matches"
            )
        bounds = np.flatnonzero(np.diff(matches_M, prepend=False, append=False))
        for first, last in bounds.reshape(-1, 2).tolist():
            self._kernel.run_on_cpu(first, last, self._overdue)

    @functools.cached_property
    def _overdue(self) -> Any:
        passed = self.setup._replace(decisions=cast(int, np.int64(1)))
        arguments = tuple(passed if each is self.setup else each for each in self.arguments)
        return map_tensors(arguments, Tensor.numpy)

    def lost_projectiles(self) -> int:
        return 0

    def tensors(self) -> list[Tensor]:
        found: dict[int, Tensor] = {}  # a table may name a tensor twice
        map_tensors(self.table, lambda tensor: found.setdefault(id(tensor), tensor))
        return list(found.values())
