"""Recurrent PPO, against scripted players, frozen policies and itself, for any network.

Shapes: B matches of a minibatch.
"""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise, repeat
from typing import Any

import torch
from torch import Tensor

from sparring.agents.agent import Agent, scripted_agents
from sparring.core.devices import torch_threads
from sparring.core.progress import Progress, Stage, State, finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig, lost_projectiles
from sparring.errors import SparringError
from sparring.evaluation.matches import play_sides
from sparring.evaluation.results import margin
from sparring.model.fused.entry import WIDEST
from sparring.model.networks.policy import Policy
from sparring.training.cuda_graph import Graphed
from sparring.training.optimizer import Gradients, Means, Optimizer
from sparring.training.ppo.compiled import CompiledLoss
from sparring.training.ppo.config import SELF, PpoConfig
from sparring.training.ppo.loss import loss_terms
from sparring.training.ppo.plateau import Patience, Plateau
from sparring.training.ppo.rollout import ITSELF, Opponent, RolloutWorker, Targets
from sparring.training.ranks import ALONE, Ranks
from sparring.training.statistics import has_observed, observe, observe_returns
from sparring.training.workers import WorkerPool

MAX_GRADIENT_NORM = 0.5
DUEL_MATCHES = 128
LEAST_BRAKE = 0.02

# Takes a minibatch's rows, the anchor's weight, whether only the critic learns, and the targets.
Update = Callable[..., tuple[Mapping[str, Tensor | float], Gradients]]


@dataclass(frozen=True)
class Round:
    """A stretch of training, in new matches against one mix of opponents."""

    envs: Sequence[EnvFactory]  # they share the matches evenly
    opponents: Sequence[Opponent]
    number: int = 0
    of: int = 1  # rounds, which share the steps and the schedules evenly

    @classmethod
    def plain(cls, envs: EnvFactory, config: PpoConfig, frozen: Mapping[str, Agent]) -> "Round":
        """Against `config.opponents`. `frozen` has those of them that are not scripted."""
        mix = {name: share for name, share in config.opponents.items() if share or envs.has_winner}
        if not envs.has_winner and (rivals := mix.keys() - {SELF}):
            raise SparringError(
                f"train.rl.opponents has {min(rivals)}, but nobody competes in game="
                f"{envs.spec.name}: set train.rl.opponents={{self:1}}"
            )
        known = scripted_agents(envs.spec) | {SELF: ITSELF, **frozen}
        return cls([envs], [Opponent(known[name], share) for name, share in mix.items()])


