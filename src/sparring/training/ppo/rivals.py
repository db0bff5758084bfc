"""The networks that a policy meets in PPO's matches.

Shapes: M matches, R of them that a rival plays in, S seats, H action heads.
"""

import torch
from torch import Tensor

from sparring.agents.lineup import Seated
from sparring.core.names import MASKS
from sparring.core.spaces import Observation
from sparring.model.fused.transfers import Transfer
from sparring.model.networks.policy import Actor, Policy
from sparring.model.networks.sequences import Sequences
from sparring.training.compiled.acting import Acting


class Rival:
    """Reads `seen_M` and `first_M`, which must stay where they are.

    A league has many, each in a few matches. So one that can acts as the learner does, with
    weights that are packed once a segment.
    """

    def __init__(
        self,
        actor: Actor,
        seats_MS: Tensor,
        seen_M: Observation,
        first_M: Tensor,
        rng: torch.Generator,
    ) -> None:
        self._seated, self._given = Seated(actor, seats_MS), (seen_M, first_M, rng)
        self.state, self._rng = self._seated.state, rng
        self._acting: Acting | None = None
        rows_R = seats_MS.any(dim=1).nonzero()[:, 0]
        if not (isinstance(actor, Policy) and actor.sample and len(rows_R)):
            return
        seen_R, first_R = seen_M.map(lambda part: part[rows_R].contiguous()), first_M[rows_R]
        if sequences := Sequences.of(actor, seen_R, first_R):
            chosen_RSH = torch.zeros_like(seen_R[MASKS], dtype=actor.spec.action_dtype)
            decision = chosen_RSH, torch.zeros(chosen_RSH.shape), torch.zeros(seen_R.batch_shape)
            self._acting = Acting(sequences, seen_R, first_R, self.state, decision)
            pairs = zip((*seen_R.values(), first_R), (*seen_M.values(), first_M), strict=True)
            self._gather, self._chosen_RSH = Transfer(pairs), chosen_RSH.numpy()
            self._rows_R = rows_R.contiguous().numpy()
            self._seats_MS, self._seats_RS = seats_MS.numpy(), seats_MS[rows_R].numpy()

    def begin(self) -> None:
        """Before each segment."""
        if self._acting:
            self._acting.begin(1, self._rng)

    def act(self, actions_MSH: Tensor) -> None:
        """Write its choices into its own seats."""
        if self._acting:
            self._gather(self._rows_R)
            self._acting()
            actions_MSH.numpy()[self._seats_MS] = self._chosen_RSH[self._seats_RS]
        else:
            self._seated.act(*self._given, actions_MSH)
