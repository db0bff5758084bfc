"""One worker's share of PPO's matches: who plays in them, and what each segment teaches.

Shapes: M matches, T decisions, S seats, H action heads.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Seated
from sparring.core.progress import State
from sparring.evaluation.matches import team1_seats
from sparring.games.interface import (
    EXTERNAL,
    RUNNING,
    EnvironmentConfig,
    Game,
    Maps,
    SimulatorConfig,
)
from sparring.model.networks.dynamics import masked_mean
from sparring.model.networks.policy import Policy
from sparring.training.optimizer import Means
from sparring.training.ppo.config import SELF, PpoConfig
from sparring.training.ppo.loss import Lesson
from sparring.training.ppo.rewards import Rewards
from sparring.training.ppo.rollout import Roller, advantages

ITSELF = Agent(SELF, EXTERNAL)  # the policy that learns plays every seat


class Opponent(NamedTuple):
    agent: Agent
    share: float  # of the matches, relative to the others'


class Learner:
    def __init__(
        self,
        policy: Policy,
        game: Game,
        environment: EnvironmentConfig,
        maps: Maps,
        batch: SimulatorConfig,
        config: PpoConfig,
        opponents: Sequence[Opponent],
    ) -> None:
        self.config, self.spec, seats = config, game.spec, environment.max_ships
        numbers_M = torch.arange(batch.matches, device=policy.device) + batch.first_match
        dealt_M = deal([opponent.share for opponent in opponents], numbers_M)
        self._ours_MS = team1_seats(game, seats, numbers_M)
        simulator = game.simulator(environment, maps, batch)
        self._against: dict[str, Tensor] = {}  # each opponent's matches
        learns_MS, rivals = torch.ones_like(self._ours_MS), []
        for index, (agent, _) in enumerate(opponents):
            if agent is not ITSELF:
                self._against[agent.name] = dealt_M == index
                theirs_MS = ~self._ours_MS & self._against[agent.name][:, None]
                simulator.drivers.masked_fill_(theirs_MS, agent.driver)
                learns_MS &= ~theirs_MS
                rivals += [Seated(agent.policy, theirs_MS)] if agent.policy else []
        seed = batch.seed ^ batch.first_match << 12
        self.actor = Roller(policy, simulator, config.segment, seed, learns_MS, rivals)
        self._rewards = Rewards(config.rewards, game.spec, game.teams(seats), policy.device)
        self._anchor_memory = policy.initial_state(*self._ours_MS.shape)

    @torch.no_grad()
    def play(self, anchor: Policy | None, shaping: float, means: Means) -> Lesson:
        rollout, config = self.actor.rollout, self.config
        next_values_MTS = self.actor.play()
        parts_MTSP = self._rewards.parts(rollout.rewards, rollout.terms, shaping)
        self._score(means)
        self._describe(parts_MTSP, means)
        rollout.rewards.copy_(self._rewards.total(parts_MTSP))
        advantages_MTS = advantages(rollout, next_values_MTS, config.gamma, config.gae_lambda)
        returns_MTS = advantages_MTS + rollout.values
        acted_MTS = rollout.counted.any(dim=-1)
        advantages_MTS -= masked_mean(advantages_MTS, acted_MTS)
        advantages_MTS /= masked_mean(advantages_MTS.square(), acted_MTS).sqrt() + 1e-6
        anchor_logits = None
        if anchor is not None:
            seen = rollout.observation
            latents, after = anchor(seen, rollout.first, self._anchor_memory, True)
            for kept, part in zip(self._anchor_memory, after, strict=True):
                kept.copy_(part)
            anchor_logits, _ = anchor.heads(latents, seen.private)
        return Lesson(rollout, advantages_MTS, returns_MTS, anchor_logits)

    def minibatches(self) -> tuple[Tensor, ...]:
        generator = self.actor.generator
        order_M = torch.randperm(len(self._ours_MS), generator=generator, device=generator.device)
        return order_M.tensor_split(self.config.minibatches)

    def state(self) -> State:
        """Between two segments."""
        return {"tensors": self._tensors(), "generator": self.actor.generator.get_state()}

    def load(self, state: State) -> None:
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.actor.generator.set_state(state["generator"])

    def _tensors(self) -> list[Tensor]:
        return [*self.actor.tensors(), *self._anchor_memory]

    def _score(self, means: Means) -> None:
        """The game's reward a minute against each opponent, and wins in the matches that ended."""
        rollout, ours_MS = self.actor.rollout, self._ours_MS
        rate_M = (rollout.rewards.mean(dim=1) * ours_MS).sum(dim=1) / ours_MS.sum(dim=1)
        rate_M *= 60 / self.spec.decision_seconds
        won_MT = ((rollout.results > 0) & ours_MS[:, None]).any(dim=2)
        for name, against_M in self._against.items():
            ended_MT = (rollout.ended != RUNNING) & against_M[:, None]
            means.add_masked(f"reward_vs_{name}", rate_M, against_M)
            means.add_masked(f"win_rate_vs_{name}", won_MT, ended_MT)

    def _describe(self, parts_MTSP: Tensor, means: Means) -> None:
        """What a seat that learns does in a minute, and what it earns by each."""
        rollout, seats = self.actor.rollout, self.actor.rollout.learns.sum()

        def a_minute(values_MTSF: Tensor) -> Tensor:
            totals_F = (values_MTSF.mean(dim=1) * rollout.learns[..., None]).sum(dim=(0, 1))
            return totals_F / seats * (60 / self.spec.decision_seconds)

        terms = dict(zip(self.spec.reward_terms, a_minute(rollout.terms), strict=True))
        parts = dict(zip(self._rewards.names, a_minute(parts_MTSP), strict=True))
        means.add({f"term_{name}": rate for name, rate in terms.items()}, seats)
        means.add({f"reward_{name}": parts[name] for name in self._rewards.weighted}, seats)
        hits = terms.get("hit", terms.get("kill"))
        if hits is not None and "shot" in terms:
            means.add({"accuracy": hits / terms["shot"].clamp(min=1e-9)}, terms["shot"] * seats)


def deal(shares: Sequence[float], numbers_M: Tensor) -> Tensor:
    """Each match's opponent, as an index. Steps of the golden ratio mix them evenly."""
    bounds = numbers_M.new_tensor(shares, dtype=torch.float64).cumsum(0)
    points_M = (numbers_M.double() * (5**0.5 - 1) / 2) % 1 * bounds[-1]
    return torch.bucketize(points_M, bounds, right=True)
