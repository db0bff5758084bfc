"""The side panel: one seat's value, and the probability of each of its choices.

Shapes: T decisions, C choices of one head.
"""

from collections.abc import Sequence

import numpy as np

from sparring.core.spaces import Continuous
from sparring.games.view import Box, Disc, Label, Line, Rectangle, Renderer, Shape, faded, mixed
from sparring.viewer.episodes import Thought
from sparring.viewer.hud import CHROME, DIM, RAISED, TEXT, leftward, rightward, shortened
from sparring.viewer.painter import text_width

MARGIN, HISTORY = 16, 80  # pixels; decisions of the value's curve


def panel(
    view: Renderer, name: str, colour: str, thoughts: Sequence[Thought | None], area: Rectangle
) -> list[Shape]:
    """`thoughts` are the seat's latest, of which the last is the present one."""
    left, top, width, height = area
    x, across, y = left + MARGIN, width - 2 * MARGIN, top + 26
    shapes: list[Shape] = [
        Box(*area, CHROME),
        Disc(x + 7, y, 7, colour),
        rightward(x + 22, y, shortened(name, 16, across - 100), colour, 16),
        leftward(x + across, y, "Tab: next", DIM, 11),
    ]
    if not thoughts:
        return shapes
    if (thought := thoughts[-1]) is None:
        lines = "A scripted player has no", "probabilities and no value."
        return shapes + [rightward(x, y + 40 + 20 * n, t, DIM, 12) for n, t in enumerate(lines)]
    heads, y = view.game.spec.heads, y + 26
    row = min((top + height - y) / (len(heads) + 1), 104)
    values = [each.value for each in thoughts if each and each.value is not None]
    if values:
        shapes += _value(values, colour, (x, y, across, row - 12))
        y += row
    first = 0
    for head, chosen in zip(heads, thought.action_H.tolist(), strict=True):
        area = x, y, across, row - 8
        if isinstance(head, Continuous):
            shapes += _gauge(head, chosen, colour, area)
        else:
            shares_C = np.arange(head.size) == chosen
            if thought.logits_L is not None:
                logits_C = thought.logits_L[first : first + head.size]
                shares_C = np.exp(logits_C - np.logaddexp.reduce(logits_C))
            names = view.choice_names.get(head.name) or [str(n) for n in range(head.size)]
            shapes += _head(head.name, names, shares_C.tolist(), int(chosen), colour, area)
        first, y = first + head.size, y + row
    return shapes


def _titles(title: str, reading: str, area: Rectangle) -> list[Shape]:
    x, y, width, _ = area
    return [rightward(x, y + 8, title, DIM, 12), leftward(x + width, y + 8, reading, TEXT, 12)]


def _value(values: list[float], colour: str, area: Rectangle) -> list[Shape]:
    x, y, width, height = area
    middle, scale = y + 10 + height / 2, (height / 2 - 14) / max(0.5, *map(abs, values))
    points = [
        (x + width * (1 - age / HISTORY) - 4, middle - scale * value)
        for age, value in enumerate(reversed(values))
    ]
    return [
        *_titles("value", f"{values[-1]:+.2f}", area),
        Box(x, y + 20, width, height - 20, RAISED),
        Box(x, middle, width, 1, faded(DIM, 0.5)),
        Line(points, colour, 1.5),
        Disc(*points[0], 3, TEXT),
    ]


def _gauge(head: Continuous, played: float, colour: str, area: Rectangle) -> list[Shape]:
    x, y, width, _ = area
    played = min(max(played, head.low), head.high)
    return [
        *_titles(head.name, f"{played:+.2f}", area),
        Box(x, y + 28, width, 8, RAISED),
        Disc(x + width * (played - head.low) / (head.high - head.low), y + 32, 7, colour),
        rightward(x, y + 50, f"{head.low:.3g}", DIM, 10),
        leftward(x + width, y + 50, f"{head.high:.3g}", DIM, 10),
    ]


def _head(
    title: str, names: Sequence[str], shares: list[float], chosen: int, colour: str, area: Rectangle
) -> list[Shape]:
    """A bar for each choice. The bright one was played."""
    x, y, width, height = area
    cell, tall = width / len(names), max(height - 36, 4)
    gap, muted = min(cell / 6, 3), mixed(colour, RAISED, 0.6)
    shapes = _titles(title, f"{names[chosen]}  {shares[chosen]:.0%}", area)
    shapes.append(Box(x, y + 20, width, tall, RAISED))
    stride = 1 + int((max(text_width(name, 10) for name in names) + 3) / cell)
    for index, (name, share) in enumerate(zip(names, shares, strict=True)):
        if share > 0.01 or index == chosen:
            bar = max(tall * share, 1)
            place = x + index * cell + gap / 2, y + 20 + tall - bar, cell - gap, bar
            shapes.append(Box(*place, colour if index == chosen else muted))
        if index % stride == stride // 2:
            shapes.append(Label(x + (index + 0.5) * cell, y + 29 + tall, name, DIM, 10))
    return shapes
