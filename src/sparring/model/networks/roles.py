"""The policy of a game whose seats have several roles: a network for each, in one file.

All run on every seat, and a seat's role picks the value and the heads that count. A seat's role
is then data, which may differ from one copy to the next, and from row to row of a data set.

Shapes: M matches, T decisions, S seats, B observers, H action heads, L logits.
"""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from sparring.core.names import JOINED, LEGAL, MASKS, ROLE
from sparring.core.spaces import EnvSpec, Observation
from sparring.model.layers.normaliser import Moments, RewardScale
from sparring.model.networks.policy import Actor, Evaluation, Policy, RecurrentState


class Roles(Policy):
    def __init__(self, spec: EnvSpec, members: Sequence[Policy]) -> None:
        Actor.__init__(self, spec)
        self.members, self.networks = list(members), nn.ModuleList(members)
        self.config, self.kind = members[0].config, members[0].kind
        self.state_shapes = [shape for each in members for shape in each.state_shapes]
        self.shared_game = self.dynamics = self.normaliser = None
        self.reward_scale = RewardScale()
        self._states = _spans([len(each.state_shapes) for each in members])
        self._heads = _spans([len(each.spec.heads) for each in members])
        self._logits = _spans([each.spec.logits for each in members])

    def forward(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        (_, _, latents_BTD), state = self.outputs(observation_BT, first_BT, state)
        return latents_BTD, state

    def step(
        self,
        observation_M: Observation,
        first_M: Tensor,
        state: RecurrentState,
        latents: bool = False,
    ) -> Evaluation:
        found = [
            member.step(seen, first_M, state[span], latents)
            for member, seen, span in self._each(observation_M)
        ]
        return _merged(found, observation_M[ROLE])

    def evaluate_actions(
        self,
        observation_MT: Observation,
        first_MT: Tensor,
        state: RecurrentState,
        actions_MTSH: Tensor | None = None,
        *,
        latents: bool = False,
        remember: bool = False,
    ) -> Evaluation:
        found = []
        for (member, seen, span), heads in zip(
            self._each(observation_MT), self._heads, strict=True
        ):
            own_MTSH = None if actions_MTSH is None else actions_MTSH[..., heads]
            given = seen, first_MT, state[span], own_MTSH
            found.append(member.evaluate_actions(*given, latents=latents, remember=remember))
        return _merged(found, observation_MT[ROLE])

    def outputs(
        self, observation_BT: Observation, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Sequence[Tensor], RecurrentState]:
        found, after = zip(
            *(
                member.outputs(_parts_of(member, observation_BT), first_BT, state[span])
                for member, span in zip(self.members, self._states, strict=True)
            ),
            strict=True,
        )
        logits, values, latents = zip(*found, strict=True)
        picked = (_picked(each, observation_BT[ROLE]) for each in (values, latents))
        return (torch.cat(logits, dim=-1), *picked), tuple(itertools.chain(*after))

    def final_logits(self, logits_L: Tensor, observation: Observation) -> Tensor:
        finals = []
        for member, span in zip(self.members, self._logits, strict=True):
            own = -1, span.start, span.stop - span.start
            legal = {LEGAL: observation[LEGAL].narrow(*own)} if self.spec.legal_masks else {}
            finals.append(member.final_logits(logits_L.narrow(*own), Observation(legal)))
        return torch.cat(finals, dim=-1)

    def statistics(self, observation: Observation) -> list[tuple[Moments, Tensor]]:
        return [
            pair for member, seen, _ in self._each(observation) for pair in member.statistics(seen)
        ]

    def warm_up(self) -> None:
        for member in self.members:
            member.warm_up()

    def bound_deviations(self) -> None:
        for member in self.members:
            member.bound_deviations()

    def critic_parameters(self) -> list[Tensor]:
        return [each for member in self.members for each in member.critic_parameters()]

    def hidden_matrices(self) -> list[Tensor]:
        return [each for member in self.members for each in member.hidden_matrices()]

    def _each(self, observation: Observation) -> Iterator[tuple[Policy, Observation, slice]]:
        """Each network, what it sees, and its part of the state."""
        spans = self._heads, self._logits, self._states
        for member, heads, logits, state in zip(self.members, *spans, strict=True):
            seen = _parts_of(member, observation)
            for name, span in ((MASKS, heads), (LEGAL, logits), (JOINED, slice(None))):
                if name in observation:
                    seen[name] = observation[name][..., span]
            yield member, seen, state


def _spans(sizes: Sequence[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))


def _parts_of(member: Policy, observation: Observation) -> Observation:
    return Observation((name, observation[name]) for name in member.spec.parts)


def _picked(each_F: Sequence[Tensor], roles_R: Tensor) -> Tensor:
    first, *others = (own_F * roles_R.narrow(-1, at, 1) for at, own_F in enumerate(each_F))
    return sum(others, start=first)


def _merged(found: Sequence[Evaluation], roles_R: Tensor) -> Evaluation:
    def picked(each: Sequence[Tensor]) -> Tensor:
        return (torch.stack(list(each), dim=-1) * roles_R).sum(dim=-1)

    latents = [each.latents for each in found if each.latents is not None]
    return Evaluation(
        torch.cat([each.logits for each in found], dim=-1),
        picked([each.values for each in found]),
        _picked(latents, roles_R) if latents else None,
        tuple(part for each in found for part in each.state),
        {name: picked([each.losses[name] for each in found]) for name in found[0].losses},
    )
