"""The next-state heads, and their loss.

Shapes: N moments, S seats, D width, H action heads, L logits of all heads, Q projectiles in flight.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.games.interface import GameSpec
from sparring.games.transitions import Changes, Flights
from sparring.model.fused.calls import run_on_rows
from sparring.model.fused.entry import takes
from sparring.model.fused.program import Program, Value

HUBER_BETA = 0.05


class Dynamics(nn.Module):
    """Predicts residual motion and event logits, side by side, from latents and all actions."""

    starts_H: Tensor

    def __init__(self, spec: GameSpec, width: int) -> None:
        super().__init__()
        *starts, self.choices = itertools.accumulate((h.size for h in spec.heads), initial=0)
        self.register_buffer("starts_H", torch.tensor(starts), persistent=False)
        self._width, self.joined = width, width + 2 * self.choices
        self.player = _head(
            len(spec.player_features) + self.joined,
            2 * width,
            len(spec.player_motion + spec.player_events),
        )
        inputs = len(spec.projectile_features) + self.joined
        outputs = len(spec.projectile_motion + spec.projectile_events)
        self.projectile = _head(inputs, 2 * width, outputs) if outputs else None

    def join(self, latents_NSD: Tensor, actions_NSH: Tensor) -> Tensor:
        """Each seat's latent, its action, and the mean of the other seats' actions."""
        own_NSL = latents_NSD.new_zeros(*actions_NSH.shape[:2], self.choices)
        own_NSL.scatter_(2, actions_NSH.long() + self.starts_H, 1.0)
        others_NSL = (own_NSL.sum(dim=1, keepdim=True) - own_NSL) / max(own_NSL.shape[1] - 1, 1)
        return torch.cat((latents_NSD, own_NSL, others_NSL), dim=2)

    def predict_players(self, joined_NSF: Tensor, features_NSF: Tensor) -> Tensor:
        return self._predict(self.player, features_NSF, joined_NSF)

    def predict_flights(self, joined_NSF: Tensor, flights: Flights) -> Tensor:
        if self.projectile is None:
            return flights.features[:, :0]
        seats_Q = flights.rows * joined_NSF.shape[1] + flights.seats
        all_BF = joined_NSF.flatten(0, 1)
        # Seats repeat. On each device, only one of these sums their gradients in a fixed order.
        targets_QF = all_BF[seats_Q] if all_BF.is_cuda else all_BF.index_select(0, seats_Q)
        return self._predict(self.projectile, flights.features, targets_QF)

    def _predict(self, head: nn.Module, features_F: Tensor, joined_F: Tensor) -> Tensor:
        if takes(joined_F, self._width):
            return run_on_rows(head, _write_head, (features_F, joined_F))[0]
        predicted_F: Tensor = head(torch.cat((features_F, joined_F), dim=-1))
        return predicted_F


def _write_head(head: nn.Module, program: Program, *inputs: Value) -> list[Value]:
    return [program.layers(program.join(*inputs), head)]


def _head(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, outputs),
    )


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
