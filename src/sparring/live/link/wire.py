"""The link behind the Wire interface, for any kit game."""

import math
from collections.abc import Callable
from typing import NoReturn

from sparring.errors import SparringError, TemporaryError
from sparring.games.kit.game import KitGame
from sparring.live.bots.party import BotClient, Party
from sparring.live.client import Refused, Voided
from sparring.live.interface import Wire
from sparring.live.link.connection import Connection, address_of
from sparring.live.link.controller import KitController
from sparring.live.link.match import LinkMatch, Recording, refusal
from sparring.live.link.room import LinkRoom, LinkSeat


class LinkClient(BotClient):
    """A LinkWire has a subclass for its game."""

    game: KitGame
    recordings: list[Recording] | None
    stall_seconds = math.inf  # a person may think for long, and a room may wait for its players

    def __init__(self, url: str) -> None:
        self._address, self.url = address_of(url), url.strip()
        self.most_bots = self.game.max_seats

    async def reach(self) -> str:
        try:
            await self.ping()
        except Refused as error:
            raise refusal(self.url, error) from None
        except Voided as error:
            raise TemporaryError(
                f"live.url={self.url} is unreachable ({error}): start the real game, with the "
                "link of docs/link.md"
            ) from None
        return f"the real {self.game.name}"

    async def ping(self) -> None:
        (await self._connect()).close()

    def match(self, number: int, ours: list[bool]) -> LinkMatch:
        recording = None
        if self.recordings is not None:  # whose numbers run on from one series to the next
            self.recordings.append(recording := Recording(number := len(self.recordings)))
        return LinkMatch(self.url, self._connect, number, ours, recording)

    async def join(self, code: str, password: str, name: str) -> LinkSeat:
        seat = LinkSeat(await self._connect(), code)
        try:
            asked = {"type": "join", "room": code, "password": password, "name": name}
            await seat.link.enter(asked)
            seat.check()
        except BaseException as error:
            seat.link.close(error)
            raise
        return seat

    def party(self, seat: LinkSeat, on_state: Callable[[Party, float], None]) -> LinkRoom:
        return LinkRoom(seat, on_state)

    async def _connect(self) -> Connection:
        return await Connection.to(self.game, self._address)


class LinkWire(Wire):
    game: KitGame

    def __init__(self, game: KitGame, recordings: list[Recording] | None = None) -> None:
        """Every match that it plays is added to `recordings`."""
        super().__init__(game)
        self.scripted = game.spec.scripted
        self.client = type("LinkClient", (LinkClient,), {"game": game, "recordings": recordings})

    def controller(self, rows: int, seats: int, seed: int) -> KitController:
        return KitController(self.game, rows, seats, seed)

    def embedded_server(self) -> NoReturn:
        raise SparringError(
            f"game={self.game.name} has no live server of its own: give live.url=HOST:PORT, of "
            "the real game (docs/link.md), or use mode=evaluate"
        )
