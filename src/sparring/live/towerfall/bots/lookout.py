"""Our bots in a room of other people's: its mirror also follows who is there."""

import json
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import cast

from sparring.games.towerfall import state as s
from sparring.live.bots.party import Party, RoomBot
from sparring.live.client import Voided
from sparring.live.towerfall.match import Seat
from sparring.live.towerfall.mirror import MALFORMED, Mirror

GRACE_SECONDS = 3.0  # for spectators to be listed, or for someone to come back
# The real server keeps the player of a closed tab, and keeps a room for as long as bots play.
IDLE_SECONDS, WATCHING_SECONDS = 1800.0, 6 * 3600.0
SLOWED, PACED = '"tickMultiplier":0.', '"tickMultiplier":'


class Lookout(Mirror, Party):
    """The server lists spectators after a rejoin, but says nothing when there are none.

    So when no person has a player, a bot must rejoin to ask, and silence is the answer.
    """

    def __init__(self, size: tuple[int, int], on_state: Callable[[Party, float], None]) -> None:
        Mirror.__init__(self)
        Party.__init__(self, on_state)
        self._size, self._stirred = size, time.perf_counter()
        self._real_time = True  # as far as the newest state says
        self._asked: float | None = None
        self._full_states, self._watched = 0, False  # since then
        self._known: set[str] = set()  # the people's ids, and the spectators' names
        self._spectators: set[str] = set()

    def read(self, text: str, now: float) -> None:
        newest, cells = self.newest, self.cells
        if SLOWED in text:  # the game's clock falls behind ours, and that is no delay
            self._offset += now - self._heard
        super().read(text, now)
        if self.cells is not cells:
            self._full_states += 1
            self.layout = self.layout or self.to_map("live", self._size)
        if self.newest > newest:
            self._real_time = PACED not in text
            self.on_state(self, now)
        elif '"Spectators"' in text:
            with suppress(*MALFORMED):
                self._spectators = set(json.loads(text)["payload"]["spectators"])
                self._watched = bool(self._spectators)

    def seating(self) -> list[str]:
        """The real server admits any number. Past the limit, the last people to come go unseen."""
        ours = [bot.seat.id for bot in self.bots if bot.seat.id in self.players]
        return list(dict.fromkeys([*ours, *self.players]))[: s.MAX_PLAYERS]

    async def connect(self, seat: Seat) -> None:
        await seat.connect(None)
        self._choose_reader()  # before the full state that follows is read

    async def tend(self, seat: Seat, now: float) -> str | None:
        self._choose_reader()
        if seat.mirror and self.should_ask({bot.seat.id for bot in self.bots}, now):
            with suppress(Voided):
                await seat.rejoin()
        return self.deserted(now)

    def doze(self, seconds: float) -> None:
        for seat in self._seats():
            if seat.mirror and self._real_time:
                seat.doze(seconds)

    def remove(self, bot: RoomBot) -> None:
        super().remove(bot)
        cast(Seat, bot.seat).mirror = None
        self._choose_reader()

    def should_ask(self, ours: Collection[str], now: float) -> bool:
        """A full state follows a rejoin, and also every exit."""
        people = {key: player for key, player in self.players.items() if key not in ours}
        present = {*people, *self._spectators}
        if present - self._known or any(
            not p.dead and (p.motion[s.VX] or p.drawn_at is not None) for p in people.values()
        ):
            self._stirred = now
        self._known = present
        if people:
            self._asked = None
        elif self._asked is None or (self._watched and self._full_states > 1):
            self._asked, self._full_states, self._watched = now, 0, False
            return True
        return False

    def deserted(self, now: float) -> str | None:
        """Why the bots should go, if they should."""
        if now - self._stirred > (WATCHING_SECONDS if self._spectators else IDLE_SECONDS):
            return "idle"
        unwatched = self._full_states and not self._watched
        if self._asked is not None and unwatched and now - self._asked > GRACE_SECONDS:
            return "deserted"
        return None

    def _seats(self) -> list[Seat]:
        return [cast(Seat, bot.seat) for bot in self.bots]

    def _choose_reader(self) -> None:
        """All are sent the same states, so only one connection is parsed."""
        connected = [seat for seat in self._seats() if seat.connected]
        if connected and not any(seat.mirror for seat in connected):
            for seat in self._seats():
                seat.mirror = self if seat is connected[0] else None
