"""Turns a role's observations into a spec's parts, and a spec's heads back into its actions.

Shapes: N observers, H heads of all roles, L logits of all heads.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.names import LEGAL, MASKS, ROLE
from sparring.sources.spaces import (
    ACTION_MASK,
    MOST_ENTITIES,
    Leaf,
    Path,
    Space,
    Spaces,
    action_leaves,
    channels_first,
    image_shape,
    observed_leaves,
)

Parts = dict[str, NDArray[Any]]
FAULTS = LookupError, TypeError, ValueError, OverflowError


class Misfit(Exception):
    """Says which part of an observation is wrong, and how."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class Codec:
    def __init__(self, spaces: Spaces, role: int) -> None:
        acted = action_leaves(spaces)
        self._seen, self._acted = observed_leaves(spaces)[role], acted[role]
        self._action, self._legal_masks = spaces.roles[role].action, spaces.legal_masks
        # A continuous head has two logits, and no choices.
        heads = [
            (owner == role, count)
            for owner, own in enumerate(acted)
            for leaf in own
            for count in leaf.space.get("counts") or [0] * math.prod(leaf.space["shape"])
        ]
        own_H, counts_H = map(np.array, zip(*heads, strict=True))
        self._first_head = int(own_H.argmax())
        self._chosen_L = np.repeat(own_H & (counts_H > 0), np.where(counts_H, counts_H, 2))
        self._same: Parts = {MASKS: own_H[None]}
        if len(spaces.roles) > 1:
            self._same[ROLE] = np.eye(len(spaces.roles), dtype=np.float32)[role, None]

    def encode(self, observations: Sequence[Any], infos: Sequence[Mapping[str, Any]]) -> Parts:
        """The role's own parts, and the masks. Each has N rows, or one that stands for all."""
        parts = self._same | {leaf.name: _part(leaf, observations) for leaf in self._seen}
        if self._legal_masks:
            parts[LEGAL] = np.ones((len(observations), len(self._chosen_L)), bool)
        for row, info in enumerate(infos):
            if self._legal_masks or ACTION_MASK in info:
                self._mark(parts, row, action_mask(observations[row], info))
        return parts

    def decode(self, actions_NH: NDArray[Any]) -> list[Any]:
        """Each observer's action, as its game takes it."""
        return _split(self._action, iter(self.action_arrays(actions_NH)))

    def action_arrays(self, actions_NH: NDArray[Any]) -> list[NDArray[Any]]:
        """One for each leaf of the action space, with N rows."""
        arrays, start = [], self._first_head
        for _, _, space in self._acted:
            values = actions_NH[:, start : (start := start + math.prod(space["shape"]))]
            if space["kind"] == "choices":
                values = values + space["starts"]
            else:
                values = np.minimum(np.maximum(values, space["low"]), space["high"])
                values = values if space["dtype"].startswith("float") else values.round()
            arrays.append(values.astype(space["dtype"]).reshape(-1, *space["shape"]))
        return arrays

    def _mark(self, parts: Parts, row: int, mask: Any) -> None:
        """The mask is flat, or nested as the action space is."""
        if mask is None:
            return
        if not self._legal_masks:
            raise Misfit(row, f"{ACTION_MASK} must come with the first observation too, from reset")
        try:
            if isinstance(mask, Mapping):
                mask = [_at(mask, leaf.path) for leaf in self._acted if "counts" in leaf.space]
            marks = _flat(mask)
        except FAULTS as error:
            raise Misfit(row, f"{ACTION_MASK} does not fit the action space: {error!r}") from error
        if len(marks) != (count := self._chosen_L.sum()):
            raise Misfit(row, f"{ACTION_MASK} has {len(marks)} marks, for {count} choices")
        parts[LEGAL][row, self._chosen_L] = marks


def codecs_of(spaces: Spaces) -> list[Codec]:
    return [Codec(spaces, role) for role in range(len(spaces.roles))]


def action_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    inside = isinstance(observation, Mapping) and ACTION_MASK in observation
    return (observation if inside else info).get(ACTION_MASK)


def _at(value: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, value)


