"""Random play, for a game that has no scripted player of its own to compare a bot with.

Shapes: M matches, S seats, H action heads, L logits of all heads.
"""

import torch
from torch import Tensor

from sparring.core.spaces import Continuous, Observation
from sparring.model.distribution import only_legal
from sparring.model.networks.policy import Actor, RecurrentState


class RandomActor(Actor):
    """Even among the legal choices, and between a continuous head's bounds."""

    def assess(
        self, observation_M: Observation, first_M: Tensor, state: RecurrentState
    ) -> tuple[Tensor, None]:
        even_MSL = torch.zeros(*observation_M.batch_shape, self.spec.logits, device=self.device)
        legal_MSL = self.spec.legal(observation_M)
        return even_MSL if legal_MSL is None else only_legal(even_MSL, legal_MSL), None

    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        state: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        actions_MSH = super().choose(observation_M, first_M, state, rng)
        for index, head in enumerate(self.spec.heads):
            if isinstance(head, Continuous):
                actions_MSH[..., index].uniform_(head.low, head.high, generator=rng)
        return actions_MSH
