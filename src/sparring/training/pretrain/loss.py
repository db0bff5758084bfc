"""Pretraining's loss on one segment: imitate the expert, predict the next state and the return.

Shapes: B lanes, T decisions, N rows (B * T), S seats, H action heads, L logits, D width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparring.core.devices import CPU
from sparring.data.feed import Segment
from sparring.games.interface import EDGE_PRESENT, Game, Snapshot
from sparring.games.transitions import Changes, Flights, Transitions
from sparring.kernels.launch import map_tensors
from sparring.model.distribution import ActionDistribution
from sparring.model.networks.dynamics import Dynamics, change_loss, masked_mean
from sparring.model.networks.policy import RecurrentState
from sparring.model.networks.world_model import WorldModel
from sparring.training.optimizer import Means
from sparring.training.transfer import uploaded

MAX_DRIFT = 10  # units of motion; kernels index with positions, even a diverged model's

Batch = dict[str, Tensor]


@dataclass
class LossConfig:
    state_weight: float  # 0 leaves the next-state heads untrained, and saves their time
    value_weight: float
    threat_weight: float  # how many times a choice counts if its seat sees a projectile
    two_step: bool  # every other time, the player head's features are of its own last prediction


def segment_loss(
    model: WorldModel,
    game: Game,
    transitions: Transitions,
    segment: Segment,
    memory: RecurrentState,
    config: LossConfig,
    means: Means,
    diagnose: bool = False,
) -> tuple[Tensor, RecurrentState]:
    """The loss, and the memory after the segment. Adds its metrics to `means`."""
    batch = {name: uploaded(values, model.device) for name, values in segment.rows.items()}
    now = {name: values[:, :-1].flatten(0, 1) for name, values in batch.items()}
    first_BT, real_N1, heads = batch["first"][:, :-1], now["real"][:, None], model.spec.heads
    observation = game.observe(_snapshot(now), segment.maps)
    observation_BT = observation.map(lambda tensor: tensor.unflatten(0, first_BT.shape))
    latents_BTSD, memory = model(observation_BT, first_BT, memory, remember=True)
    latents_NSD = latents_BTSD.flatten(0, 1)
    logits_NSL, values_NS = model.heads(latents_NSD, observation.private)

    # The expert's action is imitated, but the next state follows from the one that was played.
    choices, expert_NSH = ActionDistribution(logits_NSL.flatten(0, 1), heads), now["expert_actions"]
    counted_NSH, real_NS = now["action_masks"] & real_N1[..., None], real_N1.expand_as(values_NS)
    surprise_NSH = -choices.log_prob(expert_NSH.flatten(0, 1)).view(expert_NSH.shape)
    # Dodges are a quarter of the choices, but they are what an imitator loses its matches by.
    threatened_NS1 = observation.edges[:, :, values_NS.shape[1] :, EDGE_PRESENT].any(2, True)
    weights_NSH = counted_NSH * (1 + (config.threat_weight - 1) * threatened_NS1)
    losses = {
        "action_loss": masked_mean(surprise_NSH, weights_NSH) * len(heads),
        "value_loss": masked_mean((values_NS - now["returns"]).square(), real_NS),
    }
    loss = losses["action_loss"] + config.value_weight * losses["value_loss"]
    if config.state_weight:
        joined_NSF = model.dynamics.join(latents_NSD, now["actions"])
        losses["state_loss"] = _player_loss(
            model.dynamics, transitions, joined_NSF.unflatten(0, first_BT.shape), batch, config
        ) + _flight_loss(model.dynamics, game, joined_NSF, segment)
        loss = loss + config.state_weight * losses["state_loss"]
    means.add({"loss": loss, **losses}, real_N1.sum())

    with torch.no_grad():
        wrong_NSH = choices.likeliest().view(expert_NSH.shape) != expert_NSH
        by_head = {"error": wrong_NSH}
        if diagnose:
            by_head["prob"] = (-surprise_NSH).exp()
            by_head["entropy"] = choices.entropy().view(expert_NSH.shape)
            means.add_masked("norm_latent", latents_NSD.norm(dim=2), real_NS)
        counts_H = counted_NSH.sum(dim=(0, 1))
        for name, values_NSH in by_head.items():
            means_H = (values_NSH * counted_NSH).sum(dim=(0, 1)) / counts_H.clamp(min=1)
            for head, mean, count in zip(heads, means_H, counts_H, strict=True):
                means.add({f"{name}_{head.name}": mean}, count)
        shape = first_BT.shape
        _score_changes(wrong_NSH.unflatten(0, shape), counted_NSH.unflatten(0, shape), batch, means)
    return loss, memory


def _snapshot(rows: Batch) -> Snapshot:
    return Snapshot._make(rows[name] for name in Snapshot._fields)


def _player_loss(
    dynamics: Dynamics,
    transitions: Transitions,
    joined_BTSF: Tensor,
    batch: Batch,
    config: LossConfig,
) -> Tensor:
    def predict(times: slice, old_BTSF: Tensor) -> tuple[Tensor, Tensor]:
        """The loss at these times, and how far the predicted state is from the true one."""
        old_NSF, map_ids_N = old_BTSF.flatten(0, 1), batch["map_ids"][:, :-1][:, times].flatten()
        new_NSF = batch["players"][:, 1:][:, times].flatten(0, 1)
        continues_N1 = ~batch["first"][:, 1:][:, times].reshape(-1, 1)
        features_NSF = transitions.player_features(old_NSF, map_ids_N)
        predicted_NSF = dynamics.predict_players(joined_BTSF[:, times].flatten(0, 1), features_NSF)
        changes = transitions.player_changes(old_NSF, new_NSF, map_ids_N)
        miss_NSF = predicted_NSF[..., : changes.motion.shape[2]].detach() - changes.motion
        miss_NSF = miss_NSF.nan_to_num().clamp(-MAX_DRIFT, MAX_DRIFT)
        miss_NSF *= (changes.motion_valid & continues_N1)[..., None]
        loss = change_loss(predicted_NSF, changes, continues_N1)
        return loss, miss_NSF.unflatten(0, old_BTSF.shape[:2])

    players_BTSF = batch["players"][:, :-1]
    if not config.two_step:
        return predict(slice(None), players_BTSF)[0]
    even_loss, miss_BTSF = predict(slice(0, None, 2), players_BTSF[:, ::2])
    odd_BTSF = players_BTSF[:, 1::2]
    drifted_BTSF = transitions.moved(odd_BTSF, miss_BTSF[:, : odd_BTSF.shape[1]])
    return (even_loss + predict(slice(1, None, 2), drifted_BTSF)[0]) / 2


def _flight_loss(dynamics: Dynamics, game: Game, joined_NSF: Tensor, segment: Segment) -> Tensor:
    found = _find_flights(game, segment)
    flights, changes, continues_Q = map_tensors(found, lambda t: uploaded(t, joined_NSF.device))
    return change_loss(dynamics.predict_flights(joined_NSF, flights), changes, continues_Q)


def _find_flights(game: Game, segment: Segment) -> tuple[Flights, Changes, Tensor]:
    """On the host, which would otherwise have to wait for a GPU to say how many there are."""
    rows, transitions = segment.rows, game.transitions(segment.maps, CPU.device)
    now = {name: rows[name][:, :-1].flatten(0, 1) for name in (*Snapshot._fields, "actions")}
    then = {name: rows[name][:, 1:].flatten(0, 1) for name in (*Snapshot._fields, "first")}
    flights = transitions.flights(_snapshot(now), now["actions"])
    changes = transitions.flight_changes(flights, _snapshot(now), _snapshot(then))
    return flights, changes, ~then["first"][flights.rows]


def _score_changes(wrong_BTSH: Tensor, counted_BTSH: Tensor, batch: Batch, means: Means) -> None:
    """Repeating the last action already scores well, so also score where the expert changes it."""
    expert_BTSH, begins_BT11 = batch["expert_actions"][:, :-1], batch["first"][:, 1:-1, None, None]
    changed_BTSH = (expert_BTSH[:, 1:] != expert_BTSH[:, :-1]) & ~begins_BT11
    changed_BTSH &= counted_BTSH[:, 1:] & counted_BTSH[:, :-1]
    means.add_masked("error_on_change", wrong_BTSH[:, 1:], changed_BTSH)
    any_wrong_BTS = (wrong_BTSH & counted_BTSH)[:, 1:].any(dim=3)
    means.add_masked("action_error_on_change", any_wrong_BTS, changed_BTSH.any(dim=3))
