"""Pretraining's loss on one segment: imitate the expert, predict the next state and the return.

Shapes: B lanes, T decisions, N rows (B * T), S seats, H action heads, L logits, D width.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from sparring.core.devices import CPU
from sparring.core.source import Maps, Source
from sparring.core.spaces import Head, Observation
from sparring.data.feed import Segment
from sparring.data.layout import field_of
from sparring.games.interface import EDGE_PRESENT, Game, Snapshot
from sparring.games.transitions import Changes, Flights, Transitions
from sparring.kernels.launch import map_tensors
from sparring.model.distribution import ActionDistribution, Heads
from sparring.model.networks.dynamics import Dynamics, change_loss, masked_mean
from sparring.model.networks.policy import Policy, RecurrentState
from sparring.training.optimizer import Means
from sparring.training.transfer import uploaded

NEAR = 0.05  # of a continuous head's range: actions that are this close count as the same
MAX_DRIFT = 10  # units of motion; kernels index with positions, even a diverged model's

Batch = dict[str, Tensor]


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
    batch = {name: uploaded(values, model.device) for name, values in segment.rows.items()}
    if config.clone:
        seats_NS = uploaded(seats_of(config.clone, segment), model.device)
        batch["action_masks"] = batch["action_masks"] & seats_NS[..., None]
    now = {name: values[:, :-1].flatten(0, 1) for name, values in batch.items()}
    first_BT, real_N1, heads = batch["first"][:, :-1], now["real"][:, None], model.spec.heads
    observation = _observation(game, now, segment.maps)
    observation_BT = observation.map(lambda tensor: tensor.unflatten(0, first_BT.shape))
    found = model.evaluate_actions(
        *(observation_BT, first_BT, state, batch["actions"][:, :-1]), latents=True, remember=True
    )
    assert found.latents is not None
    latents_NSD, logits_NSL, values_NS = (
        each.flatten(0, 1) for each in (found.latents, found.logits, found.values)
    )

    # The expert's action is imitated, but the next state follows from the one that was played.
    distribution, expert_NSH = (
        ActionDistribution(logits_NSL.flatten(0, 1), heads),
        now["expert_actions"],
    )
    counted_NSH, real_NS = now["action_masks"] & real_N1[..., None], real_N1.expand_as(values_NS)
    surprise_NSH = -distribution.log_prob(expert_NSH.flatten(0, 1)).view(expert_NSH.shape)
    weights_NSH = counted_NSH
    if isinstance(game, Game):
        # Dodges are a quarter of the choices, but they are what an imitator loses its matches by.
        threatened_NS1 = observation["edges"][:, :, values_NS.shape[1] :, EDGE_PRESENT].any(2, True)
        weights_NSH = counted_NSH * (1 + (config.threat_weight - 1) * threatened_NS1)
    else:  # a seat that has left sees zeros, which another may really see
        real_NS = counted_NSH.any(dim=2)
    losses = {
        "action_loss": masked_mean(surprise_NSH, weights_NSH) * len(heads),
        "value_loss": masked_mean((values_NS - now["returns"]).square(), real_NS),
    }
    loss = losses["action_loss"] + config.value_weight * losses["value_loss"]
    for name, loss_BTS in found.losses.items():
        losses[name] = masked_mean(loss_BTS.flatten(0, 1), real_NS)
        loss = loss + losses[name]
    if transitions and model.dynamics and isinstance(game, Game):
        joined_NSF = model.dynamics.join(latents_NSD, now["actions"])
        losses["state_loss"] = _player_loss(
            model.dynamics, transitions, joined_NSF.unflatten(0, first_BT.shape), batch, config
        ) + _flight_loss(model.dynamics, game, joined_NSF, segment)
        loss = loss + config.state_weight * losses["state_loss"]
    means.add({"loss": loss, **losses}, real_N1.sum())

    with torch.no_grad():
        wrong_NSH = _differ(heads, distribution.likeliest().view(expert_NSH.shape), expert_NSH)
        by_head = {"error": wrong_NSH}
        if diagnose:
            by_head["prob"] = (-surprise_NSH).exp()
            by_head["entropy"] = distribution.entropy().view(expert_NSH.shape)
            means.add_masked("norm_latent", latents_NSD.norm(dim=2), real_NS)
        if config.clone:
            means.add_masked("action_error", (wrong_NSH & counted_NSH).any(2), counted_NSH.any(2))
        counts_H = counted_NSH.sum(dim=(0, 1))
        for name, values_NSH in by_head.items():
            means_H = (values_NSH * counted_NSH).sum(dim=(0, 1)) / counts_H.clamp(min=1)
            for head, mean, count in zip(heads, means_H, counts_H, strict=True):
                means.add({f"{name}_{head.name}": mean}, count)
        shape = first_BT.shape
        wrong_BTSH, counted_BTSH = wrong_NSH.unflatten(0, shape), counted_NSH.unflatten(0, shape)
        _score_changes(heads, wrong_BTSH, counted_BTSH, batch, means)
    return loss, found.state


def seats_of(player: str, segment: Segment) -> Tensor:
    """BTS: where this player sat. Maps that name nobody have it in no seat."""
    nobody = [False] * segment.rows["actions"].shape[2]
    table = [
        [name.lower() == player.lower() for name in names] or nobody
        for names in segment.maps.players()
    ]
    return torch.tensor(table)[segment.rows["map_ids"].long()]


def _observation(game: Source, rows: Batch, maps: Maps) -> Observation:
    if isinstance(game, Game):
        return game.observe(_snapshot(rows), maps).named()
    return Observation((name, rows[field_of(name)]) for name in game.spec.zeros(0, 0, "meta"))


def _differ(heads: Heads, first_H: Tensor, second_H: Tensor) -> Tensor:
    if not first_H.is_floating_point():
        return first_H != second_H
    near = (0 if isinstance(head, Head) else NEAR * (head.high - head.low) for head in heads)
    apart = zip((first_H - second_H).abs().unbind(-1), near, strict=True)
    return torch.stack([distance > most for distance, most in apart], dim=-1)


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


def _score_changes(
    heads: Heads, wrong_BTSH: Tensor, counted_BTSH: Tensor, batch: Batch, means: Means
) -> None:
    """Repeating the last action already scores well, so also score where the expert changes it."""
    expert_BTSH, begins_BT11 = batch["expert_actions"][:, :-1], batch["first"][:, 1:-1, None, None]
    changed_BTSH = _differ(heads, expert_BTSH[:, 1:], expert_BTSH[:, :-1]) & ~begins_BT11
    changed_BTSH &= counted_BTSH[:, 1:] & counted_BTSH[:, :-1]
    means.add_masked("error_on_change", wrong_BTSH[:, 1:], changed_BTSH)
    any_wrong_BTS = (wrong_BTSH & counted_BTSH)[:, 1:].any(dim=3)
    means.add_masked("action_error_on_change", any_wrong_BTS, changed_BTSH.any(dim=3))
