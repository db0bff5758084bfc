"""The terms of PPO's loss, on a minibatch of whole segments.

Shapes: B matches of the minibatch, T decisions, S seats, N = B * T * S, H action heads, D width.
"""

import torch
from torch import Tensor

from sparring.games.transitions import Transitions
from sparring.model.distribution import ActionDistribution
from sparring.model.networks.dynamics import Dynamics, change_loss, masked_mean
from sparring.model.networks.policy import Policy, state_of
from sparring.training.moves import Moves
from sparring.training.ppo.config import PpoConfig
from sparring.training.ppo.rollout import Rollout, Targets

STATE_LOSS_THINNING = 4  # that loss is only an aid, so it reads one match in this many


def loss_terms(
    policy: Policy,
    transitions: Transitions | None,
    rollout: Rollout,
    targets: Targets,
    rows_B: Tensor,
    config: PpoConfig,
    reference_weight: Tensor | float = 0.0,
) -> dict[str, Tensor]:
    """`loss` is their weighted sum. Without `transitions`, the next state is not predicted.

    `rows_B` are matches or else, in two columns, a match and one of its seats.
    """
    matches_B, seats_B = (rows_B, None) if rows_B.ndim == 1 else rows_B.unbind(1)

    def pick(tensor_MTS: Tensor) -> Tensor:
        if seats_B is None:
            return tensor_MTS.index_select(0, matches_B)
        return tensor_MTS[matches_B, :, seats_B].unsqueeze(2)

    def flat(tensor_MTS: Tensor) -> Tensor:
        return pick(tensor_MTS).flatten(0, 2)

    def by_head(tensor_MTSH: Tensor) -> Tensor:
        """HN. With decisions last, sums over the few heads run on whole vectors."""
        return flat(tensor_MTSH).t().to(torch.float32, memory_format=torch.contiguous_format)

    heads, actions_BTSH = policy.spec.heads, pick(rollout.actions)
    if seats_B is None:
        state = state_of(rollout.state, matches_B)
    else:
        state = tuple(part[seats_B, matches_B][None] for part in rollout.state)
    segments = rollout.observation.map(pick), rollout.first.index_select(0, matches_B), state
    found = policy.evaluate_actions(*segments, actions_BTSH, latents=transitions is not None)
    distribution = ActionDistribution(found.logits.flatten(0, 2), heads)
    counted_HN = by_head(rollout.counted)
    present_BTS, acted_N = pick(rollout.present), counted_HN.amax(0)
    shares_N = acted_N / acted_N.sum().clamp(min=1)

    def over_heads(values_HN: Tensor) -> Tensor:
        return (values_HN * counted_HN).sum(dim=0)

    log_probs_HN = distribution.log_prob(actions_BTSH.flatten(0, 2)).t()
    log_ratio_N = over_heads(log_probs_HN - by_head(rollout.log_probs))
    ratio_N, advantages_N = log_ratio_N.exp(), flat(targets.advantages)
    clipped_N = ratio_N.clamp(1 - config.clip, 1 + config.clip)
    gain_N = torch.minimum(ratio_N * advantages_N, clipped_N * advantages_N)
    entropy_HN = distribution.entropy().t() * counted_HN
    errors_BTS = found.values - pick(targets.returns)
    weighted: dict[str, tuple[Tensor, Tensor | float]] = {
        "value_loss": (masked_mean(errors_BTS.square(), present_BTS), config.value_weight),
        "entropy": (entropy_HN.sum(dim=0).dot(shares_N), -config.entropy_weight),
    }
    if targets.reference_logits is not None:
        reference = ActionDistribution(flat(targets.reference_logits), heads)
        divergence_N = over_heads(distribution.divergence_from(reference).t())
        weighted["anchor_kl"] = divergence_N.dot(shares_N), reference_weight
    if transitions and policy.dynamics and found.latents is not None:
        some = -(-len(rows_B) // STATE_LOSS_THINNING)
        job = policy.dynamics, transitions, rollout, rows_B[:some], found.latents[:some]
        weighted["state_loss"] = _state_loss(*job), config.state_weight
    for name, loss_BTS in found.losses.items():
        weighted[name] = masked_mean(loss_BTS, present_BTS), 1.0

    terms = {"policy_loss": -gain_N.dot(shares_N), **{n: term for n, (term, _) in weighted.items()}}
    terms["loss"] = sum((w * term for term, w in weighted.values()), start=terms["policy_loss"])
    with torch.no_grad():
        terms["approx_kl"] = (ratio_N - 1 - log_ratio_N).dot(shares_N)
        terms["clipped_share"] = ((clipped_N != ratio_N) * shares_N).sum()
        entropy_H = entropy_HN.sum(dim=1) / counted_HN.sum(dim=1).clamp(min=1)
    return terms | {f"entropy_{h.name}": each for h, each in zip(heads, entropy_H, strict=True)}


def _state_loss(
    dynamics: Dynamics,
    transitions: Transitions,
    rollout: Rollout,
    rows_B: Tensor,
    latents_BTSD: Tensor,
) -> Tensor:
    features, changes, known = moves_of(rollout, rows_B).described(transitions)
    joined = dynamics.join(latents_BTSD.flatten(0, 1), rollout.actions[rows_B].flatten(0, 1))
    return change_loss(dynamics.predict_players(joined, features), changes, known)


def moves_of(rollout: Rollout, rows_B: Tensor) -> Moves:
    names = "players", "next_players", "map_ids"
    players, after, map_ids = (rollout.extras[name].index_select(0, rows_B) for name in names)
    # What a scripted seat played is not recorded, so only self-play has every action.
    known_B1 = rollout.learns.index_select(0, rows_B).all(dim=1, keepdim=True)
    return Moves(players, after, map_ids, known_B1.expand_as(map_ids))
