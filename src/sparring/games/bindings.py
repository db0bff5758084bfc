"""How a game says that it is played: which keys, clicks and pad buttons work which head.

Each class is explained in docs/play.md.
"""

import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sparring.core.spaces import Continuous, Head
from sparring.errors import SparringError

CLICK, RIGHT_CLICK = "click", "right click"
ARROWS, WASD = ("left", "right", "up", "down"), ("a", "d", "w", "s")
PAD_ARROWS = tuple(f"pad {key}" for key in ARROWS)
PAD_BUTTONS = tuple(f"pad {name}" for name in ("a", "b", "x", "y", "rb", "lb", "rt", "lt"))
RESERVED = ("p", "h")  # pause and help
KEYS = (
    *(key for key in string.ascii_lowercase + string.digits if key not in RESERVED),
    *(*ARROWS, "space", "return", "backspace", "left shift", "right shift"),
)
INPUTS = frozenset((*KEYS, CLICK, RIGHT_CLICK, *PAD_BUTTONS, *PAD_ARROWS))
POINTER = "pointer"
STICKS, AXES = ("keys", "arrows", "wasd", POINTER), ("horizontal", "vertical")

Names = str | tuple[str, ...]
Area = tuple[float, float, float, float]  # left, top, width and height
Heads = Mapping[str, Head | Continuous]


def listed(names: Names | None) -> tuple[str, ...]:
    return () if names is None else tuple(names) if isinstance(names, tuple | list) else (names,)


@dataclass(frozen=True)
class Button:
    """While one of `keys` is held, or with `tap` once for each press, the head is `choice`."""

    head: str
    keys: Names | None = None
    choice: float = 1
    label: str = ""
    tap: bool = False

    def faults(self, heads: Heads, fields: Sequence[str]) -> Iterator[str]:
        yield from _unknown_keys(listed(self.keys))
        if not _is_choice(self.choice, heads[self.head]):
            yield f"choice={self.choice!r} is not one that the head has"


@dataclass(frozen=True)
class Axis:
    """Two keys, or one way of a pad's stick. `choices` run from the low end to the high."""

    head: str
    by: str | tuple[str, str] = "horizontal"
    choices: tuple[int, ...] | None = None

    def faults(self, heads: Heads, fields: Sequence[str]) -> Iterator[str]:
        head = heads[self.head]
        if self.by not in AXES and len(listed(self.by)) != 2:
            yield f"`by` must be {' or '.join(AXES)}, or two keys, and not {self.by!r}"
        elif self.by not in AXES:
            yield from _unknown_keys(listed(self.by))
        if self.choices is None:
            if isinstance(head, Head) and head.size % 2 == 0:
                yield f"{head.size} choices have no middle: give choices=(low, rest, high)"
        elif not isinstance(self.choices, tuple | list) or len(self.choices) % 2 == 0:
            yield "`choices` must be an odd number of them, with the one for rest in the middle"
        elif not all(_is_choice(choice, head) for choice in self.choices):
            yield f"choices={self.choices!r} are not all ones that the head has"


@dataclass(frozen=True)
class Stick:
    """A direction: one head of evenly spaced ones, one continuous angle, or heads for x and y."""

    head: str | tuple[str, str]
    by: str = "keys"
    rest: int | None = None
    facing: str | tuple[str, str] | None = None

    def faults(self, heads: Heads, fields: Sequence[str]) -> Iterator[str]:
        own, facing = [heads[name] for name in listed(self.head)], listed(self.facing)
        if self.by not in STICKS:
            yield f"`by` must be one of {', '.join(STICKS)}, and not {self.by!r}"
        if self.by == POINTER and not {"x", "y"} <= set(fields):
            yield "the pointer aims from the player's fields x and y, which this game lacks"
        if len(facing) > 2 or not all(name in fields for name in facing):
            yield f"facing={self.facing!r} must be a player field that is an angle, or two: x and y"
        if len(own) > 2:
            yield "it takes one head, or two: x and y"
        if len(own) == 2 and any(isinstance(h, Head) and h.size % 2 == 0 for h in own):
            yield "each of two heads must be continuous, or have an odd number of choices"
        if self.rest is not None and not (
            len(own) == 1 and isinstance(own[0], Head) and _is_choice(self.rest, own[0])
        ):
            yield f"rest={self.rest!r} must be a choice of its one head"


