"""Compares a world model's closed-loop rollouts, and two baselines, with what really happened.

Shapes: W windows, R rows of a window, T predicted decisions, S seats, F player fields.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sparring.core.source import Maps
from sparring.games.interface import Game, Snapshot
from sparring.model.imagination import Imagination
from sparring.model.networks.world_model import WorldModel

CONTEXT, STEPS = 16, 50  # decisions
MODEL, STILL, COASTING = "model", "standing_still", "constant_velocity"
BASELINES = (STILL, COASTING)
WHOLE, MARKED_STEPS = "all steps", (1, 5, 12, 25, 50)


@dataclass(frozen=True)
class Rollouts:
    """On the CPU."""

    map_ids: Tensor  # (W,)
    truth: Tensor  # (W, T + 1, S, F): the start, then what followed
    errors: Mapping[str, Tensor]  # (W, T, S, F) by predictor: predicted less true, across the wrap
    counted: Tensor  # (W, T): until the match ends, or chance respawns a player
    scales: Tensor  # (F,)

    @classmethod
    def join(cls, parts: Sequence["Rollouts"]) -> "Rollouts":
        return cls(
            torch.cat([part.map_ids for part in parts]),
            torch.cat([part.truth for part in parts]),
            {name: torch.cat([part.errors[name] for part in parts]) for name in parts[0].errors},
            torch.cat([part.counted for part in parts]),
            parts[0].scales,
        )

    def distances(self, predictor: str) -> Tensor:
        """WT: pixels from the true position, as the mean over the seats."""
        distances_WTS: Tensor = self.errors[predictor][..., :2].norm(dim=3)
        return distances_WTS.mean(dim=2)

    def squared_errors(self, predictor: str) -> Tensor:
        """WT: the mean over seats and fields, each field in units of its usual size."""
        return (self.errors[predictor] / self.scales).square().mean(dim=(2, 3))

    def mean(self, values_WT: Tensor) -> float:
        """NaN if no row counts."""
        return float(values_WT[self.counted].double().mean())

    def by_step(self, values_WT: Tensor) -> list[float]:
        """NaN at a step that no window reaches."""
        totals_T = values_WT.double().where(self.counted, 0).sum(dim=0)
        return (totals_T / self.counted.sum(dim=0)).tolist()


def roll_out(
    model: WorldModel, game: Game, maps: Maps, rows_WR: Mapping[str, Tensor], context: int
) -> Rollouts:
    """`rows_WR` has a Snapshot's fields, `actions` and `first`, which marks a new match.

    The model sees `context` rows and the start. Of the rest, it is given the actions alone.
    """
    rows_WR = {name: values.to(model.device) for name, values in rows_WR.items()}
    past = Snapshot._make(rows_WR[name][:, : context + 1] for name in Snapshot._fields)
    imagination = Imagination(model, game, maps, past, rows_WR["first"][:, : context + 1])
    transitions = game.transitions(maps, model.device)
    truth_WTSF, map_ids_W = rows_WR["players"][:, context:], past.map_ids[:, -1]

    imagined, coasted = [], [truth_WTSF[:, 0]]
    for actions_WSH in rows_WR["actions"][:, context:-1].unbind(1):
        imagination.step(actions_WSH)
        imagined.append(imagination.snapshot.players)
        coasted.append(transitions.coast(coasted[-1]))
    predictions = {
        MODEL: torch.stack(imagined, dim=1),
        STILL: truth_WTSF[:, :1],
        COASTING: torch.stack(coasted[1:], dim=1),
    }
    errors = {
        name: transitions.difference(truth_WTSF[:, 1:], predicted_WTSF, map_ids_W).cpu()
        for name, predicted_WTSF in predictions.items()
    }
    respawned_WT = transitions.respawned(truth_WTSF[:, :-1], truth_WTSF[:, 1:]).any(dim=2)
    counted_WT = (respawned_WT | rows_WR["first"][:, context + 1 :]).cumsum(dim=1) == 0
    scales_F = transitions.player_scales.cpu()
    return Rollouts(map_ids_W.cpu(), truth_WTSF.cpu(), errors, counted_WT.cpu(), scales_F)


@dataclass(frozen=True)
class RolloutScore:
    """Mean distances in pixels, by predictor."""

    windows: int
    rows: int
    errors: dict[str, dict[str, float]]  # over WHOLE, and at each marked step that was reached
    by_step: dict[str, list[float]]

    @property
    def spans(self) -> list[str]:
        return list(self.errors[MODEL])

    def baseline(self, span: str) -> float:
        return min(self.errors[name][span] for name in BASELINES)

    def fields(self) -> dict[str, Any]:
        """For a JSON report, in which a step that no window reached is null."""
        steps = {
            name: [None if math.isnan(error) else error for error in errors]
            for name, errors in self.by_step.items()
        }
        return {
            "rollout_error_px": self.errors[MODEL][WHOLE],
            "baseline_error_px": self.baseline(WHOLE),
            "baseline": min(BASELINES, key=lambda name: self.errors[name][WHOLE]),
            "windows": self.windows,
            "rows": self.rows,
            "error_px_by_step": steps,
        }


def score(rollouts: Rollouts) -> RolloutScore:
    errors, by_step = {}, {}
    reached = int(rollouts.counted.any(dim=0).sum())
    for name in rollouts.errors:
        distances_WT = rollouts.distances(name)
        by_step[name] = rollouts.by_step(distances_WT)
        errors[name] = {WHOLE: rollouts.mean(distances_WT)} | {
            f"step {step}": by_step[name][step - 1] for step in MARKED_STEPS if step <= reached
        }
    return RolloutScore(len(rollouts.counted), int(rollouts.counted.sum()), errors, by_step)
