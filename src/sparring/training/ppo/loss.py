"""The terms of PPO's loss, on a minibatch of whole segments.

Shapes: B matches of the minibatch, T decisions, S seats, N = B * T * S, H action heads, D width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.games.transitions import Transitions
from sparring.model.distribution import ActionDistribution
from sparring.model.networks.dynamics import change_loss, masked_mean
from sparring.model.networks.policy import Policy, state_of
from sparring.model.networks.world_model import WorldModel
from sparring.training.ppo.rollout import Rollout

STATE_LOSS_THINNING = 4  # that loss is only an aid, so it reads one match in this many


@dataclass(frozen=True)
class Lesson:
    """A rollout, and what its updates aim at, (M, T, S, ...)."""

    rollout: Rollout
    advantages: Tensor
    returns: Tensor
    anchor_logits: Tensor | None  # of the pretrained policy


def loss_terms(
    policy: Policy, transitions: Transitions | None, lesson: Lesson, rows_B: Tensor, clip: float
) -> dict[str, Tensor]:
    """Replay the segments from their stored memory. The terms are not yet weighted.

    Without `transitions`, the next state is not predicted.
    """
    rollout, heads = lesson.rollout, policy.spec.heads

    def pick(tensor_M: Tensor) -> Tensor:
        return tensor_M.index_select(0, rows_B)

    def flat(tensor_MTS: Tensor) -> Tensor:
        return pick(tensor_MTS).flatten(0, 2)

    def by_head(tensor_MTSH: Tensor) -> Tensor:
        """HN. With decisions last, sums over the few heads run on whole vectors."""
        return flat(tensor_MTSH).t().to(torch.float32, memory_format=torch.contiguous_format)

    observation, memory = rollout.observation.map(pick), state_of(rollout.memory, rows_B)
    predicts = transitions is not None and isinstance(policy, WorldModel)
    found = policy.replay(observation, pick(rollout.first), memory, latents=predicts)
    logits_BTSL, values_BTS, latents_BTSD = found
    choices, counted_HN = (
        ActionDistribution(logits_BTSL.flatten(0, 2), heads),
        by_head(rollout.counted),
    )
    acted_N, learns_BTS = (
        counted_HN.amax(dim=0),
        pick(rollout.learns)[:, None].expand_as(values_BTS),
    )
    shares_N = acted_N / acted_N.sum().clamp(min=1)

    def over_heads(values_HN: Tensor) -> Tensor:
        return (values_HN * counted_HN).sum(dim=0)

    log_probs_HN = choices.log_prob(flat(rollout.actions)).t()
    log_ratio_N = over_heads(log_probs_HN - by_head(rollout.log_probs))
    ratio_N, advantages_N = log_ratio_N.exp(), flat(lesson.advantages)
    clipped_N = ratio_N.clamp(1 - clip, 1 + clip)
    gain_N = torch.minimum(ratio_N * advantages_N, clipped_N * advantages_N)
    entropy_HN = choices.entropy().t() * counted_HN
    terms = {
        "policy_loss": -gain_N.dot(shares_N),
        "value_loss": masked_mean((values_BTS - pick(lesson.returns)).square(), learns_BTS),
        "entropy": entropy_HN.sum(dim=0).dot(shares_N),
    }
    with torch.no_grad():
        terms["approx_kl"] = (ratio_N - 1 - log_ratio_N).dot(shares_N)
        terms["clipped_share"] = ((clipped_N != ratio_N) * shares_N).sum()
        entropy_H = entropy_HN.sum(dim=1) / counted_HN.sum(dim=1).clamp(min=1)
    terms |= {f"entropy_{head.name}": each for head, each in zip(heads, entropy_H, strict=True)}
    if lesson.anchor_logits is not None:
        divergence_NH = choices.divergence_from(
            ActionDistribution(flat(lesson.anchor_logits), heads)
        )
        terms["anchor_kl"] = over_heads(divergence_NH.t()).dot(shares_N)
    if transitions is not None and isinstance(policy, WorldModel) and latents_BTSD is not None:
        some = -(-len(rows_B) // STATE_LOSS_THINNING)
        players, after, map_ids, actions = (
            tensor[rows_B[:some]].flatten(0, 1)
            for tensor in (rollout.players, rollout.next_players, rollout.map_ids, rollout.actions)
        )
        joined = policy.dynamics.join(latents_BTSD[:some].flatten(0, 1), actions)
        changes = transitions.player_changes(players, after, map_ids)
        features = transitions.player_features(players, map_ids)
        predicted = policy.dynamics.predict_players(joined, features)
        # What a scripted seat played is not recorded, so only self-play has every action.
        known_N1 = learns_BTS[:some].flatten(0, 1).all(dim=1, keepdim=True)
        terms["state_loss"] = change_loss(predicted, changes, known_N1.expand(-1, players.shape[1]))
    return terms
