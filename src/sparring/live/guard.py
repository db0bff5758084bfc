"""Keeps foreign web pages, and strangers off loopback, from the routes that are not the game's."""

import base64
import functools
import ipaddress
import json
import secrets
from collections.abc import Collection
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

SECRET_HEADER = "X-Sparring-Secret"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """With no secret, it is for a server on loopback only.

    `origins` are the other web pages that are trusted, such as `http://localhost:4001`.
    """

    def __init__(self, secret: str | None = None, origins: Collection[str] = ()) -> None:
        self._secret, self.origins = secret, {origin.lower().rstrip("/") for origin in origins}

    def check(self, request: web.Request) -> None:
        """Raises status 403 for a foreign page, and 401 for want of the secret."""
        if self._is_foreign(request):
            raise _refusal(web.HTTPForbidden, "This route is closed to other web pages")
        if self._secret is None:
            # A page can point its own name at this machine, and is then no longer foreign.
            name, colon, port = request.host.rpartition(":")
            if not is_loopback(name if colon and port.isdecimal() else request.host):
                raise _refusal(web.HTTPForbidden, "Use localhost as the host, or set serve.secret")
        elif not any(
            given.isascii() and secrets.compare_digest(given, self._secret)
            for given in _credentials(request)
        ):
            raise _refusal(web.HTTPUnauthorized, f"This route needs the secret, in {SECRET_HEADER}")

    def private(self, handler: Handler) -> Handler:
        """The handler, behind `check`."""

        @functools.wraps(handler)
        async def guarded(request: web.Request) -> web.StreamResponse:
            self.check(request)
            return await handler(request)

        return guarded

    def _is_foreign(self, request: web.Request) -> bool:
        if (origin := request.headers.get("Origin")) is None:  # as for an image or a script
            return request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        own = origin.lower().partition("://")[2] == request.host.lower()
        return not own and origin.lower() not in self.origins


def _credentials(request: web.Request) -> list[str]:
    """Basic is there for a client that can be given nothing but a URL."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    found = [request.headers.get(SECRET_HEADER, "")]
    if scheme.lower() == "bearer":
        found.append(value)
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            found.append(base64.b64decode(value).decode().partition(":")[2])
    return found


def _refusal(kind: type[web.HTTPClientError], reason: str) -> web.HTTPClientError:
    body = json.dumps({"success": False, "error": reason})
    return kind(text=body, content_type="application/json")
