"""What mode=serve is asked to run."""

import re
from dataclasses import dataclass, field
from typing import Any

from sparring.errors import SparringError, check_range

SECRET_VARIABLE = "SPARRING_SECRET"


@dataclass
class ServeConfig:
    host: str = "127.0.0.1"
    port: int = 4000  # 0 is any that is free
    bot_port: int | None = 8080  # None starts no bot service
    origins: list[str] = field(default_factory=list)
    secret: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        """The secret moves out of the fields, which are all that is printed or saved."""
        self.withheld, self.secret = check_secret("serve.secret", self.secret), None

    def check(self) -> None:
        check_range("serve.port", self.port, 0, 65535)
        check_range("serve.bot_port", self.bot_port or 0, 0, 65535)
        for origin in self.origins:
            if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", str(origin)):
                raise SparringError(f"serve.origins holds {origin!r:.80}: use http://HOST:PORT")


def check_secret(key: str, secret: str | None) -> str | None:
    if secret and not re.fullmatch(r"[!-~]{1,256}", secret):  # it travels in a header
        raise SparringError(f"{key} must be up to 256 ASCII characters, with no space")
    return secret or None


@dataclass(frozen=True)
class ServeJob:
    """What mode=serve is to run. As a dict, it is JSON."""

    host: str
    port: int
    bot_port: int | None
    secret: str | None = field(repr=False)  # always set off loopback
    origins: list[str]  # of the other web pages that may use the bot routes
    url: str | None  # of the game's server. If one is given, only the bot service runs.
    game: str
    environment: dict[str, Any]  # its `maps` are served in place of the server's own
    out: str  # where runs/ and models/ are
    seed: int
