"""Generalised advantage estimates, and the value of an episode that a time limit cuts short.

Shapes: M matches, T decisions, S seats.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparring.core.spaces import Observation
from sparring.core.vec_env import Step
from sparring.model.networks.policy import RecurrentState, state_of
from sparring.training.compiled.running_sums import accumulate_back

Critic = Callable[[Observation, RecurrentState], Tensor]  # it overwrites the state


def advantages(
    rewards_MTS: Tensor,
    values_MTS: Tensor,
    next_values_MTS: Tensor,
    done_MTS: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    if next_values_MTS.is_cuda:
        from sparring.training.ppo.advantage_kernel import fused_advantages  # only CUDA has Triton

        return fused_advantages(
            rewards_MTS, values_MTS, next_values_MTS, done_MTS, gamma, gae_lambda
        )
    result_MTS = rewards_MTS + gamma * next_values_MTS - values_MTS
    accumulate_back(result_MTS, (gamma * gae_lambda) * ~done_MTS)
    return result_MTS


class GatheredLimits:
    """Copies only the truncated matches. To find which they are, a GPU must be awaited."""

    def __init__(self, step: Step, state: RecurrentState, critic: Critic) -> None:
        self._step, self._state, self._critic = step, state, critic
        # Each call to torch hands the GIL to the other worker, and most decisions stop no match.
        self._on_host = step.truncated.numpy() if step.truncated.is_cpu else None
        self._stopped: list[tuple[Tensor, Tensor, Observation, RecurrentState]] = []

    def note(self, t: int) -> None:
        """Call after decision `t` of a segment."""
        truncated_MS = self._step.truncated
        marks_MS = truncated_MS.cpu().numpy() if self._on_host is None else self._on_host
        if marks_MS.any():
            rows = torch.from_numpy(np.flatnonzero(marks_MS.any(axis=1))).to(truncated_MS.device)
            last = self._step.last_observation.map(lambda part: part.index_select(0, rows))
            self._stopped.append(
                (rows, torch.full_like(rows, t), last, state_of(self._state, rows))
            )

    def values(self, like_MTS: Tensor) -> Tensor:
        """MTS, which means something where a seat was truncated. Forgets the segment."""
        values_MTS = torch.zeros_like(like_MTS)
        if self._stopped:
            rows, times, lasts, states = zip(*self._stopped, strict=True)
            last = Observation((n, torch.cat([each[n] for each in lasts])) for n in lasts[0])
            state = tuple(torch.cat(parts, dim=1) for parts in zip(*states, strict=True))
            values_MTS[torch.cat(rows), torch.cat(times)] = self._critic(last, state)
            self._stopped.clear()
        return values_MTS


class MaskedLimits:
    """The same, without asking the device anything: every match has room for one truncation.

    That is enough for `span` decisions, so all are valued once in each such span.
    """

    def __init__(self, step: Step, state: RecurrentState, critic: Critic, span: int) -> None:
        self._step, self._state, self._critic, self._span = step, state, critic, span
        self._last = step.last_observation.map(torch.zeros_like)
        self._last_state = tuple(map(torch.zeros_like, state))
        self._spans_MS: list[Tensor] = []

    def note(self, t: int) -> None:
        if t and t % self._span == 0:
            self._spans_MS.append(self._critic(self._last, self._last_state))
        stopped_M = self._step.truncated.any(dim=1)
        for name, kept in self._last.items():
            part = self._step.last_observation[name]
            torch.where(stopped_M.view(-1, *[1] * (part.ndim - 1)), part, kept, out=kept)
        for kept, part in zip(self._last_state, self._state, strict=True):
            torch.where(stopped_M.view(-1, *[1] * (part.ndim - 2)), part, kept, out=kept)

    def values(self, like_MTS: Tensor) -> Tensor:
        spans_MS, self._spans_MS = [*self._spans_MS, self._critic(self._last, self._last_state)], []
        spans_T = torch.arange(like_MTS.shape[1], device=like_MTS.device) // self._span
        return torch.stack(spans_MS, dim=1).index_select(1, spans_T)
