"""All that a segment teaches, which can be worked out before the network sees it.

Shapes: B lanes, T decisions, S seats, H action heads, Q projectiles in flight.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sparring.core.devices import CPU
from sparring.core.source import Maps, Source
from sparring.core.spaces import Head, Observation
from sparring.data.feed import Segment
from sparring.data.layout import field_of
from sparring.games.interface import EDGE_PRESENT, Game, Snapshot
from sparring.games.transitions import Changes, Flights
from sparring.model.distribution import Heads
from sparring.training.moves import Moves
from sparring.training.transfer import uploaded

NEAR = 0.05  # of a continuous head's range: actions that are this close count as the same

Batch = dict[str, Tensor]


class Lesson(NamedTuple):
    """Tensors are (B, T, S, ...) unless they say otherwise."""

    rows: Batch  # the segment's, with its one more decision, on the device
    observation: Observation
    first: Tensor  # (B, T)
    actions: Tensor  # that were played, from which the next state follows
    expert_actions: Tensor  # which are imitated
    counted: Tensor  # the heads that are
    changed: Tensor  # those of them in which the expert does not repeat its last action
    weights: Tensor  # of a seat's choices
    returns: Tensor
    real: Tensor  # the seats whose return counts

    def moves(self, times: slice) -> Moves:
        players, first, map_ids = (self.rows[name] for name in ("players", "first", "map_ids"))
        now = players[:, :-1], players[:, 1:], map_ids[:, :-1], ~first[:, 1:]
        return Moves._make(each[:, times] for each in now)


def lesson_of(
    game: Source, segment: Segment, device: torch.device, threat_weight: float, clone: str | None
) -> Lesson:
    rows = {name: uploaded(values, device) for name, values in segment.rows.items()}
    if clone:
        seats_BTS = uploaded(seats_of(clone, segment), device)
        rows["action_masks"] = rows["action_masks"] & seats_BTS[..., None]
    now = {name: values[:, :-1] for name, values in rows.items()}
    first_BT, expert_BTSH, returns_BTS = now["first"], now["expert_actions"], now["returns"]
    seen = _observation(game, now, segment.maps)
    counted_BTSH = now["action_masks"] & now["real"][..., None, None]
    if isinstance(game, Game):
        # Dodges are a quarter of the choices, but they are what an imitator loses its matches by.
        threatened_BTS = seen["edges"][..., returns_BTS.shape[2] :, EDGE_PRESENT].any(3)
        weights_BTS = 1 + (threat_weight - 1.0) * threatened_BTS
        real_BTS = now["real"][..., None].expand_as(returns_BTS)
    else:  # a seat that has left sees zeros, which another may really see
        weights_BTS, real_BTS = torch.ones_like(returns_BTS), counted_BTSH.any(dim=3)
    changed_BTSH = torch.zeros_like(counted_BTSH)
    both_BTSH = counted_BTSH[:, 1:] & counted_BTSH[:, :-1] & ~first_BT[:, 1:, None, None]
    changed_BTSH[:, 1:] = both_BTSH & differ(
        game.spec.heads, expert_BTSH[:, 1:], expert_BTSH[:, :-1]
    )
    taught = expert_BTSH, counted_BTSH, changed_BTSH, weights_BTS, returns_BTS, real_BTS
    return Lesson(rows, seen, first_BT, now["actions"], *taught)


def seats_of(player: str, segment: Segment) -> Tensor:
    """BTS: where this player sat. Maps that name nobody have it in no seat."""
    nobody = [False] * segment.rows["actions"].shape[2]
    table = [
        [name.lower() == player.lower() for name in names] or nobody
        for names in segment.maps.players()
    ]
    return torch.tensor(table)[segment.rows["map_ids"].long()]


def nearness(heads: Heads) -> list[float]:
    return [0 if isinstance(head, Head) else NEAR * (head.high - head.low) for head in heads]


def differ(heads: Heads, first_H: Tensor, second_H: Tensor) -> Tensor:
    if not first_H.is_floating_point():
        return first_H != second_H
    apart = zip((first_H - second_H).abs().unbind(-1), nearness(heads), strict=True)
    return torch.stack([distance > most for distance, most in apart], dim=-1)


def find_flights(game: Game, segment: Segment) -> tuple[Flights, Changes, Tensor]:
    """On the host, which would otherwise have to wait for a GPU to say how many there are."""
    rows, transitions = segment.rows, game.transitions(segment.maps, CPU.device)
    now = {name: rows[name][:, :-1].flatten(0, 1) for name in (*Snapshot._fields, "actions")}
    then = {name: rows[name][:, 1:].flatten(0, 1) for name in (*Snapshot._fields, "first")}
    flights = transitions.flights(_snapshot(now), now["actions"])
    changes = transitions.flight_changes(flights, _snapshot(now), _snapshot(then))
    return flights, changes, ~then["first"][flights.rows]


def _observation(game: Source, rows: Batch, maps: Maps) -> Observation:
    if not isinstance(game, Game):
        return Observation((name, rows[field_of(name)]) for name in game.spec.zeros(0, 0, "meta"))
    flat = Snapshot._make(each.flatten(0, 1) for each in _snapshot(rows))
    return game.observe(flat, maps).named().map(lambda part: part.unflatten(0, rows["first"].shape))


def _snapshot(rows: Batch) -> Snapshot:
    return Snapshot._make(rows[name] for name in Snapshot._fields)
