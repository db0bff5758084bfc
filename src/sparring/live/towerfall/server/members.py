"""Who is in a room, and a player's inputs, which come both on the WebSocket and over HTTP."""

import secrets
import uuid
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.games.towerfall import state as s
from sparring.live.requests import Fields, Rate, Refusal
from sparring.live.towerfall.server import limits

KEYS = {
    ("A", True): (s.MOVE, s.PRESS_A),
    ("D", True): (s.MOVE, s.PRESS_D),
    ("A", False): (s.MOVE, s.RELEASE_A),
    ("D", False): (s.MOVE, s.RELEASE_D),
    ("W", True): (s.VERTICAL, s.PRESS_W),
    ("S", True): (s.VERTICAL, s.PRESS_S),
    ("W", False): (s.VERTICAL, s.RELEASE_W),
    ("S", False): (s.VERTICAL, s.RELEASE_W),
}
DRAW_BOUND = 800  # on both axes, whatever the view's size


class Input(NamedTuple):
    at: float  # on the wall clock
    column: int  # MOVE, VERTICAL or BOW
    event: float
    target: tuple[float, float] = (0, 0)


@dataclass(eq=False)
class Member:
    name: str
    seat: int | None  # None for a spectator
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)
    present: bool = True
    kills: int = 0
    deaths: int = 0
    direction: float = 1.5 * np.pi
    drawing: bool = False
    drawn_at_ms: int | None = None
    died_at: float | None = None  # None while alive
    respawned: bool = False  # and has sent nothing since
    waiting: deque[Input] = field(default_factory=deque)
    requests: Rate = field(default_factory=Rate)
    rejoins: Rate = field(default_factory=Rate)
    has_connected: bool = False
    visited: float = 0.0  # when it last had a connection, or made a request
    bot: dict[str, Any] | None = None  # as the bot service last described it, if it is one

    def has_token(self, token: str) -> bool:
        return token.isascii() and secrets.compare_digest(token, self.token)

    def hears(self) -> bool:
        """Whether an input counts. As on the real server, the first after a respawn does not."""
        swallowed, self.respawned = self.respawned, False
        return self.seat is not None and self.died_at is None and not swallowed

    def take(self, item: Input | float | None) -> None:
        """An input, a direction, or a click that does nothing."""
        if self.hears() and item is not None:
            if isinstance(item, Input):
                self.queue(item)
            else:
                self.direction = item

    def queue(self, item: Input) -> None:
        if len(self.waiting) >= limits.MAX_WAITING_INPUTS:
            raise Refusal(f"Over {limits.MAX_WAITING_INPUTS} inputs are waiting")
        self.waiting.append(item)

    def feed(self, inputs_F: NDArray[np.float32], start: float, end: float, dt: float) -> None:
        """Move inputs into a tick, which takes one of each kind. The rest wait, in order.

        The tick lasts `dt` in the game, and from `start` to `end` on the wall clock.
        """
        first = True
        while self.waiting and self.waiting[0].at <= end and not inputs_F[self.waiting[0].column]:
            item = self.waiting.popleft()
            inputs_F[item.column] = item.event
            if item.column == s.BOW:
                inputs_F[s.TARGET_X], inputs_F[s.TARGET_Y] = item.target
            if first:
                inputs_F[s.PHASE], first = max(item.at - start, 0) / (end - start) * dt, False


def read_key(fields: Fields, now: float) -> Input:
    if (key := (fields.text("key").upper(), fields.flag("isDown"))) not in KEYS:
        raise Refusal("key must be W, A, S or D")
    return Input(now, *KEYS[key])


def read_click(fields: Fields, now: float) -> Input | None:
    """None is a click that does nothing."""
    x, y = fields.number("x"), fields.number("y")
    down, button = fields.flag("isDown"), fields.number("button", 0, 4)
    if button == 2:
        return Input(now, s.BOW, s.CANCEL)
    if button == 0 and not down:
        return Input(now, s.BOW, s.RELEASE, (x, y))
    if button == 0 and 0 <= x <= DRAW_BOUND and 0 <= y <= DRAW_BOUND:
        return Input(now, s.BOW, s.DRAW)
    return None


def read_action(fields: Fields, now: float) -> Input | float | None:
    """One of the action route's list. A number is a direction."""
    if (kind := fields.text("type")) == "direction":
        return fields.number("direction")
    if kind not in ("key", "click"):
        raise Refusal("An action's type must be key, click or direction")
    return read_key(fields, now) if kind == "key" else read_click(fields, now)
