"""A bot in a room of the real game. Each has a connection, and so a view, of its own."""

import secrets
from collections.abc import Callable

from sparring.games.view import Fields
from sparring.live.bots.party import Party
from sparring.live.client import Refused
from sparring.live.link.connection import Connection
from sparring.live.link.messages import BadMessage

IDLE_SECONDS = 1800.0  # with no message, after which the bot leaves


class LinkSeat:
    def __init__(self, link: Connection, code: str) -> None:
        self.link, self.room_id = link, f"{code}-{secrets.token_hex(4)}"
        self.tick = 0  # of the state that the bot last saw

    @property
    def id(self) -> str:
        return str(self.link.start.bots[0]) if self.link.start.bots else ""

    @property
    def heard(self) -> float:
        return self.link.heard

    @property
    def connected(self) -> bool:
        return self.link.fault is None

    def check(self) -> None:
        if len(bots := self.link.start.bots) != 1:
            raise BadMessage(f"bots is {bots}, and a bot that joins takes one seat")

    async def act(self, player_F: list[float], inputs_F: list[float], /) -> bool:
        if self.link.state is None:  # another match has started meanwhile
            return False
        self.link.act(self.tick, [inputs_F])
        return True

    async def leave(self) -> None:
        self.link.close()


class LinkRoom(Party):
    def __init__(self, seat: LinkSeat, on_state: Callable[[Party, float], None]) -> None:
        super().__init__(on_state)
        self._seat, self._link, self.newest = seat, seat.link, 0.0
        self._begin()
        seat.link.follow(self._take)

    def seating(self) -> list[str]:
        return list(self.players)

    def age(self, now: float) -> float:
        return now - self._link.heard

    def write(self, ids: list[str], now: float, players_SF: Fields, shots_AF: Fields, /) -> None:
        assert self._link.state is not None
        self._link.form.write(self._link.state.values_D, players_SF, shots_AF)
        self._seat.tick = self._link.state.tick

    def write_private(self, private_SF: Fields) -> None:
        assert self._link.state is not None
        private_SF[:] = self._link.form.part(self._link.state.values_D, "private")

    async def connect(self, seat: LinkSeat) -> None:
        """A seat lasts as long as its connection, so there is no second time."""
        if self._link.fault:
            raise Refused(str(self._link.fault))

    async def tend(self, seat: LinkSeat, now: float) -> str | None:
        return "idle" if self.age(now) > IDLE_SECONDS else None

    def _begin(self) -> None:
        """The bot forgets the last match."""
        self.layout, self.ids, self.states = None, [], {}
        self.waits, self._offset = self._link.start.waits, self.newest
        self.players = dict.fromkeys(map(str, range(self._link.start.seats)))

    def _take(self) -> None:
        link, tick_seconds = self._link, self._link.game.tick_seconds
        if link.fault:
            self.layout = None
        elif link.state is None:
            self._seat.check()
            self._begin()
        else:
            self.layout = None if link.state.values_D[-1] else link.start.layout
            # The pacer's clock must not go back, and rounds down to a tick.
            ticks = int(self._offset / tick_seconds) + link.state.tick
            self.newest = (ticks + 0.5) * tick_seconds
            if link.is_due or not self.waits:
                self.on_state(self, link.heard)
