"""A reaction delay: a bot acts on what it decided some decisions ago.

Shapes: M matches, S seats, Q decisions that wait, L logits of all heads.
"""

import torch
from torch import Tensor

from sparring.core.names import JOINED
from sparring.core.spaces import EnvSpec, Observation
from sparring.errors import SparringError, check_range
from sparring.model.networks.policy import Actor, Policy, RecurrentState

MOST_DELAY = 64  # decisions


class Delayed(Actor):
    """The network sees and remembers as usual. Only its logits wait.

    Until the first have come through, it acts on those. A state of zeros is that of a new match.
    """

    def __init__(self, policy: Policy, delay: int) -> None:
        super().__init__(policy.spec)
        check_range("delay", delay, 1, MOST_DELAY)
        if not can_wait(policy.spec):
            raise SparringError(
                f"{policy.spec.name} has illegal moves, so no bot of it has a delay"
            )
        self.policy, self.delay, self.sample = policy, delay, policy.sample
        self.state_shapes = [*policy.state_shapes, (delay, policy.spec.logits), (1,)]
        self.to(policy.device)

    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, Tensor]:
        queue_SMQL, started_SM1 = state[-2:]
        logits_MSL, values_MS = self.policy.assess(observation_M, first_M, state[:-2])
        newest_SM1L = logits_MSL.transpose(0, 1).unsqueeze(2)
        new_SM1 = (started_SM1 == 0) | first_M[:, None]
        if self.spec.joins:
            new_SM1 |= observation_M[JOINED].transpose(0, 1)
        waiting_SMQL = newest_SM1L.where(new_SM1[..., None], queue_SMQL)
        queue_SMQL.copy_(torch.cat((waiting_SMQL[:, :, 1:], newest_SM1L), dim=2))
        started_SM1.fill_(1)
        return waiting_SMQL[:, :, 0].transpose(0, 1).contiguous(), values_MS


def can_wait(spec: EnvSpec) -> bool:
    """A move that was legal when it was chosen may not be by the time that it is made."""
    return spec.legal(spec.zeros(1, 1, "cpu")) is None


def delayed(policy: Policy, delay: int) -> Policy | Delayed:
    return Delayed(policy, delay) if delay else policy


def undelayed(actor: Policy | Delayed) -> tuple[Policy, int]:
    return (actor.policy, actor.delay) if isinstance(actor, Delayed) else (actor, 0)
