"""Moves a seat that is stuck in the real game, where its steps would teach the model nothing.

It holds a random action for a random time, as temporally extended epsilon-greedy exploration does.

Shapes: M copies, S seats, H action heads.
"""

import torch
from torch import Tensor

from sparring.agents.random_actor import RandomActor
from sparring.core.vec_env import VecEnv

LEAST_IDLE, GAPS = 32, 4  # decisions, and usual gaps between two events, before a seat is stuck
CHANCE, LONGEST_HOLD = 1 / 8, 16  # that a stuck seat begins to hold an action, and decisions
LEFT_ALONE = 4  # one copy in so many


class Explorer:
    """An event is a new episode, a gain, or a reward unlike the last.

    A seat that only has to survive seems stuck too. So a copy that is moved is taken out of
    `judged_M` for good, and some copies never are.
    """

    def __init__(
        self, env: VecEnv, ours_MS: Tensor, judged_M: Tensor, rng: torch.Generator
    ) -> None:
        self._judged_M = judged_M
        self._movable_MS = ours_MS & (torch.arange(len(ours_MS)) % LEFT_ALONE > 0)[:, None]
        self._env, self._ours_MS, self._rng, self._actor = env, ours_MS, rng, RandomActor(env.spec)
        self._last_MS = torch.zeros_like(env.latest.rewards)
        self._idle_MS = torch.zeros_like(ours_MS, dtype=torch.long)
        self._left_MS = torch.zeros_like(self._idle_MS)
        self._held_MSH = torch.zeros(*ours_MS.shape, len(env.spec.heads))
        self._seats, self._decisions, self._events = int(ours_MS.sum()), 0, 0

    def __call__(self, actions_MSH: Tensor) -> None:
        """Changes them in place, before each step."""
        step, rng, shape = self._env.latest, self._rng, self._ours_MS.shape
        event_MS = ~step.rewards.isclose(self._last_MS, rtol=1e-3) | (step.rewards > 0)
        event_MS |= step.restarted[:, None]
        self._last_MS.copy_(step.rewards)
        self._idle_MS.add_(1).masked_fill_(event_MS, 0)
        self._decisions += self._seats
        self._events += int((event_MS & self._ours_MS).sum())
        wait = max(LEAST_IDLE, GAPS * self._decisions / max(1, self._events))
        stuck_MS = (self._idle_MS > wait) & self._movable_MS
        self._left_MS.sub_(1).mul_(stuck_MS)
        if not stuck_MS.any():
            return
        self._judged_M &= ~stuck_MS.any(dim=1)
        begins_MS = stuck_MS & (self._left_MS <= 0) & (torch.rand(shape, generator=rng) < CHANCE)
        holds_MS = torch.randint(1, LONGEST_HOLD + 1, shape, generator=rng)
        self._left_MS = holds_MS.where(begins_MS, self._left_MS)
        drawn_MSH = self._actor.choose(step.observation, step.restarted, (), rng).float()
        # What was legal a decision ago may be so no longer.
        fresh_MS = begins_MS | (self._env.spec.legal(step.observation) is not None)
        self._held_MSH = drawn_MSH.where(fresh_MS[..., None], self._held_MSH)
        actions_MSH.copy_(self._held_MSH.where(self._left_MS[..., None] > 0, actions_MSH))
