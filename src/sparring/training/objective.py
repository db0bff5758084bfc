"""The terms of PPO's loss, on a minibatch of whole segments.

Shapes: B matches of the minibatch, T decisions, S seats, N = B * T * S, H action heads, D width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.games.transitions import Transitions
from sparring.model.choices import Choices
from sparring.model.dynamics import change_loss, masked_mean
from sparring.model.policy import Policy, memory_of
from sparring.model.world_model import WorldModel
from sparring.training.rollout import Rollout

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

    observation = rollout.observation.map(pick)
    latents_BTSD, _ = policy(observation, pick(rollout.first), memory_of(rollout.memory, rows_B))
    logits_BTSL, values_BTS = policy.heads(latents_BTSD, observation.private)
    choices, counted_NH = Choices(logits_BTSL.flatten(0, 2), heads), flat(rollout.counted)
    acted_N, learns_BTS = counted_NH.any(dim=1), pick(rollout.learns)[:, None].expand_as(values_BTS)

    def over_heads(values_NH: Tensor) -> Tensor:
        return (values_NH * counted_NH).sum(dim=1)

    log_ratio_N = over_heads(choices.log_prob(flat(rollout.actions)) - flat(rollout.log_probs))
    ratio_N, advantages_N = log_ratio_N.exp(), flat(lesson.advantages)
    clipped_N = ratio_N.clamp(1 - clip, 1 + clip)
    gain_N = torch.minimum(ratio_N * advantages_N, clipped_N * advantages_N)
    entropy_NH = choices.entropy()
    terms = {
        "policy_loss": -masked_mean(gain_N, acted_N),
        "value_loss": masked_mean((values_BTS - pick(lesson.returns)).square(), learns_BTS),
        "entropy": masked_mean(over_heads(entropy_NH), acted_N),
        "approx_kl": masked_mean(ratio_N - 1 - log_ratio_N, acted_N),
        "clipped_share": masked_mean(clipped_N != ratio_N, acted_N),
    }
    by_head_H = (entropy_NH.detach() * counted_NH).sum(dim=0) / counted_NH.sum(dim=0).clamp(min=1)
    terms |= {f"entropy_{head.name}": each for head, each in zip(heads, by_head_H, strict=True)}
    if lesson.anchor_logits is not None:
        divergence_NH = choices.divergence_from(Choices(flat(lesson.anchor_logits), heads))
        terms["anchor_kl"] = masked_mean(over_heads(divergence_NH), acted_N)
    if transitions is not None and isinstance(policy, WorldModel):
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
