"""What a seat observes, as named parts, and what it does, as named heads.

Shapes: M copies of a game, S seats, H action heads, L logits of all heads.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from sparring.core.names import JOINED, LEGAL, MASKS

PRESENT = 0  # the column of an entity set that is its mask
ANY_ROWS = -1  # of an entity set that has a row for each seat, however many there are


@dataclass(frozen=True)
class Vector:
    size: int
    dtype: ClassVar = torch.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)


@dataclass(frozen=True)
class Integers:
    """Each names one of so many things, from 0."""

    counts: tuple[int, ...]
    dtype: ClassVar = torch.int32

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.counts),)


@dataclass(frozen=True)
class EntitySet:
    """A row for each entity, in no order. A row whose PRESENT column is 0 is never read."""

    rows: int
    columns: int
    dtype: ClassVar = torch.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.columns


@dataclass(frozen=True)
class Image:
    height: int
    width: int
    channels: int
    dtype: ClassVar = torch.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width, self.channels


Part = Vector | Integers | EntitySet | Image


@dataclass(frozen=True)
class Head:
    """One discrete choice of an action."""

    name: str
    size: int
    only_when: tuple[int, int] | None = None  # has an effect only if (that head, has this value)


@dataclass(frozen=True)
class Continuous:
    """One number of an action. A game takes one beyond the bounds for the nearer bound."""

    name: str
    low: float = -1.0
    high: float = 1.0
    only_when: tuple[int, int] | None = None
    clipped: bool = field(default=True, kw_only=True, repr=False)  # if not, they only set its scale
    size: ClassVar = 2  # of its logits: a mean, and the log of a standard deviation


class Observation(dict[str, Tensor]):
    """Tensors by name. Each is indexed by seat, and before that by copy or by copy and time."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Observation":
        return Observation({name: change(part) for name, part in self.items()})

    @property
    def batch_shape(self) -> torch.Size:
        """Up to the seats."""
        return self[MASKS].shape[:-1]


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """The sizes and names that networks and files are built from."""

    name: str
    parts: Mapping[str, Part] = field(hash=False)  # as one observer has them
    heads: tuple[Head | Continuous, ...]
    legal_masks: bool = False
    joins: bool = False  # seats may enter an episode that is under way
    # If seats differ in their spaces or policies: the parts and heads of each kind, in this order.
    roles: tuple["EnvSpec", ...] = ()
    rules_version: int = 1
    decision_seconds: float = 1.0  # in a game with no clock, a second is a decision
    keeps_points: bool = False  # what `Scored.kills` counts is a score, and not kills
    point_name: str = "kill"  # the game's own word for one of them
    scripted: tuple[str, ...] = ()  # its scripted players, the weakest first
    reward_terms: tuple[str, ...] = ()  # what PPO may add to the game's own reward
    spaces: str = field(default="", repr=False)  # of another's game, as its source reads them

    @property
    def logits(self) -> int:
        return sum(head.size for head in self.heads)

    @property
    def seats_stand_alone(self) -> bool:
        """Whether a seat's own row of an observation holds all that it sees."""
        return True

    @property
    def action_dtype(self) -> torch.dtype:
        return torch.int32 if all(isinstance(h, Head) for h in self.heads) else torch.float32

    def legal(self, observation: Observation) -> Tensor | None:
        """L, bool: the choices that may be made now. None if they all always may."""
        return observation[LEGAL] if self.legal_masks else None

    def zeros(self, copies: int, seats: int, device: torch.device | str) -> Observation:
        """As a VecEnv gives it."""
        kinds = {name: (part.shape, part.dtype) for name, part in self.parts.items()}
        kinds[MASKS] = (len(self.heads),), torch.bool
        if self.legal_masks:
            kinds[LEGAL] = (self.logits,), torch.bool
        if self.joins:
            kinds[JOINED] = (1,), torch.bool
        return Observation(
            (name, torch.zeros(copies, seats, *shape, dtype=dtype, device=device))
            for name, (shape, dtype) in kinds.items()
        )

    def observed(self, observation: Observation) -> Observation:
        """The parts alone, with nothing at a seat's index but what that seat sees."""
        seen = Observation((name, observation[name]) for name in self.parts)
        for name, part in self.parts.items():
            if isinstance(part, EntitySet):
                seen[name] = seen[name].where(seen[name][..., PRESENT, None] != 0, 0)
        return seen
