"""What the server allows, and the checks of what clients send."""

import json
import time
from typing import Any

from sparring.games.towerfall import state as s

MAX_ROOMS = 128
MAX_PLAYERS = s.MAX_PLAYERS  # in a room
MAX_SPECTATORS = 16  # in a room
MAX_CONNECTIONS = 2048
MAX_CONNECTIONS_EACH = 4  # of one member
MAX_MESSAGE_BYTES = 4096  # of a request's body or a WebSocket message
MAX_MESSAGES_PER_SECOND = 500  # on one connection, and requests with one token
FAST_ROOM_ALLOWANCE = 4  # times as many, in a room that is sped up
MAX_REJOINS_PER_SECOND = 10  # of one member: each sends the whole room a full state
MAX_WRONG_PASSWORDS_PER_SECOND = 10  # for one room
MAX_WAITING_INPUTS = 64  # of one player
MAX_UNSENT_BYTES = 512 << 10  # to one connection
MAX_TEXT = 64  # characters, in a name or an id
MAX_COORDINATE = 1e6
MIN_SPEED, MAX_SPEED = 0.1, 20.0
ABANDONED_SECONDS = 600.0  # how long a room lasts with no connection and no request
IDLE_SECONDS = 30.0  # after which it stands still, and gives way to a new one if need be


class Refusal(Exception):
    """Becomes an HTTP reply with this status, or an error message on a WebSocket."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


class Rate:
    def __init__(self) -> None:
        self._since, self._count = 0.0, 0

    def count(self, more: int = 1) -> int:
        """How many there have been within a second of the first."""
        if (now := time.perf_counter()) - self._since >= 1:
            self._since, self._count = now, 0
        self._count += more
        return self._count


class Fields:
    """A JSON object from a client. As in Go, a field that is absent or null has its zero value."""

    def __init__(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise Refusal("Invalid request format")
        self._values = {key: item for key, item in value.items() if item is not None}

    @classmethod
    def parse(cls, data: str | bytes) -> "Fields":
        try:
            return cls(json.loads(data))
        except (ValueError, RecursionError):
            raise Refusal("Invalid request format") from None

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def parts(self, key: str) -> list["Fields"]:
        if not isinstance(items := self._values.get(key, []), list):
            raise Refusal(f"{key} must be a list")
        return [Fields(item) for item in items]

    def part(self, key: str) -> "Fields":
        return Fields(self._values.get(key, {}))

    def text(self, key: str) -> str:
        value = self._values.get(key, "")
        if not isinstance(value, str) or len(value) > MAX_TEXT or not value.isprintable():
            raise Refusal(f"{key} must be text of up to {MAX_TEXT} characters")
        return value

    def flag(self, key: str) -> bool:
        if not isinstance(value := self._values.get(key, False), bool):
            raise Refusal(f"{key} must be true or false")
        return value

    def number(self, key: str, low: float = -MAX_COORDINATE, high: float = MAX_COORDINATE) -> float:
        value: float = self._values.get(key, 0)
        if type(value) not in (int, float) or not (value == 0 or low <= value <= high):
            raise Refusal(f"{key} must be between {low:.1f} and {high:.1f}")
        return value

    def whole(self, key: str, high: float = MAX_COORDINATE) -> int:
        if (value := self.number(key, 0, high)) != int(value):
            raise Refusal(f"{key} must be a whole number")
        return int(value)
