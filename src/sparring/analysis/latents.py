"""Samples the backbone's latents on recorded matches, with what was true of each.

Shapes: T decisions, S seats, D width, N points (one seat at one decision).
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.source import Source
from sparring.core.spaces import EnvSpec, Integers, Observation, Vector
from sparring.data.layout import field_of
from sparring.data.reader import DataSet
from sparring.games.interface import Game, GameSpec, Snapshot
from sparring.model.networks.policy import Policy

VALUE, RETURN, EXPERT = "value", "return", "expert_"
POINTS_PER_MATCH = 40  # neighbours in time are alike, and many would draw each match as a thread
DEFAULT_COLUMNS = 8  # of an observation whose columns have no names
SEGMENT = 256  # decisions at once, which bounds the memory that a long match takes


@dataclass(frozen=True)
class Latents:
    points_ND: NDArray[np.float32]
    features: dict[str, NDArray[Any]]  # each N long; NaN where a head could have no effect
    matches: int


def feature_names(spec: EnvSpec) -> list[str]:
    """Everything that can colour a point."""
    experts = (EXPERT + head.name for head in spec.heads)
    columns = itertools.chain(*_columns(spec).values())
    return list(dict.fromkeys((VALUE, RETURN, *experts, *columns)))


def default_features(spec: EnvSpec) -> list[str]:
    experts = (EXPERT + head.name for head in spec.heads if head.only_when is None)
    if isinstance(spec, GameSpec):
        return [VALUE, *experts, *spec.player_fields]
    columns = itertools.chain(*_columns(spec).values())
    return [VALUE, *experts, *itertools.islice(columns, DEFAULT_COLUMNS)]


def _columns(spec: EnvSpec) -> dict[str, Sequence[str]]:
    """Their names, by part or by field."""
    if isinstance(spec, GameSpec):
        return {"players": spec.player_fields, "tokens": spec.token_features}
    flat = ((n, part) for n, part in spec.parts.items() if isinstance(part, Vector | Integers))
    return {name: [f"{name}.{at}" for at in range(part.shape[0])] for name, part in flat}


@torch.no_grad()
def sample_latents(
    model: Policy, game: Source, data: DataSet, names: Sequence[str], points: int, seed: int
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


def _play(
    model: Policy, game: Source, data: DataSet, match: int
) -> tuple[Tensor, dict[str, Tensor]]:
    spec, start, length = game.spec, int(data.starts[match]), int(data.lengths[match])
    rows = {name: torch.from_numpy(row) for name, row in data.read(start, start + length).items()}
    if isinstance(game, Game):
        seen_T = game.observe(Snapshot(*(rows[n] for n in Snapshot._fields)), data.maps).named()
    else:
        seen_T = Observation((name, rows[field_of(name)]) for name in spec.zeros(0, 0, "meta"))
    state, segments = model.initial_state(1, seen_T.batch_shape[1]), []
    for moments_1T in torch.arange(length)[None].split(SEGMENT, dim=1):
        seen_1T = seen_T.map(operator.itemgetter(moments_1T))
        _, values_1TS, latents_1TSD, state, _ = model.evaluate_actions(
            seen_1T, moments_1T == 0, state, latents=True, remember=True
        )
        segments.append((values_1TS, latents_1TSD))
    values_TS, latents_TSD = (torch.cat(each, dim=1)[0] for each in zip(*segments, strict=True))

    experts_TSH = rows["expert_actions"].float().where(rows["action_masks"], torch.nan)
    features = {VALUE: values_TS, RETURN: rows["returns"]}
    features |= {EXPERT + head.name: experts_TSH[..., at] for at, head in enumerate(spec.heads)}
    # Raw state comes before the tokens, so that a name in both is shown in the game's own units.
    for part, names in _columns(spec).items():
        features = dict(zip(names, (rows | seen_T)[part].unbind(-1), strict=True)) | features
    return latents_TSD.flatten(0, 1), {name: part.flatten() for name, part in features.items()}
