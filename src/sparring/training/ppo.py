"""Recurrent PPO, against scripted players and itself. The MLP runs through the same loop.

Shapes: M matches, B matches of a minibatch, T decisions, S seats, N = B * T * S, H action heads.
"""

import copy
from dataclasses import dataclass, replace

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
from sparring.model.choices import Choices
from sparring.model.dynamics import change_loss, masked_mean
from sparring.model.policy import Policy
from sparring.model.world_model import WorldModel
from sparring.progress import Progress, Stage
from sparring.training.optimizer import Means, Optimizer
from sparring.training.rollout import Actor, Rollout, advantages

SELF = "self"


@dataclass
class PpoConfig:
    steps: int  # decisions of seats that learn
    matches: int
    segment: int  # decisions of each match between updates
    minibatches: int
    epochs: int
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
            if name != "opponents":
                other = (0, 1000) if name.endswith("_weight") else (0, 1)
                check_range(f"train.rl.{name}", value, *limits.get(name, other))
        for name, share in self.opponents.items():
            check_choice("train.rl.opponents", name, (SELF, *spec.scripted))
            check_range(f"train.rl.opponents.{name}", share, 0, 1000)
        if not any(self.opponents.values()):
            raise SparringError("train.rl.opponents needs an opponent with a share above 0")


@dataclass(frozen=True)
class Targets:
    """What one rollout's updates aim at, (M, T, S, ...)."""

    advantages: Tensor
    returns: Tensor
    anchor_logits: Tensor | None
    anchor_weight: float


