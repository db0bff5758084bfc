"""Two agents seated in a batch of matches, in the simulator or on a live server."""

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.games.interface import GameSpec, Observation
from sparring.model.choices import Choices


class Lineup:
    def __init__(
        self, spec: GameSpec, team1: Agent, team2: Agent, is_team1_MS: Tensor, seed: int
    ) -> None:
        self.spec, self.shape = spec, is_team1_MS.shape
        self.drivers_MS = torch.where(is_team1_MS, team1.driver, team2.driver).int()
        self._generator = torch.Generator(is_team1_MS.device).manual_seed(seed)
        self._neural = [
            (agent.policy, seats_MS, agent.policy.initial_memory(*self.shape))
            for agent, seats_MS in ((team1, is_team1_MS), (team2, ~is_team1_MS))
            if agent.policy is not None
        ]

    @property
    def needs_observations(self) -> bool:
        return bool(self._neural)

    @torch.no_grad()
    def act(self, observation_M: Observation, first_M: Tensor) -> Tensor:
        """Actions MSH, sampled as in training. `first_M` wipes the memory of a new match."""
        actions_MSH = self.drivers_MS.new_zeros(*self.shape, len(self.spec.heads))
        for policy, seats_MS, memory in self._neural:
            latents_MSD = policy.step(observation_M, first_M, memory)
            logits_MSL, _ = policy.heads(latents_MSD, observation_M.private)
            chosen_NH = Choices(logits_MSL.flatten(0, 1), self.spec.heads).sample(self._generator)
            actions_MSH = chosen_NH.view_as(actions_MSH).where(seats_MS[..., None], actions_MSH)
        return actions_MSH
