"""Recurrent PPO, against scripted players, frozen policies and itself. The MLP runs the same loop.

Shapes: M matches of one learner, B matches of a minibatch, T decisions, S seats.
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat

import torch
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.core.progress import Progress, Stage, State
from sparring.games.interface import EnvironmentConfig, Game, Maps, SimulatorConfig
from sparring.model.networks.policy import Policy
from sparring.training.cuda_graph import Graphed
from sparring.training.optimizer import Gradients, Means, Optimizer
from sparring.training.ppo.config import SELF, PpoConfig
from sparring.training.ppo.learner import ITSELF, Learner, Opponent
from sparring.training.ppo.loss import Lesson, loss_terms
from sparring.training.ppo.rollout import Rollout
from sparring.training.ranks import ALONE, Ranks
from sparring.training.workers import WorkerPool

MAX_GRADIENT_NORM = 0.5


@dataclass(frozen=True)
class Round:
    """A stretch of training, in new matches against one mix of opponents."""

    environments: Sequence[EnvironmentConfig]  # they share the matches evenly
    opponents: Sequence[Opponent]
    number: int = 0
    of: int = 1  # rounds, which share the steps and the schedules evenly


class Trainer:
    """Trains `policy` in place. Of `batch`, the seed and the back end are used."""

    def __init__(
        self,
        policy: Policy,
        game: Game,
        maps: Maps,
        batch: SimulatorConfig,
        config: PpoConfig,
        pretrained: bool,
        ranks: Ranks = ALONE,
    ) -> None:
        self.policy, self._game, self._maps, self._ranks = policy, game, maps, ranks
        self._batch, self._config, self._pretrained = batch, config, pretrained
        self._anchor = copy.deepcopy(policy) if pretrained and config.anchor_weight else None
        self._optimizer = Optimizer(policy, MAX_GRADIENT_NORM, config.optimizer, ranks)
        self._transitions = game.transitions(maps, policy.device) if config.state_weight else None

    def train(self, round_: Round, resumed: State | None = None) -> Stage[None]:
        """Progress counts this round's steps. Its state holds the trainer's."""
        config, policy, ranks, means = self._config, self.policy, self._ranks, Means()
        most_workers = config.matches // (config.minibatches * len(round_.environments))
        policy.warm_up()
        with WorkerPool(policy.device, most_workers, ranks) as pool:
            learners = self._learners(round_, pool.size)
            graphs = [
                Graphed(functools.partial(self._differentiate, each.actor.rollout), policy.device)
                for each in learners
            ]
            learning = sum(int(each.actor.rollout.learns.sum()) for each in learners)
            per_rollout = config.segment * ranks.total(learning)
            total, done = -(-config.steps // (round_.of * per_rollout)) * per_rollout, 0
            if resumed is not None:
                self.load(resumed)
                done = resumed["done"]
                for learner, saved in zip(learners, resumed["learners"], strict=True):
                    learner.load(saved)

            def state() -> State:
                everyone = ranks.interleaved([each.state() for each in learners])
                return self.state() | {"done": done, "learners": everyone}

            while done < total:
                share = (round_.number + done / total) / round_.of
                fade = max(0.0, 1 - share / config.anchor_share) if config.anchor_share else 0.0
                anchor, shaping = self._anchor if fade else None, config.rewards.shaping(share)
                lessons = pool.map(Learner.play, learners, *map(repeat, (anchor, shaping, means)))

                # A critic that valued the expert's play would first push the policy the wrong way.
                critic_only = self._pretrained and share < config.value_warmup
                policy.requires_grad_(not critic_only)
                policy.critic.requires_grad_(True)
                learning_rate = config.learning_rate * (1 - 0.9 * share)
                anchor_weight = torch.full((), config.anchor_weight * fade, device=policy.device)
                gradients = functools.partial(_gradients, means, anchor_weight, critic_only)
                for _ in range(config.epochs):
                    for rows in zip(*(each.minibatches() for each in learners), strict=True):
                        shares = pool.map(gradients, graphs, lessons, rows)
                        self._optimizer.step(shares, learning_rate, pool.map)
                policy.requires_grad_(True)

                done += per_rollout
                lost = sum(each.actor.simulator.lost_projectiles() for each in learners)
                more = {
                    "learning_rate": learning_rate,
                    "shaping": shaping,
                    "lost_projectiles": ranks.total(lost),
                }
                yield Progress(done, total, means.take(ranks) | more, state=state)

    def restart_from(self, policy: Policy) -> None:
        """Take these weights, and forget the momentum that led away from them."""
        self.policy.load_state_dict(policy.state_dict())
        kind = self._config.optimizer
        self._optimizer = Optimizer(self.policy, MAX_GRADIENT_NORM, kind, self._ranks)

    def state(self) -> State:
        return {
            "policy": self.policy.state_dict(),
            "anchor": self._anchor and self._anchor.state_dict(),
            "optimizer": self._optimizer.state(),
        }

    def load(self, state: State) -> None:
        self.policy.load_state_dict(state["policy"])
        if self._anchor is not None:
            self._anchor.load_state_dict(state["anchor"])
        self._optimizer.load(state["optimizer"])

    def _learners(self, round_: Round, workers: int) -> list[Learner]:
        """One for each of this rank's workers in each environment."""
        config, ranks = self._config, self._ranks
        environments = [each for each in round_.environments for _ in range(workers * ranks.size)]
        count, first = len(environments), round_.number * config.matches
        bounds = pairwise(first + config.matches * part // count for part in range(count + 1))
        parts = (
            replace(self._batch, matches=b - a, first_match=a, stagger=True) for a, b in bounds
        )
        return [
            Learner(
                self.policy, self._game, environment, self._maps, part, config, round_.opponents
            )
            for environment, part in ranks.own(list(zip(environments, parts, strict=True)))
        ]

    def _differentiate(
        self,
        rollout: Rollout,
        rows_B: Tensor,
        advantages_MTS: Tensor,
        returns_MTS: Tensor,
        anchor_logits: Tensor | None,
        anchor_weight: Tensor,
        _critic_only: bool,  # selects a graph
    ) -> tuple[dict[str, Tensor], Gradients]:
        config, lesson = self._config, Lesson(rollout, advantages_MTS, returns_MTS, anchor_logits)
        terms = loss_terms(self.policy, self._transitions, lesson, rows_B, config.clip)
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
        return detached, self._optimizer.gradients(terms["loss"])


def _gradients(
    means: Means,
    anchor_weight: Tensor,
    critic_only: bool,
    graph: Graphed[tuple[dict[str, Tensor], Gradients]],
    lesson: Lesson,
    rows_B: Tensor,
) -> Gradients:
    aims = lesson.advantages, lesson.returns, lesson.anchor_logits
    terms, found = graph(rows_B, *aims, anchor_weight, critic_only)
    means.add({name: term.clone() for name, term in terms.items()})
    return found


def fine_tune(
    policy: Policy,
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    batch: SimulatorConfig,
    config: PpoConfig,
    pretrained: bool,
    resumed: State | None = None,
    frozen: Mapping[str, Agent] | None = None,
) -> Stage[None]:
    """One round, against `config.opponents`. `frozen` has those of them that are not scripted."""
    trainer = Trainer(policy, game, maps, batch, config, pretrained)
    return trainer.train(plain_round(game, environment, config, frozen or {}), resumed)


def plain_round(
    game: Game, environment: EnvironmentConfig, config: PpoConfig, frozen: Mapping[str, Agent]
) -> Round:
    known = {name: Agent(name, driver) for driver, name in enumerate(game.spec.scripted)}
    known |= {SELF: ITSELF, **frozen}
    opponents = [Opponent(known[name], share) for name, share in config.opponents.items()]
    return Round([environment], opponents)
