"""One match on a towerfall server: opening its room, seating players, scoring and leaving."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import aiohttp
import numpy as np

from sparring.errors import SparringError
from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import MAX_SIZE, MIN_SIZE, Map
from sparring.games.view import Fields
from sparring.live.client import LiveMatch, Refused, Voided, in_time
from sparring.live.interface import SERVER_BOT
from sparring.live.towerfall.api import REQUEST_SECONDS, Api
from sparring.live.towerfall.keyboard import Keyboard, message
from sparring.live.towerfall.mirror import MALFORMED, Mirror

JOIN_SECONDS = 15.0  # for every player to show in the room's state
STALL_SECONDS = float(s.RESPAWN_SECONDS) + 3  # a room where all are dead is rightly silent
LEAVE_SECONDS = 1.0  # for each step of leaving
# States that nobody needs are read this often, unless they are large enough to pile up.
DRAIN_SECONDS, DRAIN_CHARACTERS = 0.1, 2048


class Seat:
    """A player of ours, and its connection."""

    def __init__(self, api: Api, reply: dict[str, Any]) -> None:
        self._api, self._admission, self._keyboard = api, reply, Keyboard()
        self.room_id, self.id, self.token = _texts(reply, "roomId", "playerId", "playerToken")
        self.mirror: Mirror | None = None  # that its messages go to; it may be changed at any time
        self.heard = time.perf_counter()  # when the last one came
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._reader: asyncio.Task[bool | None] | None = None
        self._dozing: tuple[asyncio.Transport, asyncio.TimerHandle] | None = None
        self._leaving = False

    @property
    def connected(self) -> bool:
        return self._reader is not None and not self._reader.done()

    def view_size(self) -> tuple[int, int]:
        size: Any = self._admission.get("canvasSizeX"), self._admission.get("canvasSizeY")
        if not all(isinstance(side, int) and MIN_SIZE <= side <= MAX_SIZE for side in size):
            raise Voided(f"the map's size is not within {MIN_SIZE} to {MAX_SIZE} pixels")
        return size[0], size[1]

    async def connect(self, mirror: Mirror | None) -> None:
        """Every seat is sent the same states, so all but one only drain theirs."""
        self.mirror = mirror
        await self._hang_up()
        self._socket, self._transport = await self._api.connect()
        await self.rejoin()
        accepted = await in_time(self._read(until="RejoinGameResponse"), REQUEST_SECONDS)
        if accepted is None:
            raise Voided("the connection dropped")
        if not accepted:
            raise Refused("the server did not let a player into its room")
        self._reader = asyncio.create_task(self._read(until="ExitGameResponse"))

    def doze(self, seconds: float) -> None:
        """Leave messages in the socket for a while. Reading several costs little more than one."""
        if self._dozing is None and self.connected and not self._leaving:
            self._transport.pause_reading()
            alarm = asyncio.get_running_loop().call_later(seconds, self._wake)
            self._dozing = self._transport, alarm

    def _wake(self) -> None:
        if self._dozing is not None:
            (transport, alarm), self._dozing = self._dozing, None
            alarm.cancel()
            transport.resume_reading()

    async def rejoin(self) -> None:
        """The server answers with a full state, and with the spectators if there are any."""
        identity = {"roomId": self.room_id, "playerId": self.id, "playerToken": self.token}
        await self.send([message("RejoinGame", **identity)])

    async def act(self, player_F: list[float], events_F: list[float]) -> bool:
        await self.send(self._keyboard.messages(player_F, events_F, time.perf_counter()))
        return not player_F[s.DEAD]

    async def send(self, texts: list[str]) -> None:
        assert self._socket is not None
        try:
            for text in texts:
                await self._socket.send_str(text)
        except (aiohttp.ClientError, OSError):
            raise Voided("the connection dropped") from None

    async def leave(self) -> None:
        """A player stays in its room until it says so, if need be on a new connection."""
        try:
            with suppress(Voided, TimeoutError):
                async with asyncio.timeout(LEAVE_SECONDS):
                    # A connection may have dropped without our knowing it yet.
                    if not (self.connected and await self._exit()):
                        await self.connect(None)
                        await self._exit()
        finally:
            await self._hang_up()

    async def _exit(self) -> bool:
        """Whether the server answered."""
        assert self._reader is not None
        self._leaving = True
        self._wake()
        try:
            await self.send([message("ExitGame")])
        except Voided:
            return False
        return await self._reader is not None

    async def _read(self, until: str) -> bool | None:
        """Read up to a reply of that type, and say whether it reported success, if it came."""
        assert self._socket is not None
        with suppress(aiohttp.ClientError, OSError):
            async for frame in self._socket:
                if frame.type is not aiohttp.WSMsgType.TEXT:
                    continue
                self.heard = time.perf_counter()
                if until in frame.data:
                    with suppress(*MALFORMED):
                        if (reply := json.loads(frame.data))["type"] == until:
                            return reply["payload"]["success"] is True
                if self.mirror is not None:
                    self.mirror.read(frame.data, self.heard)
                elif len(frame.data) < DRAIN_CHARACTERS:
                    self.doze(DRAIN_SECONDS)
        return None

    async def _hang_up(self) -> None:
        self._wake()
        if self._reader is not None:
            self._reader.cancel()
            self._reader = None
        if self._socket is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), LEAVE_SECONDS / 4)


class TowerfallMatch(LiveMatch):
    """Each has a new room: `reset` would leave arrows in play that no state lists."""

    layout: Map

    def __init__(self, api: Api, map_name: str, ours: list[bool]) -> None:
        self._api, self._map_name, self._ours = api, map_name, ours
        self.mirror = Mirror()
        self.seats: dict[int, Seat] = {}
        self.ids = []
        self._bots: list[str] = []
        self._entering: asyncio.Task[tuple[int, int]] | None = None

    async def open(self) -> None:
        # Were a request cut short, it could leave a player behind whose token we never learn.
        self._entering = asyncio.create_task(self._enter())
        size = await asyncio.shield(self._entering)
        deadline = time.perf_counter() + JOIN_SECONDS
        while True:
            named = {player.name: key for key, player in self.mirror.players.items()}
            self.ids = [
                self.seats[seat].id if ours else named.get(_bot_name(seat), "")
                for seat, ours in enumerate(self._ours)
            ]
            if self.mirror.cells is not None and set(self.ids) <= self.mirror.players.keys():
                self.layout = self.mirror.to_map(self._map_name, size)
                return
            self._check_connections()
            if time.perf_counter() > deadline:
                who = "the server's bot" if "" in self.ids else "a player"
                raise Voided(f"{who} did not appear within {JOIN_SECONDS:g} s")
            await asyncio.sleep(0.02)

    def check(self) -> None:
        """Raise Voided if the match cannot go on."""
        self._check_connections()
        if not all(key in self.mirror.players for key in self.ids):
            raise Voided("a player left the room")

    def write(self, now: float, *state: Fields) -> float | None:
        self.check()
        if (age := self.mirror.age(now)) > STALL_SECONDS:
            raise Voided("the server stopped sending states")
        players_SF, arrows_AF, _ = state
        self.mirror.write(self.ids, now, players_SF, arrows_AF)
        return None if players_SF[:, s.DEAD].all() else age

    async def send(self, players_SF: list[list[float]], inputs_SF: list[list[float]]) -> None:
        for number, seat in self.seats.items():
            await seat.act(players_SF[number], inputs_SF[number])

    def map_document(self) -> str:
        """The wire reveals no spawn point, but a map that is read back needs one in the open."""
        row, column = np.unravel_index((solid := self.layout.solid()).argmin(), solid.shape)
        return replace(self.layout, spawns=((20.0 * int(column), 20.0 * int(row)),)).to_json()

    async def scores(self) -> dict[str, int]:
        """Kills. Counting `player_died` events would miss those in lost messages."""
        stats = (await self._call("GET", "stats")).get("playerStats")
        try:
            assert isinstance(stats, dict)
            return {key: int(stats[key]["kills"]) for key in {*stats, *self.ids}}
        except (AssertionError, *MALFORMED):
            raise Voided("the server's stats are malformed") from None

    async def leave(self) -> None:
        """Take our players and bots out, as far as the server still answers."""
        if self._entering is not None:
            with suppress(Voided, SparringError, TimeoutError):
                await asyncio.wait_for(self._entering, LEAVE_SECONDS)
        await asyncio.gather(*map(self._remove_bot, self._bots))  # while our token is still good
        await asyncio.gather(*(seat.leave() for seat in self.seats.values()))

    async def _enter(self) -> tuple[int, int]:
        host, *guests = (seat for seat, ours in enumerate(self._ours) if ours)
        body = {"playerName": f"sparring-{host}", "roomName": "sparring", "mapType": self._map_name}
        created = await self._api.call("POST", "/api/createGame", body)
        self.seats[host] = Seat(self._api, created)
        code, password = _texts(created, "roomCode", "roomPassword")
        size = self.seats[host].view_size()
        for seat in guests:
            body = {"playerName": f"sparring-{seat}", "roomCode": code, "roomPassword": password}
            self.seats[seat] = Seat(self._api, await self._api.call("POST", "/api/joinGame", body))
        for seat in (*guests, host):  # the host last, so that its first full state lists everyone
            await self.seats[seat].connect(self.mirror if seat == host else None)
        for seat, ours in enumerate(self._ours):
            if not ours:
                await self._add_bot(seat)
        return size

    async def _add_bot(self, seat: int) -> None:
        body = {"botType": "rule_based", "playerName": _bot_name(seat)}
        try:
            self._bots += _texts(await self._call("POST", "bots", body), "botId")
        except Refused as error:
            raise SparringError(
                f"the server at live.url={self._api.url} did not add a {SERVER_BOT} ({error}): "
                "start its bot service, lower live.rooms, or play against chaser"
            ) from None

    async def _remove_bot(self, bot: str) -> None:
        with suppress(Voided, TimeoutError):
            await asyncio.wait_for(self._call("DELETE", f"bots/{quote(bot, '')}"), LEAVE_SECONDS)

    async def _call(
        self, method: str, route: str, body: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        host = next(iter(self.seats.values()))
        path = f"/api/rooms/{quote(host.room_id, '')}/{route}"
        return await self._api.call(method, path, body, host.token)

    def _check_connections(self) -> None:
        if not all(seat.connected for seat in self.seats.values()):
            raise Voided("the connection dropped")


def _bot_name(seat: int) -> str:
    """The add-bot route does not give the bot's player id, so it is found by name."""
    return f"bot-{seat}"


def _texts(reply: dict[str, Any], *keys: str) -> list[str]:
    for key in keys:
        if not isinstance(reply.get(key), str):
            raise Voided(f"the server's reply has no {key}")
    return [reply[key] for key in keys]
