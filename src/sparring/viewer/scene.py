"""A replay on a canvas: its scoreboard, and under that its arena."""

import numpy as np

from sparring.games.view import Box, Rectangle, Shape
from sparring.replays.replay import Replay
from sparring.viewer.hud import CHROME, scoreboard, verdict
from sparring.viewer.painter import Camera, Canvas


class Scene:
    def __init__(self, replay: Replay, canvas: Canvas, area: Rectangle, bar: int) -> None:
        """`bar` is the scoreboard's height. `area` is in whole pixels."""
        left, top, width, height = map(int, area)
        self._replay, self._canvas, self._bar = replay, canvas, (left, top, width, bar)
        self.camera = Camera.fitting(replay.backdrop.frame, (left, top + bar, width, height - bar))
        canvas.paint([Box(*area, CHROME)])
        canvas.paint(replay.backdrop.shapes, self.camera)
        self._pixels = canvas.rgba[top + bar : top + height, left : left + width]
        self._behind = self._pixels.copy()
        self._scored: object = None

    def paint(self, seconds: float, shapes: list[Shape]) -> None:
        """`shapes` are those of that time, in the world."""
        replay = self._replay
        np.copyto(self._pixels, self._behind)
        self._canvas.paint(shapes, self.camera)
        if (index := replay.index_at(seconds)) != self._scored:
            self._canvas.paint(scoreboard(replay, replay.moments[index].seconds, self._bar))
            self._scored = index
        if seconds >= replay.end:
            self._canvas.paint(verdict(replay, self.camera.area))
