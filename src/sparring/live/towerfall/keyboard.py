"""Spells one seat's events as the messages that a browser would send."""

import json
import math
from collections.abc import Sequence
from typing import Any

from sparring.games.towerfall import state as s

SHORTEST_DRAW = 0.02  # seconds; a release in the draw's own millisecond makes a NaN arrow
NEAREST_CLICK = 1000.0  # pixels; so does a release at the player's position, wherever that now is


def message(kind: str, **payload: Any) -> str:
    return json.dumps({"type": kind, "payload": payload}, separators=(",", ":"))


MOVES = {
    s.PRESS_A: message("Key", key="A", isDown=True),
    s.PRESS_D: message("Key", key="D", isDown=True),
    s.RELEASE_A: message("Key", key="A", isDown=False),
    s.RELEASE_D: message("Key", key="D", isDown=False),
}
VERTICALS = {
    s.PRESS_W: message("Key", key="W", isDown=True),
    s.PRESS_S: message("Key", key="S", isDown=True),
    s.RELEASE_W: message("Key", key="W", isDown=False),
}
# Only the release aims. The draw counts only inside the view, so it is always in the middle.
DRAW = message("Click", x=400, y=300, isDown=True, button=0)
CANCEL = message("Click", x=400, y=300, isDown=True, button=2)
HARMLESS = message("ClientState", dir=0)


class Keyboard:
    def __init__(self) -> None:
        self._respawned = False
        self._drawn_at = -math.inf

    def messages(self, player: Sequence[float], events: Sequence[float], now: float) -> list[str]:
        """`player` is the state that `events`, MOVE to TARGET_Y, were decided on."""
        if player[s.DEAD]:
            self._respawned = True
            return []
        # The server swallows the first event after a respawn.
        texts, self._respawned = [HARMLESS] if self._respawned else [], False
        if events[s.MOVE]:
            texts.append(MOVES[events[s.MOVE]])
        if events[s.VERTICAL]:
            texts.append(VERTICALS[events[s.VERTICAL]])
        if events[s.BOW] == s.DRAW:
            texts.append(DRAW)
            self._drawn_at = now
        elif events[s.BOW] == s.CANCEL:
            texts.append(CANCEL)
        elif events[s.BOW] == s.RELEASE and now - self._drawn_at >= SHORTEST_DRAW:
            x, y = events[s.TARGET_X], events[s.TARGET_Y]
            if NEAREST_CLICK <= math.hypot(x - player[s.X], y - player[s.Y]) < math.inf:
                texts.append(message("Click", x=x, y=y, isDown=False, button=0))
        return texts
