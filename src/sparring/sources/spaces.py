"""A game's spaces as JSON, which is stored with the weights, so that a bot plays without the game.

Worker processes import this, so it does without torch.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparring.core.names import JOINED, LEGAL, MASKS, ROLE
from sparring.errors import SparringError

ACTION_MASK = "action_mask"  # the key, of an observation or an info, that marks the legal choices
MOST_ENTITIES = 32  # of a Sequence
MOST_CHOICES = 1 << 16  # of a head or an integer
MOST_NUMBERS = 1 << 22  # of one part
MOST_ROLES = 8
RESERVED = (MASKS, LEGAL, JOINED, ROLE, "first", "state", "logits", "value", "next_state")

Space = dict[str, Any]
Path = tuple[str | int, ...]


class Role(NamedTuple):
    """The seats of one role share a policy."""

    name: str
    observation: Space
    action: Space


class Spaces(NamedTuple):
    roles: Sequence[Role]
    legal_masks: bool = False
    agents: Mapping[str, int] | None = None  # each one's role, in a game that names them
    joins: bool = False  # agents may enter an episode that is under way

    def text(self) -> str:
        return json.dumps(self._asdict() | {"roles": [role._asdict() for role in self.roles]})

    @classmethod
    def read(cls, text: str) -> "Spaces":
        found = json.loads(text)
        return cls(**found | {"roles": [Role(**role) for role in found["roles"]]})


class Leaf(NamedTuple):
    name: str  # also that of a network's module, a data set's field and an export's input
    path: Path
    space: Space


def describe(space: Any) -> Space:
    """Of a Gymnasium space."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        return {"kind": "dict", "parts": [[key, describe(each)] for key, each in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "parts": [[at, describe(each)] for at, each in enumerate(space)]}
    if isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box):
        return {"kind": "sequence", "shape": list(space.feature_space.shape)}
    if getattr(getattr(space, "dtype", None), "kind", None) == "U":
        return {"kind": "text"}
    if isinstance(space, spaces.Box):
        low, high = (_shortest(each.astype(float)) for each in (space.low, space.high))
        return box(space.shape, low, high, str(space.dtype))
    if isinstance(space, spaces.MultiBinary):
        return choices([2] * math.prod(space.shape), space.shape, 0, str(space.dtype))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        return choices(counts, space.shape or (), _shortest(space.start), str(space.dtype))
    raise SparringError(
        f"the space {space!r:.80} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary, "
        "Dict, Tuple, or a Sequence of Box"
    )


def box(shape: Sequence[int], low: Any, high: Any, dtype: str) -> Space:
    if not 0 < math.prod(shape) <= MOST_NUMBERS or min(shape, default=1) < 1:
        raise SparringError(
            f"a box of the shape {tuple(shape)} is not supported: give it 1 to {MOST_NUMBERS:,} "
            "numbers"
        )
    return {"kind": "box", "shape": list(shape), "dtype": dtype, "low": low, "high": high}


def choices(counts: Sequence[int], shape: Sequence[int], starts: Any, dtype: str) -> Space:
    if not all(1 <= count <= MOST_CHOICES for count in counts):
        raise SparringError(
            f"a space of {max(counts):,} choices is not supported: give it 1 to {MOST_CHOICES:,}"
        )
    shape = list(shape)
    return {"kind": "choices", "shape": shape, "dtype": dtype, "counts": counts, "starts": starts}


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if "parts" not in space:
        yield path, space
    for key, each in space.get("parts", ()):
        yield from leaves(each, (*path, key))


def observed_leaves(spaces: Spaces) -> list[list[Leaf]]:
    """By role. No network reads text."""
    found = _named(spaces, "observation")
    read = [
        [leaf for leaf in own if leaf.path[:1] != (ACTION_MASK,) and leaf.space["kind"] != "text"]
        for own in found
    ]
    if not all(read):
        raise SparringError("an observation has no part that a network can read: give it numbers")
    return read


def action_leaves(spaces: Spaces) -> list[list[Leaf]]:
    found = _named(spaces, "action")
    kinds = {leaf.space["kind"] for own in found for leaf in own}
    if not all(found) or kinds - {"box", "choices"}:
        raise SparringError(
            "an action space cannot be empty, or hold a Sequence or text: use Box, Discrete, "
            "MultiDiscrete or MultiBinary"
        )
    return found


def image_shape(space: Space) -> tuple[int, int, int] | None:
    """Height, width and channels, if it is a picture."""
    shape = space["shape"]
    grid = space.get("dtype") in ("uint8", "bool") and len(shape) in (2, 3)
    if space["kind"] != "box" or not ("hex" in space or (grid and sorted(shape)[-2] >= 5)):
        return None
    height, width, channels = shape[1:] + shape[:1] if channels_first(space) else [*shape, 1][:3]
    return height, width, channels


def channels_first(space: Space) -> bool:
    shape = space["shape"]
    return "hex" not in space and len(shape) == 3 and shape[0] < min(shape[1:])


def _named(spaces: Spaces, whole: str) -> list[list[Leaf]]:
    taken, found = set(RESERVED), list[list[Leaf]]()
    for role in spaces.roles:
        found.append([])
        for path, space in leaves(getattr(role, whole)):
            words = (role.name, *(path or [whole])) if len(spaces.roles) > 1 else path
            name = re.sub(r"\W", "_", "_".join(map(str, words)), flags=re.ASCII)
            name = name if name[:1].isalpha() else f"{whole}_{name}".rstrip("_")
            while name in taken:
                name += "_"
            taken.add(name)
            found[-1].append(Leaf(name, path, space))
    return found


def _shortest(bounds: Any) -> Any:
    """One number if all are the same, as an image's are."""
    values = np.ravel(bounds)
    return values[0].item() if len(set(values.tolist())) == 1 else values.tolist()
