"""The fields of a data set, and where data sets are kept."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.names import MASKS
from sparring.core.spaces import EnvSpec, Head, Integers
from sparring.games.interface import GameSpec, Snapshot

FORMAT_VERSION = 1
CHUNK_ROWS = 256

Rows = dict[str, NDArray[Any]]
Bounds = NDArray[Any]  # (2, columns)


class Field(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: type


def row_fields(spec: EnvSpec, seats: int, slots: int) -> dict[str, Field]:
    """Everything that is stored for each row: the state before a decision, and what followed.

    A simulated game's state is raw, and its observations are rebuilt. Any other's are stored.
    """
    heads, simulated = len(spec.heads), isinstance(spec, GameSpec)
    whole = np.uint8 if simulated else np.int32
    action = whole if spec.action_dtype == torch.int32 else np.float32
    fields = {
        "actions": Field((seats, heads), action),
        "expert_actions": Field((seats, heads), action),
        "action_masks": Field((seats, heads), np.bool_),
        "rewards": Field((seats,), np.float32),
        "returns": Field((seats,), np.float32),
        "agent_skills": Field((seats,), np.float32),
        "episode_ids": Field((), np.int64),
    }
    if isinstance(spec, GameSpec):
        fields = {
            "tokens": Field((seats, len(spec.token_features)), np.float32),
            **fields,
            "players": Field((seats, len(spec.player_fields)), np.float32),
            "projectiles": Field((slots, len(spec.projectile_fields)), np.float32),
            "private": Field((seats, len(spec.private_fields)), np.float32),
        }
    else:
        for name, like in spec.zeros(1, seats, "cpu").items():
            fields[field_of(name)] = Field(tuple(like.shape[1:]), like.numpy().dtype.type)
    return fields | {"map_ids": Field((), np.int32)}


def field_of(part: str) -> str:
    """Where a part of an observation is stored, if it is."""
    return "action_masks" if part == MASKS else f"observation_{part}"


def state_fields(spec: EnvSpec) -> tuple[str, ...]:
    """What an observation is made from."""
    if isinstance(spec, GameSpec):
        return Snapshot._fields
    return *map(field_of, spec.zeros(0, 0, "meta")), "map_ids"


def training_fields(spec: EnvSpec) -> list[str]:
    followed = "actions", "expert_actions", "action_masks", "returns"
    return list(dict.fromkeys((*state_fields(spec), *followed)))


def feature_lists(spec: EnvSpec) -> dict[str, tuple[str, ...]]:
    """The attributes that name the columns."""
    if not isinstance(spec, GameSpec):
        return {"observation_parts": tuple(f"{name}: {part}" for name, part in spec.parts.items())}
    names = "token_features", "player_fields", "projectile_fields", "private_fields"
    return {name: getattr(spec, name) for name in names}


def index_bounds(spec: EnvSpec, maps: int) -> dict[str, Bounds]:
    """The fields that hold indices: each column's least value, and the first that is too high."""
    choices = [(0, h.size) if isinstance(h, Head) else (-np.inf, np.inf) for h in spec.heads]
    found = {"actions": choices, "expert_actions": choices, "map_ids": [(0, maps)]}
    for name, part in spec.parts.items():
        if isinstance(part, Integers):
            found[field_of(name)] = [(0, count) for count in part.counts]
    return {name: np.array(pairs).T for name, pairs in found.items()}


def row_bytes(fields: dict[str, Field]) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in fields.values())


def data_path(out: Path, run: str = "latest") -> Path:
    return out / "data" / "bc_pretraining" / run / "aggregated_data.h5"


def collected_data_sets(out: Path) -> list[Path]:
    """Each run's own, the newest first, since a run is named by its start. Renamed ones follow."""
    latest = data_path(out)
    found = set(latest.parent.parent.glob(f"*/{latest.name}")) - {latest}
    return sorted(found, key=lambda path: (path.parent.name[:8].isdigit(), path), reverse=True)
