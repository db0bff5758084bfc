"""Values the matches that a time limit stops, from their last observation and memory.

Shapes: M matches, T decisions, S seats.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparring.games.interface import TIME_LIMIT, Observation, Simulator
from sparring.model.networks.policy import RecurrentState, state_of

Critic = Callable[[Observation, RecurrentState], Tensor]  # it overwrites the memory


class GatheredLimits:
    """Copies only the stopped matches. To find which they are, a GPU would have to be awaited."""

    def __init__(self, simulator: Simulator, memory: RecurrentState, critic: Critic) -> None:
        self._simulator, self._memory, self._critic = simulator, memory, critic
        self._stopped: list[tuple[Tensor, Tensor, Observation, RecurrentState]] = []

    def note(self, t: int) -> None:
        """Call after decision `t` of a segment."""
        # Each call to torch hands the GIL to the other worker, and most decisions stop no match.
        found = np.flatnonzero(self._simulator.outcome.ended.numpy() == TIME_LIMIT)
        if len(found):
            rows = torch.from_numpy(found)
            last = Observation._make(
                part.index_select(0, rows) for part in self._simulator.last_observation
            )
            memory = state_of(self._memory, rows)
            self._stopped.append((rows, torch.full_like(rows, t), last, memory))

    def fill(self, next_values_MTS: Tensor, ended_MT: Tensor) -> None:
        """Write the values where a time limit fell, and forget the segment."""
        if self._stopped:
            rows, times, lasts, memories = zip(*self._stopped, strict=True)
            last = Observation._make(map(torch.cat, zip(*lasts, strict=True)))
            memory = tuple(torch.cat(parts, dim=1) for parts in zip(*memories, strict=True))
            next_values_MTS[torch.cat(rows), torch.cat(times)] = self._critic(last, memory)
            self._stopped.clear()


class MaskedLimits:
    """The same, without asking the device anything: every match has room for one ending.

    That is enough for a span as long as a match, so all are valued once in each such span.
    """

    def __init__(self, simulator: Simulator, memory: RecurrentState, critic: Critic) -> None:
        self._simulator, self._memory, self._critic = simulator, memory, critic
        self._last = simulator.last_observation.map(torch.zeros_like)
        self._last_memory = tuple(map(torch.zeros_like, memory))
        self._spans_MS: list[Tensor] = []

    def note(self, t: int) -> None:
        if t and t % self._simulator.decisions == 0:
            self._close_span()
        stopped_M = self._simulator.outcome.ended == TIME_LIMIT
        for kept, part in zip(self._last, self._simulator.last_observation, strict=True):
            torch.where(stopped_M.view(-1, *[1] * (part.ndim - 1)), part, kept, out=kept)
        for kept, part in zip(self._last_memory, self._memory, strict=True):
            torch.where(stopped_M.view(-1, *[1] * (part.ndim - 2)), part, kept, out=kept)

    def fill(self, next_values_MTS: Tensor, ended_MT: Tensor) -> None:
        self._close_span()
        span = self._simulator.decisions
        spans = next_values_MTS.split(span, dim=1), ended_MT.split(span, dim=1), self._spans_MS
        for out_MTS, span_MT, values_MS in zip(*spans, strict=True):
            out_MTS.copy_(values_MS[:, None].where((span_MT == TIME_LIMIT)[..., None], out_MTS))
        self._spans_MS.clear()

    def _close_span(self) -> None:
        self._spans_MS.append(self._critic(self._last, self._last_memory))
