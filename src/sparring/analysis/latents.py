"""Samples the backbone's latents on recorded matches, with what was true of each.

Shapes: T decisions, S seats, D width, N points (one seat at one decision).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.data.reader import DataSet
from sparring.games.interface import Game, GameObservation, GameSpec, Snapshot
from sparring.model.networks.policy import Policy

VALUE, RETURN, EXPERT = "value", "return", "expert_"
POINTS_PER_MATCH = 40  # neighbours in time are alike, and many would draw each match as a thread
SEGMENT = 256  # decisions at once, which bounds the memory that a long match takes


@dataclass(frozen=True)
class Latents:
    points_ND: NDArray[np.float32]
    features: dict[str, NDArray[Any]]  # each N long; NaN where a head could have no effect
    matches: int


def feature_names(spec: GameSpec) -> list[str]:
    """Everything that can colour a point."""
    experts = (EXPERT + head.name for head in spec.heads)
    return list(dict.fromkeys((VALUE, RETURN, *experts, *spec.player_fields, *spec.token_features)))


def default_features(spec: GameSpec) -> list[str]:
    experts = (EXPERT + head.name for head in spec.heads if head.only_when is None)
    return [VALUE, *experts, *spec.player_fields]


@torch.no_grad()
def sample_latents(
    model: Policy, game: Game, data: DataSet, names: Sequence[str], points: int, seed: int
) -> Latents:
    """Up to `points` points. Each match is played from its start, so that memory is as in use."""
    rng = np.random.default_rng(seed)
    each = max(POINTS_PER_MATCH, math.ceil(points / len(data.lengths)))
    parts: list[tuple[Tensor, dict[str, Tensor]]] = []
    for match in rng.permutation(len(data.lengths)):
        latents_ND, features = _play(model, game, data, int(match))
        chosen = torch.from_numpy(rng.permutation(len(latents_ND))[: min(each, points)])
        parts.append((latents_ND[chosen], {name: features[name][chosen] for name in names}))
        points -= len(chosen)
        if not points:
            break
    return Latents(
        torch.cat([latents_ND for latents_ND, _ in parts]).numpy(),
        {name: torch.cat([part[name] for _, part in parts]).numpy() for name in names},
        len(parts),
    )


def _play(model: Policy, game: Game, data: DataSet, match: int) -> tuple[Tensor, dict[str, Tensor]]:
    spec, start, length = game.spec, int(data.starts[match]), int(data.lengths[match])
    rows = {name: torch.from_numpy(row) for name, row in data.read(start, start + length).items()}
    observation = game.observe(Snapshot(*(rows[name] for name in Snapshot._fields)), data.maps)
    state, segments = model.initial_state(1, observation.tokens.shape[1]), []
    for moments_T in torch.arange(length).split(SEGMENT):
        seen_1T = GameObservation(*(part[moments_T[None]] for part in observation)).named()
        _, values_1TS, latents_1TSD, state, _ = model.evaluate_actions(
            seen_1T, moments_T[None] == 0, state, latents=True, remember=True
        )
        segments.append((values_1TS, latents_1TSD))
    values_TS, latents_TSD = (torch.cat(each, dim=1)[0] for each in zip(*segments, strict=True))

    experts_TSH = rows["expert_actions"].float().where(rows["action_masks"], torch.nan)
    # Raw state comes after the tokens, so that a name in both is shown in the game's own units.
    features = {
        **dict(zip(spec.token_features, observation.tokens.unbind(-1), strict=True)),
        **dict(zip(spec.player_fields, rows["players"].unbind(-1), strict=True)),
        **{EXPERT + head.name: experts_TSH[..., index] for index, head in enumerate(spec.heads)},
        VALUE: values_TS,
        RETURN: rows["returns"],
    }
    return latents_TSD.flatten(0, 1), {name: part.flatten() for name, part in features.items()}
