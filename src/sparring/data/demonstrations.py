"""Turns the demonstrations that the Godot RL Agents plug-in records into a data set.

Shapes: T decisions of an episode, H action heads.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.files import read_json_values
from sparring.core.provenance import Provenance
from sparring.core.source import Maps
from sparring.core.spaces import EnvSpec, Head
from sparring.data.layout import Rows, field_of, row_fields
from sparring.data.writer import new_data_set
from sparring.errors import SparringError
from sparring.sources.codec import Codec, Misfit
from sparring.sources.spaces import Spaces

MOST_BYTES = 512 << 20
PART = "obs"  # the only one that is recorded


def convert(path: Path, spec: EnvSpec, target: Path, provenance: Provenance) -> None:
    """The file has no rewards, so those of the data set are 0."""
    values = [value for _, value in read_json_values(path, MOST_BYTES)]
    episodes = [episode for value in values if isinstance(value, list) for episode in value]
    for number, episode in enumerate(episodes or [None], 1):
        whole = isinstance(episode, list) and len(episode) >= 2
        if not (whole and all(isinstance(each, list) for each in episode[:2])):
            raise SparringError(
                f"{path} is not a list of [observations, actions], as Godot's recorder writes: "
                f"see episode {number}"
            )
    played = [(n, seen, acted) for n, (seen, acted, *_) in enumerate(episodes, 1) if acted]
    if len(played) < 2:
        raise SparringError(f"{path} has {len(played)} episodes with actions: record 2 or more")
    role, fields = _role_of(path, spec, *played[0][1:]), row_fields(spec, 1, 0)
    with new_data_set(target, spec, fields, Maps().documents(), 0, provenance) as writer:
        for number, seen, acted in played:
            rows: Rows = {
                name: np.zeros((len(acted), *shape), kind) for name, (shape, kind) in fields.items()
            }
            try:
                _fill(rows, spec, role, seen, acted)
            except Misfit as misfit:
                place = f"{path}, episode {number}, step {misfit.row}"
                raise SparringError(f"{place}: {misfit}") from misfit
            writer.append(rows, [len(acted)])


def _role_of(path: Path, spec: EnvSpec, seen: list[Any], acted: list[Any]) -> int:
    """The file names no policy, so the sizes must tell."""
    sizes = tuple(
        len(each[0]) if each and isinstance(each[0], list) else 0 for each in (seen, acted)
    )
    fitting = []
    for at, role in enumerate(Spaces.read(spec.spaces).roles if spec.spaces else ()):
        parts = dict(role.observation.get("parts", ()))
        heads = len((spec.roles or [spec])[at].heads)
        if list(parts) == [PART] and (math.prod(parts[PART].get("shape", ())), heads) == sizes:
            fitting.append(at)
    if len(fitting) != 1:
        raise SparringError(
            f"{path} has {sizes[0]} numbers in an observation and {sizes[1]} in an action, which "
            f"fits {len(fitting)} of the policies of {spec.name}, not one: the recorder keeps only "
            f"the part `{PART}`, and `get_action` must list the actions as they are declared"
        )
    return fitting[0]


def _fill(rows: Rows, spec: EnvSpec, role: int, seen: list[Any], acted: list[Any]) -> None:
    if len(seen) != len(acted) + 1:
        raise Misfit(0, f"it has {len(seen)} observations, for {len(acted)} actions")
    observations = [{PART: each} for each in seen[:-1]]
    for name, values in Codec(Spaces.read(spec.spaces), role).encode(observations, ()).items():
        rows[field_of(name)][:, 0] = values
    own_H = np.flatnonzero(rows["action_masks"][0, 0])
    for t, action in enumerate(acted):
        if not isinstance(action, list) or len(action) != len(own_H):
            raise Misfit(t, f"the action is not a list of {len(own_H)} numbers")
        for index, value in zip(own_H, action, strict=True):
            head = spec.heads[index]
            if not isinstance(value, int | float) or not abs(value) < math.inf:
                raise Misfit(t, f"`{head.name}` is {value!r:.40}, not a number")
            if isinstance(head, Head) and value not in range(head.size):
                raise Misfit(t, f"`{head.name}` is {value}, not a choice from 0 to {head.size - 1}")
            chosen = value if isinstance(head, Head) else min(max(value, head.low), head.high)
            rows["actions"][t, 0, index] = rows["expert_actions"][t, 0, index] = chosen
    rows["agent_skills"][:] = 1