def fine_tune(
    policy: Policy,
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    batch: Batch,
    config: PpoConfig,
    pretrained: bool,
) -> Stage[None]:
    """Train `policy` in place. `batch.matches` is replaced by the config's."""
    batch = replace(batch, matches=config.matches, stagger=True)
    simulator = game.simulator(environment, maps, batch)
    opponents_M = _deal_opponents(game.spec, config).to(policy.device)
    numbers_M = torch.arange(config.matches, device=policy.device)
    ours_MS = team1_seats(game, environment.max_ships, numbers_M)
    simulator.drivers.copy_(torch.where(ours_MS, EXTERNAL, opponents_M[:, None]))
    actor = Actor(policy, simulator, config.segment, batch.seed)
    rollout, per_rollout = actor.rollout, int(actor.learns_MS.sum()) * config.segment
    total = -(-config.steps // per_rollout) * per_rollout
    anchor = copy.deepcopy(policy) if pretrained else None
    anchor_memory = policy.initial_memory(*ours_MS.shape)
    optimizer, means = Optimizer(policy, max_norm=0.5), Means()

    for done in range(0, total, per_rollout):
        share = done / total
        advantages_MTS = advantages(rollout, actor.play(), config.gamma, config.gae_lambda)
        returns_MTS = advantages_MTS + rollout.values
        acted_MTS = rollout.counted.any(dim=-1)
        advantages_MTS -= masked_mean(advantages_MTS, acted_MTS)
        advantages_MTS /= masked_mean(advantages_MTS.square(), acted_MTS).sqrt() + 1e-6

        anchor_logits, fade = None, 0.0
        if anchor is not None and config.anchor_weight and share < config.anchor_share:
            fade = 1 - share / config.anchor_share
            with torch.no_grad():
                latents, anchor_memory = anchor(
                    rollout.observation, rollout.first, anchor_memory, True
                )
                anchor_logits, _ = anchor.heads(latents, rollout.observation.private)
        targets = Targets(advantages_MTS, returns_MTS, anchor_logits, config.anchor_weight * fade)

        # A critic that valued the expert's play would first push the policy the wrong way.
        warming = pretrained and share < config.value_warmup
        policy.requires_grad_(not warming)
        policy.critic.requires_grad_(True)
        learning_rate = config.learning_rate * (1 - 0.9 * share)
        for _ in range(config.epochs):
            order_M = torch.randperm(
                config.matches, generator=actor.generator, device=policy.device
            )
            for rows_B in order_M.tensor_split(config.minibatches):
                losses = minibatch_losses(policy, game, maps, actor, targets, rows_B, config)
                optimizer.descend(losses["loss"], learning_rate)
                means.add(losses)

        _add_play(means, rollout, game.spec, opponents_M, ours_MS)
        extra = {"learning_rate": learning_rate, "lost_projectiles": simulator.lost_projectiles()}
        yield Progress(done + per_rollout, total, means.take() | extra)
    policy.requires_grad_(True)


def minibatch_losses(
    policy: Policy,
    game: Game,
    maps: Maps,
    actor: Actor,
    targets: Targets,
    rows_B: Tensor,
    config: PpoConfig,
) -> dict[str, Tensor]:
    """Replay whole segments from their stored memory. `loss` is the one to descend."""
    rollout, heads = actor.rollout, policy.spec.heads

    def pick(tensor_M: Tensor) -> Tensor:
        return tensor_M.index_select(0, rows_B)

    def flat(tensor_MTS: Tensor) -> Tensor:
        return pick(tensor_MTS).flatten(0, 2)

    observation = rollout.observation.map(pick)
    latents_BTSD, _ = policy(observation, pick(rollout.first), tuple(map(pick, rollout.memory)))
    logits_BTSL, values_BTS = policy.heads(latents_BTSD, observation.private)
    choices, old = Choices(logits_BTSL.flatten(0, 2), heads), Choices(flat(rollout.logits), heads)
    actions_NH, counted_NH = flat(rollout.actions), flat(rollout.counted)
    acted_N, learns_BTS = (
        counted_NH.any(dim=1),
        pick(actor.learns_MS)[:, None].expand_as(values_BTS),
    )

    def over_heads(values_NH: Tensor) -> Tensor:
        return masked_mean((values_NH * counted_NH).sum(dim=1), acted_N)

    log_ratio_N = ((choices.log_prob(actions_NH) - old.log_prob(actions_NH)) * counted_NH).sum(
        dim=1
    )
    ratio_N, advantages_N = log_ratio_N.exp(), flat(targets.advantages)
    clipped_N = ratio_N.clamp(1 - config.clip, 1 + config.clip)
    gain_N = torch.minimum(ratio_N * advantages_N, clipped_N * advantages_N)
    losses = {
        "policy_loss": -masked_mean(gain_N, acted_N),
        "value_loss": masked_mean((values_BTS - pick(targets.returns)).square(), learns_BTS),
        "entropy": over_heads(choices.entropy()),
        "approx_kl": masked_mean(ratio_N - 1 - log_ratio_N, acted_N),
        "clipped_share": masked_mean(clipped_N != ratio_N, acted_N),
    }
    loss = losses["policy_loss"] + config.value_weight * losses["value_loss"]
    loss = loss - config.entropy_weight * losses["entropy"]
    if targets.anchor_logits is not None:
        anchor = Choices(flat(targets.anchor_logits), heads)
        losses["anchor_kl"] = over_heads(choices.divergence_from(anchor))
        loss = loss + targets.anchor_weight * losses["anchor_kl"]
    if isinstance(policy, WorldModel) and config.state_weight:
        players, after, map_ids, actions = (
            pick(tensor).flatten(0, 1)
            for tensor in (rollout.players, rollout.next_players, rollout.map_ids, rollout.actions)
        )
        joined = policy.dynamics.join(latents_BTSD.flatten(0, 1), actions)
        changes = game.player_changes(players, after, map_ids, maps)
        predicted = policy.dynamics.predict_players(joined)
        losses["state_loss"] = change_loss(predicted, changes, learns_BTS.flatten(0, 1))
        loss = loss + config.state_weight * losses["state_loss"]
    return {"loss": loss, **losses}


def _deal_opponents(spec: GameSpec, config: PpoConfig) -> Tensor:
    """Each match's opponent, as a driver. They are interleaved, to share threads evenly."""
    drivers = [EXTERNAL if name == SELF else spec.scripted.index(name) for name in config.opponents]
    bounds = torch.tensor(list(config.opponents.values()), dtype=torch.float64).cumsum(0)
    points_M = (torch.arange(config.matches, dtype=torch.float64) * (5**0.5 - 1) / 2) % 1
    return torch.tensor(drivers)[torch.bucketize(points_M * bounds[-1], bounds, right=True)]


def _add_play(
    means: Means, rollout: Rollout, spec: GameSpec, opponents_M: Tensor, ours_MS: Tensor
) -> None:
    """Reward a minute against each scripted opponent, and wins in the matches that ended."""
    per_minute_M = (rollout.rewards.mean(dim=1) * ours_MS).sum(dim=1) * 60 / spec.decision_seconds
    won_MT = ((rollout.results > 0) & ours_MS[:, None]).any(dim=2)
    for driver, name in enumerate(spec.scripted):
        against_M = opponents_M == driver
        ended_MT = (rollout.ended != RUNNING) & against_M[:, None]
        means.add({f"reward_vs_{name}": masked_mean(per_minute_M, against_M)}, against_M.sum())
        means.add({f"win_rate_vs_{name}": masked_mean(won_MT, ended_MT)}, ended_MT.sum())
