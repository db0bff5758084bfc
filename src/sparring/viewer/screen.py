"""pygame's part: a window that shows a canvas, at a steady rate, and tells what its user does."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sparring.errors import SparringError
from sparring.games.bindings import CLICK, RIGHT_CLICK
from sparring.games.view import Point
from sparring.viewer.painter import Canvas, Pixels

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame
from pygame._sdl2 import controller

FRAME_SECONDS = 1 / 60
LONGEST_FRAME = 0.1  # seconds; after a stall the match goes on from where it was
SMALLEST = (480, 360)
CLOSE, PAD_START = "close", "pad start"
CLICKS = {pygame.BUTTON_LEFT: CLICK, pygame.BUTTON_RIGHT: RIGHT_CLICK}
# In the order of SDL's numbers.
PAD_BUTTONS = (
    "a",
    "b",
    "x",
    "y",
    "",
    "",
    "start",
    "",
    "",
    "lb",
    "rb",
    "up",
    "down",
    "left",
    "right",
)
TRIGGERS = {pygame.CONTROLLER_AXIS_TRIGGERLEFT: "lt", pygame.CONTROLLER_AXIS_TRIGGERRIGHT: "rt"}
FULL_TILT = 32767


class NoScreen(SparringError):
    pass


class Press(NamedTuple):
    key: str  # by pygame's name, or one of `bindings.INPUTS`, or CLOSE
    text: str = ""  # what it types, on this keyboard
    repeated: bool = False  # because it is held
    at: Point | None = None  # of a click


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
        self.pads: dict[int, controller.Controller] = {}  # one tells of itself only while open
        self._axes = [0.0] * 4
        self._woke = self._due = time.perf_counter()
        self._frames: deque[tuple[float, float]] = deque(maxlen=100_000)  # busy, and whole

    @property
    def size(self) -> tuple[int, int]:
        width, height = pygame.display.get_surface().get_size()
        return max(width, SMALLEST[0]), max(height, SMALLEST[1])

    @property
    def pointer(self) -> Point:
        return pygame.mouse.get_pos()

    @property
    def sticks(self) -> tuple[complex, complex]:
        return complex(*self._axes[:2]), complex(*self._axes[2:])

    def listen_to_pads(self) -> None:
        """Any that is plugged in, now or later."""
        controller.init()
        self._open_pads()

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
            elif event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP):
                if name := CLICKS.get(event.button):
                    yield from self._set(name, event.type == pygame.MOUSEBUTTONDOWN, event.pos)
            else:
                yield from self._from_pad(event)

    def _from_pad(self, event: pygame.event.Event) -> Iterator[Press]:
        if event.type in (pygame.CONTROLLERBUTTONDOWN, pygame.CONTROLLERBUTTONUP):
            if event.button < len(PAD_BUTTONS):
                name = f"pad {PAD_BUTTONS[event.button]}"
                yield from self._set(name, event.type == pygame.CONTROLLERBUTTONDOWN)
        elif event.type == pygame.CONTROLLERAXISMOTION and event.axis in TRIGGERS:
            yield from self._set(f"pad {TRIGGERS[event.axis]}", event.value > FULL_TILT / 2)
        elif event.type == pygame.CONTROLLERAXISMOTION:
            self._axes[event.axis] = event.value / FULL_TILT
        elif event.type in (pygame.CONTROLLERDEVICEADDED, pygame.CONTROLLERDEVICEREMOVED):
            self._open_pads()

    def _open_pads(self) -> None:
        """Nothing stays held on one that has gone."""
        self._axes, self.held = [0.0] * 4, {key for key in self.held if not key.startswith("pad ")}
        self.pads = {}
        for index in filter(controller.is_controller, range(controller.get_count())):
            with suppress(pygame.error):  # it has been pulled out since
                self.pads[index] = controller.Controller(index)

    def _set(self, name: str, is_down: bool, at: Point | None = None) -> Iterator[Press]:
        if not is_down:
            self.held.discard(name)
        elif name not in self.held:
            self.held.add(name)
            yield Press(name, at=at)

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
