"""Plays a segment of every match with the current policy, and estimates advantages.

Shapes: M matches, T decisions, S seats, H action heads, L logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.agents.lineup import Seated
from sparring.games.interface import EXTERNAL, RUNNING, Observation, Simulator
from sparring.model.distribution import draw, effective
from sparring.model.networks.policy import Policy, RecurrentState
from sparring.training.cuda_graph import Graphed
from sparring.training.ppo.time_limits import GatheredLimits, MaskedLimits


@dataclass
class Rollout:
    """Tensors are (M, T, S, ...) unless they say otherwise. Each segment overwrites them."""

    memory: RecurrentState  # before the segment
    learns: Tensor  # (M, S): the seats that the policy plays
    observation: Observation
    first: Tensor  # (M, T): a match begins
    map_ids: Tensor  # (M, T)
    players: Tensor  # raw state before each decision
    next_players: Tensor
    actions: Tensor
    counted: Tensor  # the heads that had an effect, of seats that learn
    log_probs: Tensor  # of each head's action
    values: Tensor
    rewards: Tensor
    terms: Tensor
    ended: Tensor  # (M, T)
    results: Tensor


class Roller:
    """Holds the matches and the policy's memory of them, from one segment to the next."""

    def __init__(
        self,
        policy: Policy,
        simulator: Simulator,
        length: int,
        seed: int,
        learns_MS: Tensor | None = None,
        rivals: Sequence[Seated] = (),
    ) -> None:
        """The policy plays `learns_MS`, which by default are all the EXTERNAL seats."""
        self.policy, self.simulator, self.length, self._rivals = policy, simulator, length, rivals
        self.memory = policy.initial_state(*simulator.drivers.shape)
        self.generator = torch.Generator(policy.device).manual_seed(seed)
        self._first_M = torch.ones_like(simulator.outcome.ended, dtype=torch.bool)
        self._decide = Graphed(self._decide_once, policy.device)
        limits = MaskedLimits if policy.device.type == "cuda" else GatheredLimits
        self.limits = limits(simulator, self.memory, self._value)
        snapshot, outcome = simulator.snapshot, simulator.outcome

        def timed(like: Tensor) -> Tensor:
            return like.new_zeros(len(like), length, *like.shape[1:])

        self.rollout = out = Rollout(
            memory=tuple(map(torch.zeros_like, self.memory)),
            learns=simulator.drivers == EXTERNAL if learns_MS is None else learns_MS,
            observation=simulator.observation.map(timed),
            first=timed(self._first_M),
            map_ids=timed(snapshot.map_ids),
            players=timed(snapshot.players),
            next_players=timed(snapshot.players),
            actions=timed(outcome.actions),
            counted=timed(simulator.observation.masks),
            log_probs=timed(outcome.actions.float()),
            values=timed(outcome.rewards),
            rewards=timed(outcome.rewards),
            terms=timed(outcome.terms),
            ended=timed(outcome.ended),
            results=timed(outcome.results),
        )
        # One call copies all that is stored before a decision, and one all that is stored after it.
        self._before = [*simulator.observation, self._first_M, snapshot.map_ids, snapshot.players]
        self._slots_before = _by_time(*out.observation, out.first, out.map_ids, out.players)
        kept = ("actions", "terms", "rewards", "ended", "results")
        self._after = [outcome.players, *(getattr(outcome, name) for name in kept)]
        stored = (getattr(out, name) for name in kept)
        self._slots_after = _by_time(out.values, out.log_probs, out.next_players, *stored)

    @torch.no_grad()
    def play(self) -> Tensor:
        """Refill `rollout`. Returns MTS: the value of the state that each decision led to."""
        policy, seen, out = self.policy, self.simulator.observation, self.rollout
        for before, part in zip(out.memory, self.memory, strict=True):
            before.copy_(part)
        for t in range(self.length):
            torch._foreach_copy_(self._slots_before[t], self._before)
            decided = self._decide()
            torch._foreach_copy_(self._slots_after[t], [*decided, *self._after])
            self.limits.note(t)
        masks_MTSH = out.observation.masks & out.learns[:, None, :, None]
        out.counted.copy_(effective(policy.spec.heads, masks_MTSH, out.actions))

        # A real ending is worth nothing more. A time limit is not part of the game, so a match
        # that it stops is worth whatever its last observation is.
        beyond_MS = self._value(seen, tuple(part.clone() for part in self.memory))
        next_values_MTS = torch.cat((out.values[:, 1:], beyond_MS[:, None]), dim=1)
        next_values_MTS.masked_fill_((out.ended != RUNNING)[..., None], 0)
        self.limits.fill(next_values_MTS, out.ended)
        return next_values_MTS

    def tensors(self) -> list[Tensor]:
        """All that one segment hands on to the next, besides the generator."""
        theirs = (part for rival in self._rivals for part in rival.memory)
        return [*self.simulator.tensors(), self._first_M, *self.memory, *theirs]

    def _decide_once(self) -> tuple[Tensor, Tensor]:
        """Play one decision. Returns the values MS before it, and its log probabilities MSH."""
        policy, seen, outcome = self.policy, self.simulator.observation, self.simulator.outcome
        logits_MSL, values_MS = policy.assess(seen, self._first_M, self.memory)
        actions_MSH, log_probs_MSH = draw(logits_MSL, policy.spec.heads, self.generator)
        for rival in self._rivals:
            rival.act(seen, self._first_M, self.generator, actions_MSH)
        self.simulator.step(actions_MSH)
        torch.ne(outcome.ended, RUNNING, out=self._first_M)
        return values_MS, log_probs_MSH

    def _value(self, observation: Observation, memory: RecurrentState) -> Tensor:
        first_M = self._first_M.new_zeros(len(observation.tokens))
        return self.policy.assess(observation, first_M, memory)[1]


def _by_time(*tensors_MT: Tensor) -> list[tuple[Tensor, ...]]:
    return list(zip(*(each.unbind(1) for each in tensors_MT), strict=True))


def advantages(rollout: Rollout, next_values_MTS: Tensor, gamma: float, decay: float) -> Tensor:
    """Generalised advantage estimates, MTS. `decay` is lambda."""
    if next_values_MTS.is_cuda:
        from sparring.training.ppo.advantage_kernel import fused_advantages  # a CPU needs no Triton

        inputs = rollout.rewards, rollout.values, next_values_MTS, rollout.ended
        return fused_advantages(*inputs, gamma, decay)
    result_MTS = rollout.rewards + gamma * next_values_MTS - rollout.values
    carry_MT1 = (gamma * decay) * (rollout.ended == RUNNING)[..., None]
    for t in reversed(range(result_MTS.shape[1] - 1)):
        result_MTS[:, t] += carry_MT1[:, t] * result_MTS[:, t + 1]
    return result_MTS