def _flat(mask: Any) -> NDArray[np.bool_]:
    """None stands for a Box, as in Gymnasium."""
    if isinstance(mask, tuple | list):
        return np.concatenate([_flat(each) for each in mask if each is not None])
    return np.ravel(mask).astype(float).astype(bool)


def _part(leaf: Leaf, observations: Sequence[Any]) -> NDArray[Any]:
    """All at once, or else one by one, which shows whose is wrong."""

    def encoded(some: Sequence[Any]) -> NDArray[Any]:
        return _encoded([_at(each, leaf.path) for each in some] if leaf.path else some, leaf.space)

    try:
        return encoded(observations)
    except FAULTS:
        rows = []
        for row, observation in enumerate(observations):
            try:
                rows.append(encoded([observation]))
            except FAULTS as error:
                cause = "it is missing" if isinstance(error, LookupError) else error
                raise Misfit(row, f"`{leaf.name}` does not fit its space: {cause}") from error
        return np.concatenate(rows)


def _encoded(values: Sequence[Any], space: Space) -> NDArray[Any]:
    if space["kind"] == "sequence":
        numbers = np.stack([_entities(each, math.prod(space["shape"])) for each in values])
    elif shape := image_shape(space):
        return _pixels(values, space).reshape(-1, *shape)
    else:
        numbers = _shaped(np.asarray(values, np.float32), space).reshape(len(values), -1)
    if not np.isfinite(numbers).all():
        raise ValueError("it holds NaN or infinity")
    if space["kind"] != "choices":
        return numbers
    indices = np.reshape(values, numbers.shape) - space["starts"]
    if not ((indices >= 0) & (indices < space["counts"])).all():
        raise ValueError(f"it is {values[0]}")
    return np.asarray(indices, np.int32)


def _shaped(values: NDArray[Any], space: Space) -> NDArray[Any]:
    """A flat list will do for any shape, and dimensions of 1 do not matter."""
    found, right = ([n for n in shape if n != 1] for shape in (values.shape[1:], space["shape"]))
    if found not in (right, [math.prod(right)]):
        raise ValueError(f"its shape is {values.shape[1:]}, not {tuple(space['shape'])}")
    return values.reshape(-1, *space["shape"])


def _pixels(values: Sequence[Any], space: Space) -> NDArray[np.uint8]:
    if "hex" in space:
        if values[0] is None:
            raise ValueError("the game drew no picture: it needs a display")
        raw = np.array([np.frombuffer(bytes.fromhex(each), space["hex"]) for each in values])
        if space["shape"][2] == 3 and raw.shape[1] == 4 * math.prod(space["shape"][:2]):
            raw = raw.reshape(len(raw), -1, 4)[..., :3].reshape(len(raw), -1)  # OpenGL adds alpha
        values = raw if raw.dtype == np.uint8 else (raw.clip(0, 1) * 255).round()  # type: ignore[assignment]
    pixels = _shaped(np.asarray(values), space)
    if pixels.dtype.kind not in "biu" and not np.isfinite(pixels).all():
        raise ValueError("it holds NaN or infinity")
    pixels = pixels.astype(np.uint8) * np.uint8(255 // max(1, int(np.max(space["high"]))))
    return np.moveaxis(pixels, 1, 3) if channels_first(space) else pixels


def _entities(entities: Sequence[Any], columns: int) -> NDArray[np.float32]:
    if (count := len(entities)) > MOST_ENTITIES:
        raise ValueError(f"it has {count} entities, and the limit is {MOST_ENTITIES}")
    rows = np.zeros((MOST_ENTITIES, 1 + columns), np.float32)
    rows[:count, 0], rows[:count, 1:] = 1, np.reshape(entities, (count, columns))
    return rows


def _split(space: Space, arrays: Iterator[NDArray[Any]]) -> list[Any]:
    if "parts" not in space:
        values = next(arrays)
        return values.tolist() if space["kind"] == "choices" and values.ndim == 1 else list(values)
    keys = [key for key, _ in space["parts"]]
    rows = zip(*[_split(each, arrays) for _, each in space["parts"]], strict=True)
    return [dict(zip(keys, row, strict=True)) if space["kind"] == "dict" else row for row in rows]
