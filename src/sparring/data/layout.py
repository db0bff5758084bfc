"""The fields of a data set, and where data sets are kept."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.games.interface import GameSpec

FORMAT_VERSION = 1
CHUNK_ROWS = 256
FEATURE_LISTS = ("token_features", "player_fields", "projectile_fields", "private_fields")

Rows = dict[str, NDArray[Any]]


class Field(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: type


def row_fields(spec: GameSpec, seats: int, slots: int) -> dict[str, Field]:
    """Everything that is stored for each row: the state before a decision, and what followed."""
    heads = len(spec.heads)
    return {
        "tokens": Field((seats, len(spec.token_features)), np.float32),
        "actions": Field((seats, heads), np.uint8),
        "expert_actions": Field((seats, heads), np.uint8),
        "action_masks": Field((seats, heads), np.bool_),
        "rewards": Field((seats,), np.float32),
        "returns": Field((seats,), np.float32),
        "agent_skills": Field((seats,), np.float32),
        "episode_ids": Field((), np.int64),
        "players": Field((seats, len(spec.player_fields)), np.float32),
        "projectiles": Field((slots, len(spec.projectile_fields)), np.float32),
        "private": Field((seats, len(spec.private_fields)), np.float32),
        "map_ids": Field((), np.int32),
    }


def index_tops(spec: GameSpec, maps: int) -> dict[str, NDArray[np.int64]]:
    """The fields that are indices, and how many things each column chooses among."""
    sizes = np.array([head.size for head in spec.heads])
    return {"actions": sizes, "expert_actions": sizes, "map_ids": np.array([maps])}


def row_bytes(fields: dict[str, Field]) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in fields.values())


def data_path(out: Path, run: str = "latest") -> Path:
    return out / "data" / "bc_pretraining" / run / "aggregated_data.h5"


def collected_data_sets(out: Path) -> list[Path]:
    """Each run's own, the newest first, since a run is named by its start. Renamed ones follow."""
    latest = data_path(out)
    found = set(latest.parent.parent.glob(f"*/{latest.name}")) - {latest}
    return sorted(found, key=lambda path: (path.parent.name[:8].isdigit(), path), reverse=True)
