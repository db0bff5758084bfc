"""Reads keys, clicks and directions, which come both on the WebSocket and over HTTP."""

from sparring.games.towerfall import state as s
from sparring.live.towerfall.server.limits import Fields, Refusal
from sparring.live.towerfall.server.members import Input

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
