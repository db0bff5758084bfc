"""Choices that are picked: the cells of a Board, and the buttons of a Menu under the picture."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparring.core.spaces import Continuous, Head
from sparring.games.bindings import (
    ARROWS,
    CLICK,
    PAD_ARROWS,
    RIGHT_CLICK,
    Binding,
    Board,
    Button,
    Menu,
    listed,
)
from sparring.games.controls import Hands
from sparring.games.view import Box, Disc, Label, Line, Point, Rectangle, Shape, faded
from sparring.viewer.hud import ACCENT, CHROME, DIM, RAISED, TEXT, shortened
from sparring.viewer.human.levers import LEFT_STICK, WAYS, spelt, tilt
from sparring.viewer.human.sticks import Options

STEPS = dict(zip((*ARROWS, *PAD_ARROWS), WAYS * 2, strict=True))
CONFIRM, UNDO = ("space", "return", "pad a"), ("backspace", RIGHT_CLICK, "pad b")
CYCLE = {"pad lb": -1, "pad rb": 1}  # in a game that does not wait, where the arrows move
DIGITS = tuple("0123456789")
MOST_ACROSS, CONTINUOUS_STEPS = 12, 11
ROW_HEIGHT, TITLE_WIDTH = 0.06, 0.16  # of the world's longer side; of its width


class Cell(NamedTuple):
    choice: float
    area: Rectangle
    label: str = ""  # which a board's cell has not

    @property
    def middle(self) -> complex:
        left, top, width, height = self.area
        return complex(left + width / 2, top + height / 2)

    def holds(self, point: Point) -> bool:
        left, top, width, height = self.area
        return 0 <= point[0] - left < width and 0 <= point[1] - top < height

    def outline(self, colour: str) -> Line:
        left, top, width, height = self.area
        right, bottom = left + width - 2, top + height - 2
        corners = [(left + 2, top + 2), (right, top + 2), (right, bottom), (left + 2, bottom)]
        return Line([*corners, corners[0]], colour, 3)


class Picker:
    """In a game that waits, its heads are picked in turn. In any other, a pick holds."""

    def __init__(
        self,
        bindings: Sequence[Binding],
        heads: Sequence[Head | Continuous],
        world: Rectangle,
        waits: bool,
        taken: Collection[str],
    ) -> None:
        """It leaves alone the inputs that are `taken`."""
        self._heads, self._world, self._waits = heads, world, waits
        self.frame = world  # and the menus under it
        self.cells: dict[int, list[Cell]] = {}  # by head
        self.picks: dict[int, float] = {}
        self._titles: list[Label] = []
        self._cursor: Cell | None = None
        self._pointer: Point | None = None
        self._tilted = False
        for binding in bindings:
            if isinstance(binding, Board | Menu):
                self._lay_out(binding, [each for each in bindings if isinstance(each, Button)])
        keys = (*STEPS, *CONFIRM, *UNDO) if waits else tuple(CYCLE)
        self.inputs = frozenset({CLICK, *{*keys, *DIGITS} - {*taken}} if self.cells else ())

    def legend(self) -> list[tuple[str, str, str]]:
        """Keys, a pad's buttons, and what they do."""

        def row(keys: Sequence[str], meaning: str) -> tuple[str, str, str]:
            return *spelt([key for key in keys if key in self.inputs], " "), meaning

        names = [self._heads[at].name for at in self.cells]
        if not (self._waits and names):
            others = [row([CLICK], name) for name in names[1:]]
            return [row([CLICK, *CYCLE], name) for name in names[:1]] + others
        rows = [row([CLICK], ", then ".join(names)), row(tuple(STEPS), "point")]
        return [*rows, row(("space", "pad a"), "pick")] + [row(UNDO, "undo")] * (len(names) > 1)

    def pending(self, options: Options) -> int | None:
        """The head that is to be picked now. One that depends on another comes after it."""
        for at in sorted(self.cells, key=lambda at: bool(self._heads[at].only_when)):
            other, needed = self._heads[at].only_when or (None, None)
            counts = other not in self.cells or self.picks.get(other or 0) == needed
            if at not in self.picks and options.masks[at] and counts:
                return at
        return None

    def take(self, hands: Hands, options: Options, shortcuts: Mapping[int, float]) -> None:
        """`shortcuts` are the choices, by head, of the Buttons that were pressed."""
        pressed = hands.pressed & self.inputs
        if not self._waits:
            for number, at in enumerate(self.cells):
                self._pick(at, pressed if number == 0 else pressed & {CLICK}, hands, options)
        elif self.picks and not pressed.isdisjoint(UNDO):
            self.picks.popitem()
        elif (pending := self.pending(options)) is not None:
            self._point(self._legal(pending, options), pressed, hands)
            self._pick(pending, pressed, hands, options, shortcuts.get(pending))

    def marks(self, options: Options) -> list[Shape]:
        (left, top, width, height), active = self._world, self.pending(options)
        shapes: list[Shape] = []
        if self._titles:
            shapes += [Box(left, top + height, width, self.frame[3] - height, CHROME)]
        for at, cells in self.cells.items():
            legal = self._legal(at, options) if at == active or not self._waits else []
            for cell in cells:
                shapes += self._face(cell, cell in legal)
                if self.picks.get(at) == cell.choice:
                    shapes.append(cell.outline(ACCENT))
            if self._cursor and self._cursor in legal:
                shapes += [Box(*self._cursor.area, faded(TEXT, 0.14)), self._cursor.outline(TEXT)]
        return [*shapes, *self._titles]

    def _face(self, cell: Cell, is_legal: bool) -> list[Shape]:
        (left, top, width, height), middle = cell.area, cell.middle
        if not cell.label:
            radius = min(width, height) / 10
            return [Disc(middle.real, middle.imag, radius, faded(ACCENT, 0.55))] * is_legal
        colour = TEXT if is_legal else faded(DIM, 0.5)
        return [
            Box(left + 2, top + 2, width - 4, height - 4, faded(RAISED, 1 if is_legal else 0.4)),
            Label(middle.real, middle.imag, cell.label, colour, 0.36 * height),
        ]

    def _legal(self, at: int, options: Options) -> list[Cell]:
        head = self._heads[at]
        return [cell for cell in self.cells[at] if options.allows(at, head, cell.choice)]

    def _point(self, legal: list[Cell], pressed: Collection[str], hands: Hands) -> None:
        if hands.pointer != self._pointer or CLICK in pressed:
            self._cursor = next((cell for cell in legal if cell.holds(hands.pointer)), None)
        self._pointer, tilted = hands.pointer, tilt(hands.sticks[LEFT_STICK])
        way = sum(STEPS.get(key, 0j) for key in pressed) + tilted * (not self._tilted)
        self._tilted = bool(tilted)
        if not (way and legal):
            return
        if self._cursor is None:
            self._cursor = legal[len(legal) // 2]
            return
        # Straight ahead counts for more than near.
        offsets = {cell: (cell.middle - self._cursor.middle) / way for cell in legal}
        ahead = {c: z.real + 3 * abs(z.imag) for c, z in offsets.items() if z.real > abs(z) / 8}
        self._cursor = min(ahead, key=ahead.__getitem__, default=self._cursor)

    def _pick(
        self,
        at: int,
        pressed: frozenset[str],
        hands: Hands,
        options: Options,
        shortcut: float | None = None,
    ) -> None:
        legal = self._legal(at, options)
        for cell in legal:
            if (
                (CLICK in pressed and cell.holds(hands.pointer))
                or (cell == self._cursor and not pressed.isdisjoint(CONFIRM))
                or (cell.label and isinstance(cell.choice, int) and str(cell.choice) in pressed)
                or cell.choice == shortcut
            ):
                self.picks[at] = cell.choice
        if legal and (step := sum(CYCLE.get(key, 0) for key in pressed)):
            choices = [cell.choice for cell in legal]
            now = choices.index(self.picks[at]) if self.picks.get(at) in choices else 0
            self.picks[at] = choices[(now + step) % len(choices)]

    def _lay_out(self, binding: Board | Menu, buttons: Sequence[Button]) -> None:
        for name in listed(binding.head):
            at, head = next(each for each in enumerate(self._heads) if each[1].name == name)
            areas = binding.cells(self._world) if isinstance(binding, Board) else []
            cells = [Cell(choice, area) for choice, area in enumerate(areas)]
            if isinstance(head, Continuous):
                steps = np.linspace(head.low, head.high, CONTINUOUS_STEPS).round(6).tolist()
                labels = {step: f"{step:.3g}" for step in steps}
            else:
                labels = {choice: str(choice) for choice in range(len(cells), head.size)}
            if isinstance(binding, Menu):
                labels |= {n: f"{n}: {word}" for n, word in enumerate(binding.names)}
            for each in buttons:
                if each.head == name and each.label and each.choice in labels:
                    labels[each.choice] = each.label
            self.cells[at] = cells + self._buttons(name, labels)
            if not self._waits:
                self.picks[at] = min(self.cells[at], key=lambda cell: abs(cell.choice)).choice

    def _buttons(self, title: str, labels: Mapping[float, str]) -> list[Cell]:
        if not labels:
            return []
        left, top, width, height = self.frame
        tall, across = ROW_HEIGHT * max(self._world[2:]), min(len(labels), MOST_ACROSS)
        margin, size, y = TITLE_WIDTH * width, 0.36 * tall, top + height + tall / 8
        wide = (width - margin - tall / 8) / max(across, 4)
        title = shortened(title, size, margin)
        self._titles.append(Label(left + margin / 2, y + tall / 2, title, DIM, size))
        self.frame = left, top, width, height + tall * (-(-len(labels) // across) + 0.25)
        return [
            Cell(
                choice,
                (left + margin + wide * (n % across), y + tall * (n // across), wide, tall),
                shortened(label, size, wide),
            )
            for n, (choice, label) in enumerate(labels.items())
        ]
