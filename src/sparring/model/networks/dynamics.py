"""The next-state heads, and their loss.

Shapes: N moments, S seats, D width, H action heads, L logits of all heads, Q projectiles in flight.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.spaces import Continuous, Observation
from sparring.games.interface import GameSpec
from sparring.games.transitions import Changes, Flights
from sparring.model.fused.calls import Fused
from sparring.model.fused.entry import takes
from sparring.model.fused.routine import Routine
from sparring.model.probe import SEATS

HUBER_BETA = 0.05


class Dynamics(nn.Module):
    """Predicts residual motion and event logits, side by side, from latents and all actions."""

    starts_H: Tensor

    def __init__(self, spec: GameSpec, width: int) -> None:
        super().__init__()
        *starts, self.choices = itertools.accumulate((h.size for h in spec.heads), initial=0)
        self.register_buffer("starts_H", torch.tensor(starts), persistent=False)
        # A continuous head is given as its share of the way from low to high, in its first column.
        bounds = [
            (h.low, h.high - h.low) if isinstance(h, Continuous) else (0, 0) for h in spec.heads
        ]
        self._bounds_2H = nn.Buffer(torch.tensor(bounds, dtype=torch.float32).t(), persistent=False)
        marks, outputs = 2 * self.choices, (spec.player_motion, spec.player_events)
        self.player = Head(len(spec.player_features), width, marks, *map(len, outputs))
        outputs = spec.projectile_motion, spec.projectile_events
        sizes = len(spec.projectile_features), width, marks, *map(len, outputs)
        self.projectile = Head(*sizes) if any(outputs) else None

    def heads(self) -> list["Head"]:
        return [self.player, self.projectile] if self.projectile else [self.player]

    def join(self, latents_NSD: Tensor, actions_NSH: Tensor) -> Tensor:
        return torch.cat((latents_NSD, self.marked(actions_NSH, latents_NSD.dtype)), dim=2)

    def marked(self, actions_NSH: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each seat's action, and the mean of the other seats' actions."""
        own_NSL = actions_NSH.new_zeros(*actions_NSH.shape[:2], self.choices, dtype=dtype)
        if actions_NSH.is_floating_point():
            low_H, span_H = self._bounds_2H
            marks_NSH = ((actions_NSH - low_H) / span_H).where(span_H > 0, 1).to(own_NSL.dtype)
            own_NSL.scatter_(2, actions_NSH.where(span_H == 0, 0).long() + self.starts_H, marks_NSH)
        else:
            own_NSL.scatter_(2, actions_NSH.long() + self.starts_H, 1.0)
        others_NSL = (own_NSL.sum(dim=1, keepdim=True) - own_NSL) / max(own_NSL.shape[1] - 1, 1)
        return torch.cat((own_NSL, others_NSL), dim=2)

    def predict_players(self, joined_NSF: Tensor, features_NSF: Tensor) -> Tensor:
        return self.player.predict(features_NSF, joined_NSF)

    def predict_flights(self, joined_NSF: Tensor, flights: Flights) -> Tensor:
        if self.projectile is None:
            return flights.features[:, :0]
        seats_Q = flights.rows * joined_NSF.shape[1] + flights.seats
        all_BF = joined_NSF.flatten(0, 1)
        # Seats repeat. On each device, only one of these sums their gradients in a fixed order.
        targets_QF = all_BF[seats_Q] if all_BF.is_cuda else all_BF.index_select(0, seats_Q)
        return self.projectile.predict(flights.features, targets_QF)


class Head(nn.Sequential):
    kind = "of the next state"  # its name in a message

    def __init__(self, features: int, width: int, marks: int, motions: int, events: int) -> None:
        inputs, hidden = features + width + marks, 2 * width
        super().__init__(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.append(nn.Linear(hidden, motions + events))
        self.motions, self._fused = motions, Fused()
        self._widths = {"features": features, "latents": width, "actions": marks}

    def predict(self, features_F: Tensor, joined_F: Tensor) -> Tensor:
        """For any leading dimensions."""
        latents_D, actions_F = joined_F.tensor_split([self._widths["latents"]], dim=-1)
        parts = Observation(features=features_F, latents=latents_D, actions=actions_F)
        if not self._is_fused(joined_F):
            return self._outputs(parts)[0][0]
        found = self._fused(
            self, self._outputs, parts.map(lambda part: part.flatten(0, -2)), by_seat=True
        )
        return torch.unflatten(found[0], 0, joined_F.shape[:-1])

    @torch.enable_grad()
    def routine(self) -> tuple[Routine, list[Tensor]] | None:
        """With a gradient for the latents, and a row of each input. None if it is not fused."""
        if not self._is_fused(next(self.parameters())):
            return None
        parts = {
            n: torch.zeros(1, w, requires_grad=n == "latents") for n, w in self._widths.items()
        }
        function = self._fused.function(self, self._outputs, parts, by_seat=True)
        return function.routine(inputs := function.inputs(parts)), inputs

    def _is_fused(self, like: Tensor) -> bool:
        def probe(rng: torch.Generator, fused: bool) -> tuple[Sequence[Tensor], tuple[()]]:
            widths = self._widths.items()
            drawn = Observation((n, torch.randn(SEATS, w, generator=rng)) for n, w in widths)
            return (
                (self._fused(self, self._outputs, drawn, by_seat=True), ())
                if fused
                else self._outputs(drawn)
            )

        return takes(like, self._widths["latents"]) and self._fused.runs(self, self._outputs, probe)

    def _outputs(self, parts: Observation, *_: object) -> tuple[list[Tensor], tuple[()]]:
        return [self(torch.cat(tuple(parts.values()), dim=-1))], ()


def change_loss(predicted_F: Tensor, changes: Changes, counted: Tensor) -> Tensor:
    """Huber loss on motion plus cross-entropy on events, over the `counted` valid entries."""
    sizes = [changes.motion.shape[-1], changes.events.shape[-1]]
    motion_F, events_F = predicted_F.split(sizes, dim=-1)
    motion_F = F.smooth_l1_loss(motion_F, changes.motion, reduction="none", beta=HUBER_BETA)
    events_F = F.binary_cross_entropy_with_logits(events_F, changes.events, reduction="none")
    motion = masked_mean(_mean_of_any(motion_F), changes.motion_valid & counted)
    return motion + masked_mean(_mean_of_any(events_F), changes.events_valid & counted)


def _mean_of_any(values_F: Tensor) -> Tensor:
    """0 for a game that has no such features."""
    return values_F.mean(-1) if values_F.shape[-1] else values_F.sum(-1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """0 where nothing counts. It never asks the device how many do."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
