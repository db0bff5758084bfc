"""A simulator whose whole step is one launch of one kernel."""

import functools
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.devices import Backend
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.games.interface import GameObservation, GameSpec, Outcome, Simulator, Snapshot
from sparring.kernels.launch import Kernel, map_tensors

# A driver like EXTERNAL, but that its `aim_head` holds any angle, in steps of which half a turn
# has AIM_STEPS. Only a simulator with such a head knows it.
FREE_AIM, AIM_STEPS = -3, 1 << 20


class Setup(NamedTuple):
    """What a step kernel needs to know of its SimulatorConfig."""

    seed: int
    first_match: int
    decisions: int  # in a match
    observe: bool
    stagger: bool


def new_seats(
    backend: Backend, matches: int, seats: int, heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each seat's driver and skill, and the action noise of its heads, as at first."""
    return (
        backend.zeros(matches, seats, dtype=torch.int32).fill_(EXTERNAL),
        backend.zeros(matches, seats).fill_(1),
        backend.zeros(matches, seats, heads, 2, dtype=torch.int32),
    )


class KernelSimulator(Simulator):
    """A game's subclass puts `seats` and `written` in a table, and gives that to `start`."""

    aim_head: int | None = None
    usual_seats: int | None = None  # matches of this size get a faster CPU kernel of their own

    def __init__(
        self, spec: GameSpec, snapshot: Snapshot, config: SimulatorConfig, decisions: int
    ) -> None:
        backend, (matches, seats, _) = config.backend, snapshot.players.shape
        self.snapshot, self.decisions, self._config = snapshot, decisions, config
        counts = np.array([config.seed, config.first_match, decisions], np.int64)
        self.setup = Setup._make((*counts, config.observe, config.stagger))
        self.outcome = Outcome.zeros(spec, matches, seats, backend)
        shapes = GameObservation.zeros(spec, matches, seats, torch.device("meta"))
        self.observation, self.last_observation = (
            shapes.map(lambda like: backend.zeros(*like.shape, dtype=like.dtype)) for _ in range(2)
        )
        self.written = self.outcome, self.observation, self.last_observation
        self.seats = new_seats(backend, matches, seats, len(spec.heads))
        self.drivers, self.skills, _ = self.seats

    def start(self, kernel: Kernel, table: Any, *constants: Any) -> None:
        """`table` holds all that the kernel writes. Its first launch only starts the matches."""
        if self.snapshot.players.shape[1] == self.usual_seats and not self._config.backend.cuda:
            kernel = kernel.fitted_to(table)
        self.table, self.arguments, self._kernel = table, (table, *constants), kernel
        self._launch = kernel.bind(self._config.backend, self._config.matches, *self.arguments)
        self._launch()

    @property
    def rules_digest(self) -> str:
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
        kernel restarts it, and its random numbers run on.
        """
        count = self._config.matches
        if self._config.backend.cuda or matches_M.shape != (count,):
            raise ValueError(f"a restart takes a mark for each of {count} CPU matches")
        bounds = np.flatnonzero(np.diff(matches_M, prepend=False, append=False))
        for first, last in bounds.reshape(-1, 2).tolist():
            self._kernel.run_on_cpu(first, last, self._overdue)

    @functools.cached_property
    def _overdue(self) -> Any:
        passed = self.setup._replace(decisions=cast(int, np.int64(1)))
        arguments = tuple(passed if each is self.setup else each for each in self.arguments)
        return map_tensors(arguments, Tensor.numpy)

    def tensors(self) -> list[Tensor]:
        found: dict[int, Tensor] = {}  # a table may name a tensor twice
        map_tensors(self.table, lambda tensor: found.setdefault(id(tensor), tensor))
        return list(found.values())


def observed(
    kernel: Kernel, spec: GameSpec, snapshot: Snapshot, constants: Any, edges: bool = True
) -> GameObservation:
    """By a kernel of the form `observe(m, snapshot, constants, out)`."""
    (rows, seats, _), device = snapshot.players.shape, snapshot.players.device
    seen = GameObservation.zeros(spec, rows, seats, device, edges)
    kernel.bind(Backend.on(device), rows, snapshot, constants, seen)()
    return seen
