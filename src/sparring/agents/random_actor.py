"""Random play, for a game that has no scripted player of its own to compare a bot with.

Shapes: M matches, S seats, H action heads, L logits of all heads.
"""

import torch
from torch import Tensor, nn

from sparring.core.spaces import LEGAL, Continuous, EnvSpec, Observation
from sparring.model.distribution import only_legal
from sparring.model.networks.policy import Actor, RecurrentState


class RandomActor(Actor):
    """Even among the legal choices, and between a continuous head's bounds."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._logits_L = nn.Buffer(torch.zeros(spec.logits))

    def initial_state(self, matches: int, seats: int) -> RecurrentState:
        return ()

    def choose(
        self,
        observation_M: Observation,
        first_M: Tensor,
        memory: RecurrentState,
        rng: torch.Generator,
    ) -> Tensor:
        logits_MSL = self._logits_L.repeat(*observation_M.batch_shape, 1)
        if self.spec.legal_masks:
            logits_MSL = only_legal(logits_MSL, observation_M[LEGAL])
        actions_MSH = self._sample(logits_MSL, None, rng)
        for index, head in enumerate(self.spec.heads):
            if isinstance(head, Continuous):
                actions_MSH[..., index].uniform_(head.low, head.high, generator=rng)
        return actions_MSH
