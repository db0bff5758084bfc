"""Turns what a Gymnasium space holds into a spec's parts, and a spec's heads back into that.

A space is first written as JSON, which is stored with the weights. So a bot plays without the game.
"""

import functools
import json
import math
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import (
    LEGAL,
    MASKS,
    Continuous,
    EntitySet,
    EnvSpec,
    Head,
    Image,
    Integers,
    Part,
    Vector,
)
from sparring.errors import SparringError

ACTION_MASK = "action_mask"  # the key, of an observation or an info, that marks the legal choices
MOST_ENTITIES = 32  # of a Sequence
MOST_CHOICES = 1 << 16  # of a head or an integer
UNBOUNDED = 1e9  # a range this wide, such as that of float32, is no bound
RESERVED = (MASKS, LEGAL, "first", "state", "logits", "value", "next_state")

Space = dict[str, Any]
Path = tuple[str | int, ...]


def describe(space: Any) -> Space:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {"kind": "dict", "parts": [[key, describe(each)] for key, each in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "parts": [[at, describe(each)] for at, each in enumerate(space)]}
    if isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box):
        return {"kind": "sequence", "shape": list(space.feature_space.shape)}
    array = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        low, high = (_shortest(each.astype(float)) for each in (space.low, space.high))
        return {"kind": "box", "low": low, "high": high, **array}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "choices", "counts": [2] * math.prod(space.shape), "starts": 0, **array}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        if counts.max() <= MOST_CHOICES:
            return {
                "kind": "choices",
                "counts": counts.tolist(),
                "starts": _shortest(space.start),
                **array,
            }
    raise SparringError(
        f"the space {space} is not supported: use Box, Dict, Tuple, a Sequence of Box, "
        f"MultiBinary, or Discrete or MultiDiscrete of up to {MOST_CHOICES:,} choices"
    )


class Codec:
    def __init__(self, name: str, spaces: str) -> None:
        """`spaces` is JSON of `observation` and `action`, and of `legal_masks` as true or false."""
        found = json.loads(spaces)
        self._action = found["action"]
        self._leaves = {
            name: (path, leaf, _part(leaf))
            for name, path, leaf in _named(found["observation"], "observation")
            if path[:1] != (ACTION_MASK,)
        }
        heads = tuple(h for n, _, leaf in _named(self._action, "action") for h in _heads(n, leaf))
        parts = {name: part for name, (_, _, part) in self._leaves.items()}
        self.spec = EnvSpec(
            name=name, parts=parts, heads=heads, legal_masks=found["legal_masks"], spaces=spaces
        )
        self._chosen_L = np.repeat([isinstance(h, Head) for h in heads], [h.size for h in heads])

    def encode(self, observation: Any, info: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """One seat's parts and masks."""
        encoded: dict[str, NDArray[Any]] = {MASKS: np.ones(len(self.spec.heads), bool)}
        for name, (path, leaf, part) in self._leaves.items():
            try:
                encoded[name] = _encoded(_at(observation, path), leaf, part)
            except (LookupError, TypeError, ValueError) as error:
                raise SparringError(
                    f"{self.spec.name}: `{name}` does not fit its space: {error}"
                ) from error
        if self.spec.legal_masks:
            encoded[LEGAL] = np.ones(self.spec.logits, bool)
        if (mask := action_mask(observation, info)) is not None:
            marks = self._marks(mask)
            encoded[LEGAL][self._chosen_L] = marks
        return encoded

    def decode(self, action_H: NDArray[Any]) -> Any:
        return _decoded(self._action, iter(action_H.tolist()))

    def _marks(self, mask: Any) -> NDArray[Any]:
        """One for each choice. The mask is flat, or nested as the action space is."""
        where = f"{self.spec.name}: {ACTION_MASK}"
        if not self.spec.legal_masks:
            raise SparringError(f"{where} must come with the first observation too, from reset")
        try:
            if isinstance(mask, Mapping):
                mask = [_at(mask, path) for path, leaf in _leaves(self._action) if "counts" in leaf]
            marks = _flat(mask)
        except (LookupError, TypeError, ValueError) as error:
            raise SparringError(f"{where} does not fit the action space: {error!r}") from error
        if len(marks) != (choices := self._chosen_L.sum()):
            raise SparringError(f"{where} has {len(marks)} marks, for {choices} choices")
        return marks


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


def _shortest(bounds: Any) -> Any:
    """One number if all are the same, as an image's are."""
    values = np.ravel(bounds)
    return values[0].item() if (values == values[0]).all() else values.tolist()


def _leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if "parts" not in space:
        yield path, space
    for key, each in space.get("parts", ()):
        yield from _leaves(each, (*path, key))


def _named(space: Space, whole: str) -> Iterator[tuple[str, Path, Space]]:
    """A name is also that of a network's module, a data set's field and an export's input."""
    taken = set(RESERVED)
    for path, leaf in _leaves(space):
        name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII)
        name = name if name[:1].isalpha() else f"{whole}_{name}".rstrip("_")
        while name in taken:
            name += "_"
        taken.add(name)
        yield name, path, leaf


