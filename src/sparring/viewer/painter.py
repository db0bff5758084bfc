"""Turns draw lists into pixels, with no display. The window and the videos paint with it too.

The rasteriser is matplotlib's Agg, which places smooth edges between pixels, as pygame's cannot.
"""

import functools
from collections.abc import Iterable
from pathlib import Path as FilePath
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from sparring.games.view import Backdrop, Box, Disc, Label, Line, Point, Rectangle, Shape

Pixels = NDArray[np.uint8]

FONT = FilePath(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans-Bold.ttf"
LONGEST_SIDE = 1024  # pixels, unless a width is asked for
LONGEST_LABEL = 120  # characters
CIRCLE, SQUARE = Path.unit_circle(), Path.unit_rectangle()


class Camera(NamedTuple):
    """Where on a canvas a frame of the world is shown."""

    frame: Rectangle
    left: float
    top: float
    scale: float

    @classmethod
    def fitting(cls, frame: Rectangle, area: Rectangle) -> "Camera":
        """As large as fits, in the middle of the area."""
        left, top, width, height = area
        scale = min(width / frame[2], height / frame[3])
        left, top = left + (width - scale * frame[2]) / 2, top + (height - scale * frame[3]) / 2
        return cls(frame, round(left), round(top), scale)

    @classmethod
    def unscaled(cls, area: Rectangle) -> "Camera":
        """For shapes in the canvas's own pixels, which it cuts off at the area's edge."""
        return cls(area, area[0], area[1], 1)

    @property
    def area(self) -> Rectangle:
        return self.left, self.top, self.frame[2] * self.scale, self.frame[3] * self.scale

    def to_world(self, x: float, y: float) -> Point:
        left, top, _, _ = self.frame
        return left + (x - self.left) / self.scale, top + (y - self.top) / self.scale


class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._renderer = RendererAgg(width, height, 72)  # at which a point is a pixel
        self.rgba: Pixels = np.asarray(self._renderer.buffer_rgba())
        self.rgba[:] = 0, 0, 0, 255
        self._pen = self._renderer.new_gc()
        self._pen.set_snap(False)
        self._pen.set_capstyle("round")
        self._pen.set_joinstyle("round")

    def paint(self, shapes: Iterable[Shape], camera: Camera | None = None) -> None:
        """With no camera, the shapes are in the canvas's own pixels."""
        camera = camera or Camera.unscaled((0, 0, self.width, self.height))
        (left, top, width, height), scale, pen = camera.area, camera.scale, self._pen
        pen.set_clip_rectangle(Bbox.from_bounds(left, self.height - top - height, width, height))
        # Agg's y is up.
        dx, dy = left - scale * camera.frame[0], self.height - top + scale * camera.frame[1]
        whole = np.array([[scale, 0, dx], [0, -scale, dy], [0, 0, 1]])
        to_canvas, fitted = Affine2D(whole), Affine2D()
        own = fitted.get_matrix()  # rewritten in place, which is much quicker than a new transform

        def put(path: Path, transform: Affine2D, colour: str, stroke: float) -> None:
            pen.set_linewidth(stroke * scale)
            pen.set_foreground(_rgba(colour), isRGBA=True)
            self._renderer.draw_path(pen, path, transform, None if stroke else _rgba(colour))

        for shape in shapes:
            if isinstance(shape, Disc):
                own[0, 0] = own[1, 1] = scale * shape.radius
                own[0, 2], own[1, 2] = dx + scale * shape.x, dy - scale * shape.y
                put(CIRCLE, fitted, shape.colour, shape.stroke)
            elif isinstance(shape, Box):  # on whole pixels, so that neighbours leave no seam
                x, y = dx + scale * shape.left, dy - scale * shape.top
                own[0, 2], own[0, 0] = round(x), round(x + scale * shape.width) - round(x)
                own[1, 2], own[1, 1] = round(y), round(y - scale * shape.height) - round(y)
                put(SQUARE, fitted, shape.colour, 0)
            elif isinstance(shape, Label):
                if shape.text.strip():
                    size = max(round(shape.size * scale), 1)
                    sprite = _sprite(shape.text[:LONGEST_LABEL], shape.colour, size)
                    x = dx + scale * shape.x - sprite.shape[1] / 2
                    y = dy - scale * shape.y - sprite.shape[0] / 2
                    self._renderer.draw_image(pen, round(x), round(y), sprite)
            elif len(shape.points) > 1:
                stroke = shape.stroke if isinstance(shape, Line) else 0
                put(Path(shape.points), to_canvas, shape.colour, stroke)


class Painter:
    """Paints moments of one map. By default, a pixel of the world is one of the picture."""

    def __init__(self, backdrop: Backdrop, width: int | None = None) -> None:
        _, _, across, down = backdrop.frame
        scale = width / across if width else min(1, LONGEST_SIDE / max(across, down))
        self._canvas = Canvas(max(round(across * scale), 1), max(round(down * scale), 1))
        self._camera = Camera(backdrop.frame, 0, 0, scale)
        self._canvas.paint(backdrop.shapes, self._camera)
        self._behind = self._canvas.rgba.copy()

    def paint(self, shapes: Iterable[Shape]) -> Pixels:
        """A new array of height, width and RGB: the backdrop, with these shapes over it."""
        np.copyto(self._canvas.rgba, self._behind)
        self._canvas.paint(shapes, self._camera)
        return self._canvas.rgba[..., :3].copy()


def text_width(text: str, size: float) -> float:
    return _font(round(size)).getlength(_one_line(text))


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


@functools.lru_cache(maxsize=4096)
def _rgba(colour: str) -> tuple[float, float, float, float]:
    red, green, blue, alpha = bytes.fromhex(f"{colour[1:]}ff"[:8])
    return red / 255, green / 255, blue / 255, alpha / 255


@functools.lru_cache(maxsize=64)
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size)


@functools.lru_cache(maxsize=1024)
def _sprite(text: str, colour: str, size: int) -> Pixels:
    """RGBA, bottom row first."""
    text, font = _one_line(text), _font(size)
    mask = Image.new("L", (int(font.getlength(text)) + 2, 2 * round(0.7 * size) + 2))
    red, green, blue, alpha = (round(255 * part) for part in _rgba(colour))
    ImageDraw.Draw(mask).text((1, mask.height // 2), text, alpha, font, anchor="lm")
    sprite = np.empty((mask.height, mask.width, 4), np.uint8)
    sprite[..., :3], sprite[..., 3] = (red, green, blue), np.asarray(mask)[::-1]
    return sprite
