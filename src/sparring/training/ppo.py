"""Recurrent PPO, against scripted players and itself. The MLP runs through the same loop.

Shapes: M matches of one worker, B matches of a minibatch, T decisions, S seats.
"""

import copy
import functools
from dataclasses import dataclass, replace
from itertools import pairwise, repeat

import torch
from torch import Tensor

from sparring.errors import SparringError, check_choice, check_range
from sparring.evaluation.matches import team1_seats
from sparring.games.interface import (
    EXTERNAL,
    RUNNING,
    Batch,
    EnvironmentConfig,
    Game,
    GameSpec,
    Maps,
)
from sparring.model.dynamics import masked_mean
from sparring.model.policy import Policy
from sparring.progress import Progress, Stage
from sparring.training.crew import Crew
from sparring.training.graph import Graphed
from sparring.training.objective import Lesson, loss_terms
from sparring.training.optimizer import OPTIMIZERS, Gradients, Means, Optimizer
from sparring.training.rollout import Actor, Rollout, advantages

SELF = "self"


@dataclass
class PpoConfig:
    steps: int  # decisions of seats that learn
    matches: int
    segment: int  # decisions of each match between updates
    minibatches: int
    epochs: int
    optimizer: str
    learning_rate: float  # falls in a line, to a tenth
    gamma: float
    gae_lambda: float
    clip: float
    value_weight: float
    entropy_weight: float
    state_weight: float  # of next-state prediction, for the world model
    value_warmup: float  # the share of the steps in which only a pretrained critic learns
    anchor_weight: float  # of the KL divergence from the pretrained policy, at the start
    anchor_share: float  # the share of the steps over which that fades
    opponents: dict[str, float]  # relative shares of the matches

    def check(self, spec: GameSpec) -> None:
        limits = {
            "steps": (1, 10**12),
            "matches": (1, 1 << 18),
            "segment": (2, 1024),
            "minibatches": (1, self.matches),
            "epochs": (1, 100),
            "learning_rate": (1e-9, 1e9),
        }
        for name, value in vars(self).items():
            if name not in ("opponents", "optimizer"):
                other = (0, 1000) if name.endswith("_weight") else (0, 1)
                check_range(f"train.rl.{name}", value, *limits.get(name, other))
        check_choice("train.rl.optimizer", self.optimizer, OPTIMIZERS)
        for name, share in self.opponents.items():
            check_choice("train.rl.opponents", name, (SELF, *spec.scripted))
            check_range(f"train.rl.opponents.{name}", share, 0, 1000)
        if not any(self.opponents.values()):
            raise SparringError("train.rl.opponents needs an opponent with a share above 0")