def _part(leaf: Space) -> Part:
    shape = leaf["shape"]
    if leaf["kind"] == "choices":
        return Integers(tuple(leaf["counts"]))
    if leaf["kind"] == "sequence":
        return EntitySet(MOST_ENTITIES, 1 + math.prod(shape))
    if leaf["dtype"] in ("uint8", "bool") and len(shape) in (2, 3) and sorted(shape)[-2] >= 5:
        return Image(*(shape[1:] + shape[:1] if _channels_first(shape) else [*shape, 1][:3]))
    return Vector(math.prod(shape))


def _channels_first(shape: list[int]) -> bool:
    return len(shape) == 3 and shape[0] < min(shape[1:])


def _encoded(value: Any, leaf: Space, part: Part) -> NDArray[Any]:
    if isinstance(part, Integers):
        indices = np.reshape(value, part.shape) - leaf["starts"]
        if not ((indices >= 0) & (indices < part.counts)).all():
            raise ValueError(f"it is {value}")
        return np.asarray(indices, np.int32)
    if isinstance(part, Image):
        pixels = np.reshape(value, leaf["shape"]) * (255 // max(1, int(np.max(leaf["high"]))))
        pixels = np.moveaxis(pixels, 0, 2) if _channels_first(leaf["shape"]) else pixels
        return np.asarray(pixels, np.uint8).reshape(part.shape)
    if isinstance(part, EntitySet):
        if len(value) > part.rows:
            raise ValueError(f"it has {len(value)} entities, and the limit is {part.rows}")
        numbers = np.zeros(part.shape, np.float32)
        numbers[: len(value), 0] = 1
        numbers[: len(value), 1:] = np.reshape(value, (len(value), part.columns - 1))
    else:
        numbers = np.asarray(value, np.float32).reshape(part.shape)
    if not np.isfinite(numbers).all():
        raise ValueError("it holds NaN or infinity")
    return numbers


def _heads(name: str, leaf: Space) -> list[Head | Continuous]:
    if leaf["kind"] == "sequence":
        raise SparringError("an action space cannot hold a Sequence")
    count = math.prod(leaf["shape"])
    names = [f"{name}.{at}" for at in range(count)] if count > 1 else [name]
    if leaf["kind"] == "choices":
        return list(map(Head, names, leaf["counts"]))
    lows, highs = (np.broadcast_to(leaf[key], count).tolist() for key in ("low", "high"))
    return list(map(_continuous, names, lows, highs))


def _continuous(name: str, low: float, high: float) -> Continuous:
    """A head's bounds also set its scale. Without both, it has that of most others, within any."""
    if 0 < high - low < UNBOUNDED:
        return Continuous(name, low, high)
    centre = min(max(0.0, low + 1), high - 1)
    return Continuous(name, centre - 1, centre + 1)


def _decoded(space: Space, numbers: Iterator[float]) -> Any:
    if "parts" in space:
        parts = {key: _decoded(each, numbers) for key, each in space["parts"]}
        return parts if space["kind"] == "dict" else tuple(parts.values())
    values = np.array([next(numbers) for _ in range(math.prod(space["shape"]))])
    if space["kind"] == "choices":
        values = values + space["starts"]
        if not space["shape"]:
            return int(values[0])
    else:
        values = values.clip(space["low"], space["high"])
        values = values if space["dtype"].startswith("float") else values.round()
    return values.astype(space["dtype"]).reshape(space["shape"])
