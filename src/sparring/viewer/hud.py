"""A replay's scene, and what is written round and over it, in a canvas's own pixels."""

from collections.abc import Sequence

import numpy as np

from sparring.games.view import TEAM_COLOURS, Box, Label, Rectangle, Shape, faded
from sparring.replays.replay import Replay
from sparring.viewer.painter import Camera, Canvas, text_width

CHROME, RAISED, TEXT, DIM, ACCENT = "#0a0c14", "#1b2030", "#eef1f8", "#8089a3", "#ffe27a"
COLOUR_NAMES = ("blue", "orange", "green", "yellow", "purple", "pink")  # of TEAM_COLOURS


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds + 1e-3), 60))


def leftward(x: float, y: float, text: str, colour: str, size: float) -> Label:
    """Text that ends at x."""
    return Label(x - text_width(text, size) / 2, y, text, colour, size)


def rightward(x: float, y: float, text: str, colour: str, size: float) -> Label:
    """Text that begins at x."""
    return Label(x + text_width(text, size) / 2, y, text, colour, size)


def shortened(text: str, size: float, width: float) -> str:
    while len(text) > 1 and text_width(text, size) > width:
        text = text[:-2] + "…"
    return text


def team_names(replay: Replay) -> list[str]:
    return joined_by_team(replay.names, replay.teams)


def joined_by_team(names: Sequence[str], teams: Sequence[int]) -> list[str]:
    """Both have an entry for each seat."""
    named = list(zip(names, teams, strict=True))
    return [
        " + ".join(dict.fromkeys(name for name, own in named if own == team))
        for team in range(max(teams) + 1)
    ]


def result_of(replay: Replay) -> tuple[str, str] | None:
    """Its words and their colour. None, for a match that was not played to its end."""
    if replay.results is None:
        return None
    if max(replay.teams) == 0:  # nobody competes
        return f"Score: {replay.moments[-1].scores.sum()}", TEXT
    if 1 not in replay.results:
        return "A draw", TEXT
    names, team = team_names(replay), replay.teams[replay.results.index(1)]
    words = f"Winner: {names[team]}"
    if names.count(names[team]) > 1:
        which = COLOUR_NAMES[team] if len(names) <= len(COLOUR_NAMES) else f"team {team + 1}"
        words += f" ({which})"
    return words, TEAM_COLOURS[team % len(TEAM_COLOURS)]


def scoreboard(replay: Replay, seconds: float, area: Rectangle) -> list[Shape]:
    left, top, width, height = area
    scores = replay.team_scores(replay.moments[replay.index_at(seconds)].scores)
    names, time = team_names(replay), clock(min(seconds, replay.end))
    y, large, small = top + height / 2, 0.56 * height, 0.33 * height
    shapes: list[Shape] = [Box(*area, CHROME)]
    if len(names) == 2:
        middle, gap = left + width / 2, 2.1 * height
        shapes.append(Label(middle, y, time, DIM, small))
        for team, (sign, written) in enumerate(((-1, leftward), (1, rightward))):
            name = shortened(names[team], small, width / 2 - gap - 4)
            shapes += [
                Label(middle + sign * 1.3 * height, y, str(scores[team]), TEXT, large),
                written(middle + sign * gap, y, name, TEAM_COLOURS[team], small),
            ]
        return shapes
    cell = (width - 1.5 * height) / len(names)
    shapes.append(Label(left + 0.8 * height, y, time, DIM, small))
    for team, (name, score) in enumerate(zip(names, scores, strict=True)):
        x, size = left + 1.5 * height + (team + 0.5) * cell, height / 4
        colour, name = TEAM_COLOURS[team % len(TEAM_COLOURS)], shortened(name, size, cell - 4)
        shapes += [
            Label(x, top + 0.36 * height, str(score), TEXT, 0.42 * height),
            Label(x, top + 0.76 * height, name, colour, size),
        ]
    return shapes


def _banner(text: str, colour: str, area: Rectangle) -> list[Shape]:
    left, top, width, height = area
    size, y = height / 18, top + height / 2
    return [
        Box(left, y - 1.2 * size, width, 2.4 * size, faded(CHROME, 0.78)),
        Label(left + width / 2, y, shortened(text, size, width), colour, size),
    ]


def card(rows: Sequence[tuple[str, str]], area: Rectangle) -> list[Shape]:
    """Keys and their meanings, in the middle of the area."""
    left, top, width, height = area
    line = min(27, (height - 30) / len(rows))
    size, tall = 0.54 * line, line * (len(rows) + 1)
    keys, meanings = (max(text_width(row[side], size) for row in rows) for side in (0, 1))
    wide = keys + meanings + 3 * line
    x, y = left + (width - wide) / 2, top + (height - tall) / 2
    shapes: list[Shape] = [Box(x, y, wide, tall, RAISED)]
    for number, (key, meaning) in enumerate(rows, 1):
        shapes += [
            leftward(x + line + keys, y + number * line, key, ACCENT, size),
            rightward(x + 2 * line + keys, y + number * line, meaning, TEXT, size),
        ]
    return shapes


class Scene:
    """A replay on a canvas: its scoreboard, and under that its arena."""

    def __init__(
        self,
        replay: Replay,
        canvas: Canvas,
        area: Rectangle,
        bar: int,
        frame: Rectangle | None = None,
    ) -> None:
        """`bar` is the scoreboard's height. `area`, in whole pixels, shows `frame` of the world."""
        left, top, width, height = map(int, area)
        self.replay, self._canvas, self._bar = replay, canvas, (left, top, width, bar)
        below = left, top + bar, width, height - bar
        self.camera = Camera.fitting(frame or replay.backdrop.frame, below)
        canvas.paint([Box(*area, CHROME)])
        canvas.paint(replay.backdrop.shapes, self.camera)
        self._pixels = canvas.rgba[top + bar : top + height, left : left + width]
        self._behind = self._pixels.copy()
        self._scored: object = None

    def paint(self, seconds: float, shapes: list[Shape]) -> None:
        """`shapes` are those of that time, in the world."""
        replay = self.replay
        np.copyto(self._pixels, self._behind)
        self._canvas.paint(shapes, self.camera)
        if (index := replay.index_at(seconds)) != self._scored:
            self._canvas.paint(scoreboard(replay, replay.moments[index].seconds, self._bar))
            self._scored = index
        if seconds >= replay.end and (result := result_of(replay)):
            self._canvas.paint(_banner(*result, self.camera.area))