def fine_tune(
    policy: Policy,
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    batch: Batch,
    config: PpoConfig,
    pretrained: bool,
) -> Stage[None]:
    """Train `policy` in place. Of `batch`, the seed and the back end are used."""
    anchor = copy.deepcopy(policy) if pretrained and config.anchor_weight else None
    optimizer, means = Optimizer(policy, 0.5, config.optimizer), Means()
    transitions = game.transitions(maps, policy.device) if config.state_weight else None

    def differentiate(
        rollout: Rollout,
        rows_B: Tensor,
        advantages_MTS: Tensor,
        returns_MTS: Tensor,
        anchor_logits: Tensor | None,
        anchor_weight: Tensor,
        _critic_only: bool,  # selects a graph
    ) -> tuple[dict[str, Tensor], Gradients]:
        lesson = Lesson(rollout, advantages_MTS, returns_MTS, anchor_logits)
        terms = loss_terms(policy, transitions, lesson, rows_B, config.clip)
        weights: dict[str, Tensor | float] = {
            "value_loss": config.value_weight,
            "entropy": -config.entropy_weight,
            "anchor_kl": anchor_weight,
            "state_loss": config.state_weight,
        }
        terms["loss"] = sum(
            (weights[name] * terms[name] for name in weights if name in terms),
            start=terms["policy_loss"],
        )
        detached = {name: term.detach() for name, term in terms.items()}
        return detached, optimizer.gradients(terms["loss"])

    def gradients(
        graph: Graphed[tuple[dict[str, Tensor], Gradients]],
        lesson: Lesson,
        rows_B: Tensor,
        phase: tuple[Tensor, bool],
    ) -> Gradients:
        aims = lesson.advantages, lesson.returns, lesson.anchor_logits
        terms, found = graph(rows_B, *aims, *phase)
        means.add({name: term.clone() for name, term in terms.items()})
        return found

    with Crew(policy.device, config.matches // config.minibatches) as crew:
        bounds = pairwise(config.matches * part // crew.size for part in range(crew.size + 1))
        parts = (replace(batch, matches=b - a, first_match=a, stagger=True) for a, b in bounds)
        learners = [Learner(policy, game, environment, maps, part, config) for part in parts]
        graphs = [
            Graphed(functools.partial(differentiate, each.actor.rollout), policy.device)
            for each in learners
        ]
        per_rollout = config.segment * sum(
            int(each.actor.rollout.learns.sum()) for each in learners
        )
        total = -(-config.steps // per_rollout) * per_rollout

        for done in range(0, total, per_rollout):
            share = done / total
            fade = max(0.0, 1 - share / config.anchor_share) if config.anchor_share else 0.0
            lessons = crew.map(
                Learner.play, learners, repeat(anchor if fade else None), repeat(means)
            )

            # A critic that valued the expert's play would first push the policy the wrong way.
            critic_only = pretrained and share < config.value_warmup
            policy.requires_grad_(not critic_only)
            policy.critic.requires_grad_(True)
            learning_rate = config.learning_rate * (1 - 0.9 * share)
            phase = torch.full((), config.anchor_weight * fade, device=policy.device), critic_only
            for _ in range(config.epochs):
                for rows in zip(*(each.minibatches() for each in learners), strict=True):
                    optimizer.descend(
                        crew.map(gradients, graphs, lessons, rows, repeat(phase)), learning_rate
                    )

            lost = sum(each.actor.simulator.lost_projectiles() for each in learners)
            extra = {"learning_rate": learning_rate, "lost_projectiles": lost}
            yield Progress(done + per_rollout, total, means.take() | extra)
    policy.requires_grad_(True)


class Learner:
    """One worker's share of the matches."""

    def __init__(
        self,
        policy: Policy,
        game: Game,
        environment: EnvironmentConfig,
        maps: Maps,
        batch: Batch,
        config: PpoConfig,
    ) -> None:
        self.config, self.spec = config, game.spec
        numbers_M = torch.arange(batch.matches, device=policy.device) + batch.first_match
        self._opponents_M = deal_opponents(game.spec, config.opponents, numbers_M)
        self._ours_MS = team1_seats(game, environment.max_ships, numbers_M)
        simulator = game.simulator(environment, maps, batch)
        simulator.drivers.copy_(torch.where(self._ours_MS, EXTERNAL, self._opponents_M[:, None]))
        self.actor = Actor(policy, simulator, config.segment, batch.seed ^ batch.first_match << 12)
        self._anchor_memory = policy.initial_memory(*self._ours_MS.shape)
        self._advantages = Graphed(functools.partial(advantages, self.actor.rollout), policy.device)

    @torch.no_grad()
    def play(self, anchor: Policy | None, means: Means) -> Lesson:
        rollout, config = self.actor.rollout, self.config
        advantages_MTS = self._advantages(self.actor.play(), config.gamma, config.gae_lambda)
        returns_MTS = advantages_MTS + rollout.values
        acted_MTS = rollout.counted.any(dim=-1)
        advantages_MTS -= masked_mean(advantages_MTS, acted_MTS)
        advantages_MTS /= masked_mean(advantages_MTS.square(), acted_MTS).sqrt() + 1e-6
        anchor_logits = None
        if anchor is not None:
            seen = rollout.observation
            latents, self._anchor_memory = anchor(seen, rollout.first, self._anchor_memory, True)
            anchor_logits, _ = anchor.heads(latents, seen.private)
        self._score(means)
        return Lesson(rollout, advantages_MTS, returns_MTS, anchor_logits)

    def minibatches(self) -> tuple[Tensor, ...]:
        generator = self.actor.generator
        order_M = torch.randperm(len(self._ours_MS), generator=generator, device=generator.device)
        return order_M.tensor_split(self.config.minibatches)

    def _score(self, means: Means) -> None:
        """Reward a minute against each scripted opponent, and wins in the matches that ended."""
        rollout, ours_MS = self.actor.rollout, self._ours_MS
        rate_M = (
            (rollout.rewards.mean(dim=1) * ours_MS).sum(dim=1) * 60 / self.spec.decision_seconds
        )
        won_MT = ((rollout.results > 0) & ours_MS[:, None]).any(dim=2)
        for driver, name in enumerate(self.spec.scripted):
            against_M = self._opponents_M == driver
            ended_MT = (rollout.ended != RUNNING) & against_M[:, None]
            means.add({f"reward_vs_{name}": masked_mean(rate_M, against_M)}, against_M.sum())
            means.add({f"win_rate_vs_{name}": masked_mean(won_MT, ended_MT)}, ended_MT.sum())


def deal_opponents(spec: GameSpec, shares: dict[str, float], numbers_M: Tensor) -> Tensor:
    """Each match's opponent, as a driver. Steps of the golden ratio mix them evenly."""
    drivers = [EXTERNAL if name == SELF else spec.scripted.index(name) for name in shares]
    bounds = numbers_M.new_tensor(list(shares.values()), dtype=torch.float64).cumsum(0)
    points_M = (numbers_M.double() * (5**0.5 - 1) / 2) % 1 * bounds[-1]
    return numbers_M.new_tensor(drivers)[torch.bucketize(points_M, bounds, right=True)]
