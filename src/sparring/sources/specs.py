"""The parts and heads that a game's spaces give a network."""

import math

import numpy as np

from sparring.core.names import ROLE
from sparring.core.spaces import Continuous, EntitySet, EnvSpec, Head, Image, Integers, Part, Vector
from sparring.sources.spaces import (
    MOST_ENTITIES,
    Leaf,
    Space,
    Spaces,
    action_leaves,
    image_shape,
    observed_leaves,
)

UNBOUNDED = 1e9  # a range this wide, such as that of float32, is no bound


def spec_of(name: str, text: str) -> EnvSpec:
    """`text` is that of a `Spaces`. With several roles, it has the parts and heads of them all."""
    spaces = Spaces.read(text)

    def made(name: str, seen: list[Leaf], acted: list[Leaf], *roles: EnvSpec) -> EnvSpec:
        parts = {leaf.name: _part(leaf.space) for leaf in seen}
        return EnvSpec(
            name=name,
            parts=parts | ({ROLE: Vector(len(roles))} if roles else {}),
            heads=tuple(head for leaf in acted for head in _heads(leaf)),
            legal_masks=spaces.legal_masks,
            joins=spaces.joins,
            roles=roles,
            spaces=text,
        )

    seen, acted = observed_leaves(spaces), action_leaves(spaces)
    if len(spaces.roles) == 1:
        return made(name, seen[0], acted[0])
    roles = map(made, (role.name for role in spaces.roles), seen, acted)
    all_seen, all_acted = ([leaf for own in each for leaf in own] for each in (seen, acted))
    return made(name, all_seen, all_acted, *roles)


def _part(space: Space) -> Part:
    if space["kind"] == "choices":
        return Integers(tuple(space["counts"]))
    if space["kind"] == "sequence":
        return EntitySet(MOST_ENTITIES, 1 + math.prod(space["shape"]))
    return Image(*shape) if (shape := image_shape(space)) else Vector(math.prod(space["shape"]))


def _heads(leaf: Leaf) -> list[Head | Continuous]:
    space, count = leaf.space, math.prod(leaf.space["shape"])
    names = [f"{leaf.name}.{at}" for at in range(count)] if count > 1 else [leaf.name]
    if space["kind"] == "choices":
        return list(map(Head, names, space["counts"]))
    lows, highs = (np.broadcast_to(space[key], count).tolist() for key in ("low", "high"))
    return list(map(_continuous, names, lows, highs))


def _continuous(name: str, low: float, high: float) -> Continuous:
    """A head's bounds also set its scale. Without both, it has that of most others, within any."""
    if 0 < high - low < UNBOUNDED:
        return Continuous(name, low, high)
    centre = min(max(0.0, low + 1), high - 1)
    return Continuous(name, centre - 1, centre + 1, clipped=False)