@dataclass(frozen=True)
class Board:
    """Cells to click, row by row. With several heads, each click is for the next of them."""

    head: Names
    columns: int
    rows: int = 1
    area: Area | None = None

    def cells(self, world: Area) -> list[Area]:
        left, top, width, height = self.area or world
        wide, tall = width / self.columns, height / self.rows
        places = ((row, column) for row in range(self.rows) for column in range(self.columns))
        return [(left + column * wide, top + row * tall, wide, tall) for row, column in places]

    def faults(self, heads: Heads, fields: Sequence[str]) -> Iterator[str]:
        if not all(type(count) is int and count > 0 for count in (self.columns, self.rows)):
            yield "`columns` and `rows` must be whole numbers above 0"
        for head in (heads[name] for name in listed(self.head)):
            if not isinstance(head, Head) or head.size < self.columns * self.rows:
                yield f"`{head.name}` needs a choice for each of {self.columns * self.rows} cells"
        if self.area is not None and not (
            isinstance(self.area, tuple | list)
            and len(self.area) == 4
            and all(isinstance(each, int | float) and abs(each) < 1e6 for each in self.area)
            and min(self.area[2:]) > 0
        ):
            yield "`area` must be (left, top, width, height)"


@dataclass(frozen=True)
class Menu:
    """A row of buttons under the picture, one for each choice."""

    head: str
    names: tuple[str, ...] = ()

    def faults(self, heads: Heads, fields: Sequence[str]) -> Iterator[str]:
        head, names = heads[self.head], listed(self.names)
        if names and not (isinstance(head, Head) and len(names) == head.size):
            yield "`names` must have one for each of the head's choices"


@dataclass(frozen=True)
class Turns:
    """Whether the game waits for the person, where Sparring would guess wrong."""

    waits: bool = True


Binding = Button | Axis | Stick | Board | Menu | Turns


def check_bindings(
    bindings: Sequence[Binding], heads: Sequence[Head | Continuous], fields: Sequence[str]
) -> None:
    """`fields` are the names of a player's."""
    if not isinstance(bindings, tuple | list) or not all(isinstance(b, Binding) for b in bindings):
        raise SparringError("controls must be a tuple of Axis, Board, Button, Menu, Stick, Turns")
    by_name, taken = {head.name: head for head in heads}, set[str]()
    for binding in (each for each in bindings if not isinstance(each, Turns)):
        names, fault = listed(binding.head), None
        if not names or not all(isinstance(name, str) and name in by_name for name in names):
            fault = f"there is no such head: the game has {', '.join(by_name)}"
        elif isinstance(binding, Button | Axis | Menu) and not isinstance(binding.head, str):
            fault = "it takes the name of one head"
        elif not isinstance(binding, Button):
            if len(set(names) - taken) < len(names):
                fault = "another control has that head, and only a Button may share one"
            taken.update(names)
        if fault := fault or next(binding.faults(by_name, fields), None):
            raise SparringError(f"controls: {type(binding).__name__}({binding.head!r}): {fault}")


def _is_choice(choice: object, head: Head | Continuous) -> bool:
    if isinstance(head, Head):
        return type(choice) is int and 0 <= choice < head.size
    return isinstance(choice, int | float) and head.low <= choice <= head.high


def _unknown_keys(keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        if key in RESERVED:
            yield f"the key {key!r} is taken: P pauses, and H shows the help"
        elif not isinstance(key, str) or key not in INPUTS:
            words = ", ".join(sorted(each for each in INPUTS if len(each) > 1))
            yield f"{key!r} is no key: use a small letter, a digit, or one of {words}"
