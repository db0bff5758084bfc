"""pygame's part: a window that shows a canvas, at a steady rate, and tells what its user does."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparring.errors import SparringError
from sparring.games.controls import BUTTON
from sparring.games.view import Point
from sparring.viewer.painter import Canvas, Pixels

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

FRAME_SECONDS = 1 / 60
LONGEST_FRAME = 0.1  # seconds; after a stall the match goes on from where it was
SMALLEST = (480, 360)
CLOSE = "close"


class NoScreen(SparringError):
    pass


class Press(NamedTuple):
    key: str  # by pygame's name, or BUTTON or CLOSE
    text: str = ""  # what it types, on this keyboard
    repeated: bool = False  # because it is held


def find_display() -> None:
    """With no display, SDL would open a window that nobody can see. That takes asking for."""
    asked = os.environ.get("SDL_VIDEODRIVER")
    named = asked or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not named:
        raise NoScreen("there is no display")
    if sys.platform == "linux" and not asked and not os.environ.get("WAYLAND_DISPLAY"):
        os.environ["SDL_VIDEODRIVER"] = "x11"  # or, should it fail, Wayland would complain too
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoScreen(f"the display does not open ({error})") from error
    if not asked and pygame.display.get_driver() in ("offscreen", "dummy"):
        pygame.display.quit()
        raise NoScreen("the display does not open")


def desktop_size() -> tuple[int, int]:
    return pygame.display.get_desktop_sizes()[0]


class Screen:
    def __init__(self, title: str, size: tuple[int, int]) -> None:
        if pygame.display.get_driver() == "x11":  # with no GPU, OpenGL is slower than a plain copy
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        pygame.display.set_caption(title)
        pygame.display.set_mode(size, pygame.RESIZABLE)
        pygame.key.set_repeat(300, 50)
        self.held: set[str] = set()
        self._woke = self._due = time.perf_counter()
        self._frames: deque[tuple[float, float]] = deque(maxlen=100_000)  # busy, and whole

    @property
    def size(self) -> tuple[int, int]:
        width, height = pygame.display.get_surface().get_size()
        return max(width, SMALLEST[0]), max(height, SMALLEST[1])

    @property
    def pointer(self) -> Point:
        return pygame.mouse.get_pos()

    def presses(self) -> Iterator[Press]:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                yield Press(CLOSE)
            elif event.type == pygame.KEYDOWN:
                key = pygame.key.name(event.key)
                repeated = key in self.held
                self.held.add(key)
                yield Press(key, event.unicode, repeated)
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
                self.held.add(BUTTON)
                yield Press(BUTTON)
            elif event.type == pygame.MOUSEBUTTONUP and event.button == pygame.BUTTON_LEFT:
                self.held.discard(BUTTON)

    def show(self, canvas: Canvas) -> None:
        picture = pygame.image.frombuffer(canvas.rgba.data, (canvas.width, canvas.height), "RGBX")
        pygame.display.get_surface().blit(picture, (0, 0))
        pygame.display.flip()

    def show_fitted(self, rgb: Pixels) -> None:
        """A game's own picture, as large as fits."""
        picture, surface = (
            pygame.surfarray.make_surface(rgb.swapaxes(0, 1)),
            pygame.display.get_surface(),
        )
        place = picture.get_rect().fit(surface.get_rect())
        surface.fill("black")
        surface.blit(pygame.transform.scale(picture, place.size), place)
        pygame.display.flip()

    def time_left(self) -> float:
        """Of this frame."""
        return self._due + FRAME_SECONDS - time.perf_counter()

    def wait(self) -> float:
        """Until the next frame is due. Returns the seconds since the last one."""
        now, before = time.perf_counter(), self._woke
        self._due = max(self._due + FRAME_SECONDS, now - FRAME_SECONDS / 2)
        time.sleep(max(self._due - now, 0))
        self._woke = time.perf_counter()
        self._frames.append((now - before, self._woke - before))
        return min(self._woke - before, LONGEST_FRAME)

    def restart_clock(self) -> None:
        self._woke = self._due = time.perf_counter()

    def frame_times(self) -> dict[str, float]:
        """The rate, and the milliseconds of work in a frame: deciding, drawing and forecasting."""
        if not self._frames:
            return {}
        busy, whole = np.array(self._frames).T
        median, slow = (1000 * np.percentile(busy, (50, 99))).tolist()
        rate = float(1 / whole.mean())
        return {"frames_per_s": rate, "frame_ms_median": median, "frame_ms_p99": slow}

    def close(self) -> None:
        pygame.display.quit()
