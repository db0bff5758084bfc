"""Pretraining's loss on one segment: imitate the expert, predict the next state and the return.

Shapes: B lanes, T decisions, N rows (B * T), S seats, H action heads, F features.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from sparring.core.source import Source
from sparring.data.feed import Segment
from sparring.games.interface import Game
from sparring.games.transitions import Transitions
from sparring.kernels.launch import map_tensors
from sparring.model.distribution import ActionDistribution
from sparring.model.networks.dynamics import Dynamics, change_loss, masked_mean
from sparring.model.networks.policy import Policy, RecurrentState
from sparring.training.moves import Moves
from sparring.training.optimizer import Means
from sparring.training.pretrain.lesson import Lesson, differ, find_flights, lesson_of
from sparring.training.transfer import uploaded

ALL, EVEN, ODD = slice(None), slice(0, None, 2), slice(1, None, 2)  # of a segment's decisions


@dataclass
class LossConfig:
    state_weight: float  # 0 leaves the next-state heads untrained, and saves their time
    value_weight: float
    threat_weight: float  # how many times a choice counts if its seat sees a projectile
    two_step: bool  # every other time, the player head's features are of its own last prediction
    clone: str | None = field(default=None, kw_only=True)  # the one recorded player to imitate


def segment_loss(
    model: Policy,
    game: Source,
    transitions: Transitions | None,
    segment: Segment,
    state: RecurrentState,
    config: LossConfig,
    means: Means,
    diagnose: bool = False,
) -> tuple[Tensor, RecurrentState]:
    """The loss, and the state after the segment. Adds its metrics to `means`.

    Without `transitions`, the next state is not predicted.
    """
    lesson = lesson_of(game, segment, model.device, config.threat_weight, config.clone)
    given, heads = (lesson.observation, lesson.first, state, lesson.actions), model.spec.heads
    found = model.evaluate_actions(*given, latents=True, remember=True)
    assert found.latents is not None

    distribution = ActionDistribution(found.logits.flatten(0, 2), heads)
    expert_BTSH, counted_BTSH, real_BTS = lesson.expert_actions, lesson.counted, lesson.real
    surprise_BTSH = -distribution.log_prob(expert_BTSH.flatten(0, 2)).view(expert_BTSH.shape)
    weights_BTSH = counted_BTSH * lesson.weights[..., None]
    losses = {
        "action_loss": masked_mean(surprise_BTSH, weights_BTSH) * len(heads),
        "value_loss": masked_mean((found.values - lesson.returns).square(), real_BTS),
    }
    loss = losses["action_loss"] + config.value_weight * losses["value_loss"]
    for name, loss_BTS in found.losses.items():
        losses[name] = masked_mean(loss_BTS, real_BTS)
        loss = loss + losses[name]
    if transitions and model.dynamics and isinstance(game, Game):
        joined_NSF = model.dynamics.join(found.latents.flatten(0, 1), lesson.actions.flatten(0, 1))
        losses["state_loss"] = _player_loss(
            model.dynamics, transitions, joined_NSF.unflatten(0, lesson.first.shape), lesson, config
        ) + _flight_loss(model.dynamics, game, joined_NSF, segment)
        loss = loss + config.state_weight * losses["state_loss"]
    means.add({"loss": loss, **losses}, lesson.rows["real"][:, :-1].sum())

    with torch.no_grad():
        likeliest_BTSH = distribution.likeliest().view(expert_BTSH.shape)
        wrong_BTSH = differ(heads, likeliest_BTSH, expert_BTSH) & counted_BTSH
        by_head = {"error": wrong_BTSH}
        if diagnose:
            by_head["prob"] = (-surprise_BTSH).exp()
            by_head["entropy"] = distribution.entropy().view(expert_BTSH.shape)
            means.add_masked("norm_latent", found.latents.norm(dim=3), real_BTS)
        if config.clone:
            means.add_masked("action_error", wrong_BTSH.any(3), counted_BTSH.any(3))
        counts_H = counted_BTSH.sum(dim=(0, 1, 2))
        for name, values_BTSH in by_head.items():
            means_H = (values_BTSH * counted_BTSH).sum(dim=(0, 1, 2)) / counts_H.clamp(min=1)
            for head, mean, count in zip(heads, means_H, counts_H, strict=True):
                means.add({f"{name}_{head.name}": mean}, count)
        # Repeating the last action already scores well, so also score where the expert changes it.
        means.add_masked("error_on_change", wrong_BTSH, lesson.changed)
        means.add_masked("action_error_on_change", wrong_BTSH.any(3), lesson.changed.any(3))
    return loss, found.state


def _player_loss(
    dynamics: Dynamics,
    transitions: Transitions,
    joined_BTSF: Tensor,
    lesson: Lesson,
    config: LossConfig,
) -> Tensor:
    def predict(times: slice, moves: Moves) -> tuple[Tensor, Tensor]:
        """The loss at these times, and how far the predicted state is from the true one."""
        features_NSF, changes, continues_N1 = moves.described(transitions)
        predicted_NSF = dynamics.predict_players(joined_BTSF[:, times].flatten(0, 1), features_NSF)
        miss_NSF = predicted_NSF[..., : changes.motion.shape[2]].detach() - changes.motion
        miss_NSF *= (changes.motion_valid & continues_N1)[..., None]
        loss = change_loss(predicted_NSF, changes, continues_N1)
        return loss, miss_NSF.unflatten(0, moves.counted.shape)

    if not config.two_step:
        return predict(ALL, lesson.moves(ALL))[0]
    even_loss, miss_BTSF = predict(EVEN, lesson.moves(EVEN))
    return (even_loss + predict(ODD, lesson.moves(ODD).drifted(miss_BTSF, transitions))[0]) / 2


def _flight_loss(dynamics: Dynamics, game: Game, joined_NSF: Tensor, segment: Segment) -> Tensor:
    found = find_flights(game, segment)
    flights, changes, continues_Q = map_tensors(found, lambda t: uploaded(t, joined_NSF.device))
    return change_loss(dynamics.predict_flights(joined_NSF, flights), changes, continues_Q)
