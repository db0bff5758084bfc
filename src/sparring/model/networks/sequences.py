"""A policy's batch as its fused routine takes it, for loops that run that routine themselves.

A sequence is a match in a shared pass, and otherwise one seat of a match.

Shapes: M matches, T decisions, S seats, B sequences.
"""

import torch
from torch import Tensor

from sparring.core.spaces import Observation
from sparring.model.fused.routine import Routine
from sparring.model.networks.policy import Policy

# A network that replaces one of these does more than its routine and Sparring's own heads show.
_AS_GIVEN = "assess", "step", "evaluate_actions", "final_logits", "losses"


class Sequences:
    def __init__(self, policy: Policy, routine: Routine, pattern: list[Tensor], seats: int) -> None:
        self.policy, self.routine, self.pattern = policy, routine, pattern
        self.each = 1 if policy.shared_game else seats  # sequences of one match
        self._latents = len(routine.output_shapes) > 2

    @staticmethod
    def of(
        policy: Policy, observation: Observation, first: Tensor, latents: bool = False
    ) -> "Sequences | None":
        """For batches like this one. None unless the routine holds all that the policy learns."""
        plain = all(getattr(type(policy), name) is getattr(Policy, name) for name in _AS_GIVEN)
        if not (plain and policy.is_fused(latents)):
            return None
        one, seats = observation.map(lambda part: part[:1]), observation.batch_shape[-1]
        function, parts, first, rows = policy.fused_call(one, first[:1], latents)
        inputs, state = function.inputs(parts, first), policy.initial_state(1, seats)
        routine = function.routine(inputs, policy.fused_state(state), rows)
        parameters = routine.packing.parameters()
        if any(routine.learns) or len(set(parameters)) < len(parameters):
            return None
        return Sequences(policy, routine, inputs, seats)

    def inputs(self, observation: Observation, first: Tensor) -> list[Tensor]:
        function, parts, first, _ = self.policy.fused_call(observation, first, self._latents)
        return function.inputs(parts, first)

    def arranged(self, tensor_MTS: Tensor) -> Tensor:
        """Contiguous, by sequence, with rows in the order of the routine's outputs."""
        shared = self.policy.shared_game
        return (tensor_MTS if shared else tensor_MTS.movedim(2, 0).flatten(0, 1)).contiguous()

    def places(self, matches: int, decisions: int, seats: int) -> Tensor:
        """MTS: each one's row among the routine's outputs."""
        numbers_MTS = torch.arange(matches * decisions * seats).view(matches, decisions, seats)
        return self.arranged(numbers_MTS).flatten().argsort().view_as(numbers_MTS)
