"""The checks of what a client sends to one of our servers, and how it is refused."""

import json
import time
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_MESSAGE_BYTES = 4096  # of a request's body or a WebSocket message
MAX_TEXT = 64  # characters, in a name or an id
MAX_COORDINATE = 1e6

Json = dict[str, Any]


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


def new_app(more: Mapping[str, Json] = {}) -> web.Application:
    """A Refusal becomes JSON. `more` has further fields for those of some paths."""

    @web.middleware
    async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            reason, status = f"A request holds at most {MAX_MESSAGE_BYTES} bytes", 413
        except web.HTTPMethodNotAllowed:
            reason, status = "Method not allowed", 405
        except web.RequestPayloadError:
            reason, status = "Invalid request format", 400
        except Refusal as refusal:
            reason, status = str(refusal), refusal.status
        body = {"success": False, **more.get(request.path, {}), "error": reason}
        return web.json_response(body, status=status)

    return web.Application(middlewares=[refusals], client_max_size=MAX_MESSAGE_BYTES)
