"""Gives each of a game's controls its keys and its part of a gamepad, and reads them."""

from collections.abc import Sequence
from typing import NamedTuple

from sparring.games.bindings import (
    ARROWS,
    PAD_ARROWS,
    PAD_BUTTONS,
    POINTER,
    WASD,
    Axis,
    Binding,
    Button,
    Stick,
    listed,
)
from sparring.games.controls import Hands

DEAD_ZONE = 0.25  # of a pad's stick, which never comes to rest at 0
WAYS = (-1, 1, -1j, 1j)  # of ARROWS, WASD and PAD_ARROWS
SPARE_KEYS = ("space", "z", "x", "c", "v", "b", "f", "g", "t", "y")
PAD_PAIRS = (("pad lb", "pad rb"), ("pad lt", "pad rt"))
LEFT_STICK, RIGHT_STICK = range(2)
SYMBOLS = dict(zip(ARROWS, "←→↑↓", strict=True))


class Lever(NamedTuple):
    """Keys and a pad's stick that point one way together. Directions are x + iy, with y down."""

    keys: dict[str, complex]
    stick: int | None = None

    def __call__(self, hands: Hands) -> complex:
        pushed = sum((way for key, way in self.keys.items() if key in hands.held), 0j)
        if pushed or self.stick is None:
            return complex(min(max(pushed.real, -1), 1), min(max(pushed.imag, -1), 1))
        return tilt(hands.sticks[self.stick])

    def words(self) -> tuple[str, str]:
        """For a keyboard, and for a pad."""
        arrows = spelt([key for key in self.keys if key in ARROWS], " ")[0]
        letters, pad = spelt([key for key in self.keys if key not in ARROWS], " ")
        keys = " or ".join(filter(None, (arrows, letters.replace("A D W S", "WASD"))))
        return keys, pad if self.stick is None else ("Left stick", "Right stick")[self.stick]


def tilt(stick: complex) -> complex:
    """It grows from 0 at the edge of the dead zone, to 1."""
    if (size := abs(stick)) <= DEAD_ZONE:
        return 0j
    return stick / size * (min(size, 1) - DEAD_ZONE) / (1 - DEAD_ZONE)


def spelt(inputs: Sequence[str], between: str = ", ") -> tuple[str, str]:
    """Those of the keyboard and mouse, and those of a pad, as a legend writes them."""
    keys = [SYMBOLS.get(each, each.capitalize()) for each in inputs if not each.startswith("pad ")]
    pad = [each[4:] for each in inputs if each.startswith("pad ")]
    return between.join(keys), between.join(SYMBOLS.get(each, each.upper()) for each in pad)


class Allotment:
    """What one control names, no other gets. Ask it once for each of `bindings`."""

    def __init__(self, bindings: Sequence[Binding]) -> None:
        self.named = {key for each in bindings for key in _named(each)}
        self.given = set(self.named)  # so far

    def lever(self, by: str | tuple[str, str]) -> Lever:
        if not isinstance(by, str):
            pad = next((pair for pair in PAD_PAIRS if self.given.isdisjoint(pair)), ())
            lever = Lever(_ways(by) | _ways(pad))
        elif by in ("arrows", POINTER):
            lever = Lever(_ways(ARROWS if by == "arrows" else ()), RIGHT_STICK)
        else:
            shared = _ways(ARROWS) | _ways(WASD) | _ways(PAD_ARROWS)
            ways = {"horizontal": WAYS[:2], "vertical": WAYS[2:]}.get(by, WAYS)
            free = {k: way for k, way in shared.items() if way in ways and k not in self.named}
            if by == "wasd":
                free = _ways(WASD) | {key: free[key] for key in PAD_ARROWS if key in free}
            lever = Lever(free, LEFT_STICK)
        self.given.update(lever.keys)
        return lever

    def keys(self, button: Button) -> tuple[str, ...]:
        """With a key, and a pad's button, wherever it names none."""
        keys = listed(button.keys)
        for spare, is_pad in ((SPARE_KEYS, False), (PAD_BUTTONS, True)):
            if not any(key.startswith("pad ") == is_pad for key in keys):
                keys += tuple(key for key in spare if key not in self.given)[:1]
        self.given.update(keys)
        return keys


def _ways(keys: Sequence[str]) -> dict[str, complex]:
    return dict(zip(keys, WAYS, strict=False))


def _named(binding: Binding) -> Sequence[str]:
    if isinstance(binding, Button):
        return listed(binding.keys)
    if not isinstance(binding, Axis | Stick):
        return ()
    by = binding.by
    return {"arrows": ARROWS, "wasd": WASD}.get(by, ()) if isinstance(by, str) else by
