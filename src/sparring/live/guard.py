"""Keeps foreign web pages from the rooms, and strangers from the routes that are not the game's."""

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
FRONT_END_PORT = 4001  # of the page that comes with the real server
CLOSED = "This server is closed to other web pages: to trust one, add it to serve.origins"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """With no secret, it is for a server on loopback only.

    `origins` are the other web pages that are trusted, such as `http://localhost:3000`.
    """

    def __init__(self, secret: str | None = None, origins: Collection[str] = ()) -> None:
        self._secret, self.origins = secret, {origin.lower().rstrip("/") for origin in origins}
        self._vouched: set[str] = set()  # the names that a request with the secret came to

    def check_page(self, request: web.Request) -> None:
        """For the game's routes too. Programs pass, since only a browser sends an Origin."""
        name, origin = _name(request.host), request.headers.get("Origin", "").lower()
        if self._has_secret(request):
            self._vouched.add(name)
        if not origin or origin in self.origins:
            return
        if not self.may_play(request):
            raise _refusal(web.HTTPForbidden, CLOSED)
        # A page can point its own name at this machine, and is then no longer foreign. It cannot
        # do that over TLS. Reading takes nothing up, and our own page must load to ask the secret.
        reads = request.method == "GET" and "Upgrade" not in request.headers
        if not (reads or origin.startswith("https:") or _is_local(name) or name in self._vouched):
            self._check_secret(request)

    def may_play(self, request: web.Request) -> bool:
        """Whether its Origin is ours, a trusted one, or the real server's page beside ours."""
        name = _name(request.host)
        names = ("localhost", "127.0.0.1", "[::1]") if is_loopback(name) else (name,)
        front_ends = [f"http://{each}:{FRONT_END_PORT}" for each in names]
        return request.headers["Origin"].lower() in front_ends or not self._is_foreign(request)

    def check(self, request: web.Request) -> None:
        """For a private route: status 403 for a foreign page, and 401 for want of the secret."""
        if self._is_foreign(request):
            raise _refusal(web.HTTPForbidden, CLOSED)
        self._check_secret(request)

    def private(self, handler: Handler) -> Handler:
        """The handler, behind `check`."""

        @functools.wraps(handler)
        async def guarded(request: web.Request) -> web.StreamResponse:
            self.check(request)
            return await handler(request)

        return guarded

    def _check_secret(self, request: web.Request) -> None:
        if self._secret is None:
            if not is_loopback(_name(request.host)):
                raise _refusal(web.HTTPForbidden, "Use localhost as the host, or set serve.secret")
        elif not self._has_secret(request):
            raise _refusal(web.HTTPUnauthorized, f"This route needs the secret, in {SECRET_HEADER}")

    def _has_secret(self, request: web.Request) -> bool:
        return self._secret is not None and any(
            given.isascii() and secrets.compare_digest(given, self._secret)
            for given in _credentials(request)
        )

    def _is_foreign(self, request: web.Request) -> bool:
        if (origin := request.headers.get("Origin")) is None:  # as for an image or a script
            return request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        own = origin.lower().partition("://")[2] == request.host.lower()
        return not own and origin.lower() not in self.origins


def _name(host: str) -> str:
    name, colon, port = host.lower().rpartition(":")
    return name if colon and port.isdecimal() else host.lower()


def _is_local(name: str) -> bool:
    """An address, or a name that no public DNS server answers for."""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name.strip("[]")))
    return "." not in name or name.endswith((".local", ".localhost", ".internal", ".home.arpa"))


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
    refusal = kind(text=body, content_type="application/json")
    refusal.force_close()  # or a stranger would keep one of the server's connections
    return refusal