class Trainer:
    """Trains `policy` in place. Of `simulator`, the seed and the back end are used."""

    def __init__(
        self,
        policy: Policy,
        simulator: SimulatorConfig,
        config: PpoConfig,
        pretrained: bool,
        ranks: Ranks = ALONE,
        within: bool = False,
    ) -> None:
        """`within` rounds the steps down to whole rollouts, and not up."""
        self.policy, self._simulator, self._config = policy, simulator, config
        self._pretrained, self._ranks, self._within = pretrained, ranks, within
        self._reference = copy.deepcopy(policy) if pretrained and config.anchor_weight else None
        self._optimizer = Optimizer(policy, MAX_GRADIENT_NORM, config.optimizer, ranks)
        self._brake = 1.0  # the share of the learning rate that `target_kl` allows
        self.returns: list[float] = []  # of the last rollout's episodes, if there is a patience
        # What waits while the critic learns alone. What its network has frozen stays so.
        critic = set(policy.critic_parameters())
        self._waiting = [p for p in policy.parameters() if p.requires_grad and p not in critic]

    def train(
        self, round_: Round, resumed: State | None = None, rate: Callable[[], float] | None = None
    ) -> Stage[None]:
        """Progress counts this round's steps. Its state holds the trainer's.

        With `rate`, the caller sets the share of the learning rate, and 0 ends the round.
        """
        config, policy, ranks, means = self._config, self.policy, self._ranks, Means()
        source, plateau = round_.envs[0].source, None if rate else self._plateau(round_)
        most_workers = config.matches // (
            max(config.minibatches, source.copy_unit) * len(round_.envs)
        )
        policy.warm_up()
        with ExitStack() as closing:
            if policy.config.width <= WIDEST:  # a wider one's updates gain by threads
                closing.enter_context(torch_threads(round_.envs[0].threads))
            pool = WorkerPool(policy.device, most_workers if source.threaded else 1, ranks)
            closing.enter_context(pool)
            workers = []
            for envs, part in self._shares(round_, pool.size):
                workers.append(RolloutWorker(policy, envs, part, config, round_.opponents))
                closing.callback(workers[-1].env.close)
            updates = list(map(self._update, workers))
            learning = sum(int(worker.rollout.learns.sum()) for worker in workers)
            per_rollout = config.segment * ranks.total(learning)
            total, done = self._steps(round_, per_rollout), 0
            if resumed is not None:
                self.load(resumed)
                done = resumed["done"]
                for worker, saved in zip(workers, resumed["learners"], strict=True):
                    worker.load(saved)
                if plateau:
                    plateau.load(resumed["plateau"])

            def state() -> State:
                everyone = ranks.interleaved([worker.state() for worker in workers])
                own = {"plateau": plateau.state()} if plateau else {}
                return self.state() | {"done": done, "learners": everyone} | own

            rate = (lambda: plateau.rate) if plateau else rate
            while rate() if rate else done < total:
                share = min(1.0, (round_.number + done / total) / round_.of)
                fade = max(0.0, 1 - share / config.anchor_share) if config.anchor_share else 0.0
                shaping, blind = config.rewards.shaping(share), not has_observed(policy)
                targets = self._collect(
                    pool, workers, self._reference if fade else None, shaping, means
                )

                # A critic that valued the expert's play would first push the policy the wrong way.
                critic_only = self._pretrained and share < config.value_warmup
                _set_learning(self._waiting, not critic_only)
                schedule = rate() if rate else 1 - 0.9 * share
                learning_rate = config.learning_rate * min(schedule, self._brake)
                kl_weight = torch.full((), config.anchor_weight * fade, device=policy.device)
                gradients = partial(_gradients, means, kl_weight, critic_only)
                # A rollout from before there were any statistics only gives the first.
                for _ in range(0 if blind else config.epochs):
                    for rows in zip(*(worker.minibatches() for worker in workers), strict=True):
                        shares = pool.map(gradients, updates, targets, rows)
                        self._optimizer.step(shares, learning_rate, pool.map)
                _set_learning(self._waiting, True)
                if policy.reward_scale:  # only now, so that playing and learning agree
                    observe(policy, [worker.rollout.observation for worker in workers], ranks)

                done, note = done + per_rollout, None
                lost = ranks.total(sum(lost_projectiles(worker.env) for worker in workers))
                more = {
                    "learning_rate": learning_rate,
                    "shaping": shaping,
                    "lost_projectiles": lost,
                }
                end = total
                if config.patience:
                    ended = ranks.interleaved([worker.returns for worker in workers])
                    self.returns = ranks.share({"all": list(chain(*ended))})["all"]
                if plateau:
                    plateau.note(done, self.returns)
                    end = max(plateau.end, done + per_rollout) if plateau.rate else done
                    note = None if plateau.rate else plateau.conclusion()
                metrics = means.take(ranks) | more
                if config.target_kl and not (blind or critic_only):
                    self._brake = _braked(min(schedule, self._brake), metrics, config.target_kl)
                yield Progress(done, end, metrics, state=state, note=note)
        if plateau:
            policy.load_state_dict(plateau.best.state_dict())

    @property
    def config(self) -> PpoConfig:
        return self._config

    def spin_off(self, policy: Policy, config: PpoConfig, stream: int) -> "Trainer":
        """Another on the same ranks. Each `stream` has matches of its own, and 0 has this one's."""
        simulator = replace(self._simulator, seed=self._simulator.seed + (stream << 40))
        return type(self)(policy, simulator, config, self._pretrained, self._ranks, self._within)

    def restart_from(self, policy: Policy) -> None:
        """Take these weights, and forget the momentum that led away from them."""
        self.policy.load_state_dict(policy.state_dict())
        kind = self._config.optimizer
        self._optimizer = Optimizer(self.policy, MAX_GRADIENT_NORM, kind, self._ranks)

    def state(self) -> State:
        return {
            "policy": self.policy.state_dict(),
            "anchor": self._reference and self._reference.state_dict(),
            "optimizer": self._optimizer.state(),
            **({"brake": self._brake} if self._config.target_kl else {}),
        }

    def load(self, state: State) -> None:
        self.policy.load_state_dict(state["policy"])
        if self._reference is not None:
            self._reference.load_state_dict(state["anchor"])
        self._optimizer.load(state["optimizer"])
        self._brake = state["brake"] if self._config.target_kl else 1.0

    def _collect(
        self,
        pool: WorkerPool,
        workers: Sequence[RolloutWorker],
        reference: Policy | None,
        shaping: float,
        means: Means,
    ) -> list[Targets]:
        if not self.policy.reward_scale:
            return pool.map(
                RolloutWorker.collect, workers, *map(repeat, (reference, shaping, means))
            )
        pool.map(RolloutWorker.refill, workers, repeat(shaping), repeat(means))
        # Before the rewards are scaled, since the first that is not 0 would otherwise be immense.
        observe_returns(self.policy, [worker.discounted() for worker in workers], self._ranks)
        return [worker.targets(reference) for worker in workers]

    def _steps(self, round_: Round, per_rollout: int) -> int:
        """Of this round, in whole rollouts."""
        steps, each = self._config.steps, round_.of * per_rollout
        if not self._within:
            return -(-steps // each) * per_rollout
        if steps < each:
            raise SparringError(
                f"train.real_steps leaves PPO {steps:,} steps, and it needs {each:,} or more: "
                "raise it, or lower environment.copies or train.rl.segment"
            )
        return steps // each * per_rollout

    def _plateau(self, round_: Round) -> Plateau | None:
        if not self._config.patience:
            return None
        envs, patience = round_.envs[0], Patience(self._config.patience)
        # Against others alone, returns tell of progress, and cost no further matches.
        by_duel = envs.has_winner and any(agent is ITSELF for agent, _ in round_.opponents)

        def duel(policy: Policy, best: Policy) -> tuple[float, float]:
            found = 0.0, 0.0
            if self._ranks.rank == 0:
                teams = Agent("", EXTERNAL, policy), Agent("", EXTERNAL, best)
                seed = self._simulator.seed + (1 << 40)  # the same each time, and not training's
                batch = replace(self._simulator, matches=DUEL_MATCHES, seed=seed)
                found = margin(finish(play_sides(envs, teams, batch)))
            ahead, error = self._ranks.share({"found": found})["found"]
            return ahead, error

        return Plateau(self.policy, patience, duel if by_duel else None)

    def _shares(self, round_: Round, workers: int) -> Sequence[tuple[EnvFactory, SimulatorConfig]]:
        """One for each of this rank's workers in each of the round's settings."""
        matches, ranks = self._config.matches, self._ranks
        envs = [each for each in round_.envs for _ in range(workers * ranks.size)]
        first, unit = round_.number * matches, envs[0].source.copy_unit
        ends = (matches // unit * part // len(envs) * unit for part in range(len(envs) + 1))
        bounds = pairwise(first + end for end in ends)
        parts = (
            replace(self._simulator, matches=b - a, first_match=a, stagger=True) for a, b in bounds
        )
        return ranks.own(list(zip(envs, parts, strict=True)))

    def _update(self, worker: RolloutWorker) -> Update:
        policy, compiled = self.policy, CompiledLoss.of(worker, self._config)
        if compiled is None:
            return Graphed(partial(self._differentiate, worker), policy.device, policy.capturable)
        return lambda rows_B, kl_weight, _, *targets: (
            compiled(Targets(*targets), rows_B, float(kl_weight)),
            self._optimizer.ordered(compiled.grads),
        )

    def _differentiate(
        self,
        worker: RolloutWorker,
        rows_B: Tensor,
        kl_weight: Tensor,
        _critic_only: bool,  # selects a graph
        *targets: Any,
    ) -> tuple[dict[str, Tensor], Gradients]:
        batch = worker.transitions, worker.rollout, Targets(*targets), rows_B
        terms = loss_terms(self.policy, *batch, self._config, kl_weight)
        detached = {name: term.detach() for name, term in terms.items()}
        return detached, self._optimizer.gradients(terms["loss"])


def _braked(share: float, metrics: Mapping[str, float], target_kl: float) -> float:
    """KL goes with the square of the rate, so this goes half of the way to the target."""
    change = math.pow(target_kl / max(1e-9, metrics["approx_kl"]), 0.25)
    return max(share * min(max(change, 1 / 1.5), 1.1), LEAST_BRAKE)


def _set_learning(parameters: Sequence[Tensor], learns: bool) -> None:
    for each in parameters:
        each.requires_grad_(learns)


def _gradients(
    means: Means,
    kl_weight: Tensor,
    critic_only: bool,
    update: Update,
    targets: Targets,
    rows_B: Tensor,
) -> Gradients:
    terms, found = update(rows_B, kl_weight, critic_only, *targets)
    means.add({name: t.clone() if isinstance(t, Tensor) else t for name, t in terms.items()})
    return found


def fine_tune(
    policy: Policy,
    envs: EnvFactory,
    simulator: SimulatorConfig,
    config: PpoConfig,
    pretrained: bool,
    resumed: State | None = None,
    frozen: Mapping[str, Agent] | None = None,
) -> Stage[None]:
    """One plain round."""
    trainer = Trainer(policy, simulator, config, pretrained)
    return trainer.train(Round.plain(envs, config, frozen or {}), resumed)
