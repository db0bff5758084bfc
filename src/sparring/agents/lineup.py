"""Agents seated in a batch of matches, in the simulator or on a live server.

Shapes: M matches, R of them that a policy plays in, S seats, H action heads.
"""

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.core.spaces import EnvSpec, Observation
from sparring.model.networks.policy import Actor, state_of


class Seated:
    """A policy that does not learn, in some seats of some matches, with its recurrent state."""

    def __init__(self, policy: Actor, seats_MS: Tensor) -> None:
        self._policy, self._rows_R = policy, seats_MS.any(dim=1).nonzero()[:, 0]
        self._seats_RS = seats_MS[self._rows_R]
        self.state = policy.initial_state(*self._seats_RS.shape)

    def keep(self, matches_M: Tensor) -> None:
        """Leave the matches that are not marked, for good."""
        kept = matches_M[self._rows_R].nonzero()[:, 0]
        self._rows_R, self._seats_RS = self._rows_R[kept], self._seats_RS[kept]
        self.state = state_of(self.state, kept)

    @torch.no_grad()
    def act(
        self, seen_M: Observation, first_M: Tensor, rng: torch.Generator, actions_MSH: Tensor
    ) -> None:
        """Write its choices into its own seats of `actions_MSH`."""
        policy, rows_R = self._policy, self._rows_R
        if not len(rows_R):
            return
        everywhere = len(rows_R) == len(first_M)
        seen_R = seen_M if everywhere else seen_M.map(lambda part: part.index_select(0, rows_R))
        chosen_RSH = policy.choose(seen_R, first_M[rows_R], self.state, rng)
        chosen_RSH = chosen_RSH.to(actions_MSH.dtype)
        actions_MSH[rows_R] = chosen_RSH.where(self._seats_RS[..., None], actions_MSH[rows_R])


class Lineup:
    """Two agents."""

    def __init__(
        self, spec: EnvSpec, team1: Agent, team2: Agent, is_team1_MS: Tensor, seed: int
    ) -> None:
        self.spec, self.shape = spec, is_team1_MS.shape
        self.drivers_MS = torch.where(is_team1_MS, team1.driver, team2.driver).int()
        self._generator = torch.Generator(is_team1_MS.device).manual_seed(seed)
        self._neural = [
            Seated(agent.policy, seats_MS)
            for agent, seats_MS in ((team1, is_team1_MS), (team2, ~is_team1_MS))
            if agent.policy is not None
        ]

    @property
    def needs_observations(self) -> bool:
        return bool(self._neural)

    def keep(self, matches_M: Tensor) -> None:
        """Spend no more thought on the matches that are not marked."""
        for seated in self._neural:
            seated.keep(matches_M)

    def act(self, observation_M: Observation, first_M: Tensor) -> Tensor:
        """Actions MSH. `first_M` wipes the memory of a new match."""
        actions_MSH = self.drivers_MS.new_zeros(
            *self.shape, len(self.spec.heads), dtype=self.spec.action_dtype
        )
        for seated in self._neural:
            seated.act(observation_M, first_M, self._generator, actions_MSH)
        return actions_MSH
