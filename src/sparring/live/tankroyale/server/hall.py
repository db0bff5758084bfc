"""The embedded server's connections: their handshakes, and who may ask for what."""

import asyncio
import json
from collections.abc import Collection
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from sparring.games.tankroyale.arena import Message
from sparring.games.tankroyale.state import RULES_VERSION, TURNS_A_SECOND
from sparring.live.listening import kept
from sparring.live.tankroyale.link import BOT, CONTROLLER, OBSERVER
from sparring.live.tankroyale.server.battle import Battle
from sparring.live.tankroyale.server.member import Member

SPEAKS = "1.1.0"  # the official APIs refuse a server of another major version
MOST_MEMBERS, MOST_BYTES = 64, 1 << 20


class Hall:
    def __init__(
        self, bot_secrets: Collection[str] = (), controller_secrets: Collection[str] = ()
    ) -> None:
        self._secrets = {
            BOT: bot_secrets,
            OBSERVER: controller_secrets,
            CONTROLLER: controller_secrets,
        }
        self._members: list[Member] = []
        self._battle: Battle | None = None
        self._playing: asyncio.Task[None] | None = None
        self._turns_a_second = TURNS_A_SECOND

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/", self._meet)
        return app

    async def _meet(self, request: web.Request) -> web.WebSocketResponse:
        if "Origin" in request.headers:
            raise web.HTTPForbidden(text="web pages may not join")
        if len(self._members) >= MOST_MEMBERS or request.transport is None:
            raise web.HTTPServiceUnavailable(text=f"the server takes {MOST_MEMBERS} connections")
        socket = web.WebSocketResponse(max_msg_size=MOST_BYTES, compress=False)
        self._members.append(member := Member(socket, request.transport))
        writing = asyncio.create_task(member.write())
        try:
            await socket.prepare(request)
            member.send(
                "ServerHandshake",
                sessionId=member.session,
                name="Sparring's embedded server, as Tank Royale",
                variant="Tank Royale",
                version=SPEAKS,
                behaviorVersion=RULES_VERSION,
                gameTypes=["classic", "custom", "twinduel", "melee", "1v1"],
                features={"debugMode": True, "breakpointMode": False},
            )
            with kept(request):
                async for frame in socket:
                    if frame.type == WSMsgType.TEXT:
                        await self._hear(member, frame.data)
        finally:
            writing.cancel()
            self._members.remove(member)
            if member.role == BOT:
                self._tell("BotListUpdate", bots=self._bots())
                if self._battle:
                    self._battle.lose(member)
        return socket

    async def _hear(self, member: Member, text: str) -> None:
        try:
            kind = (message := json.loads(text))["type"]
            if not member.role:
                self._admit(member, kind.removesuffix("Handshake"), message)
            elif member.role == CONTROLLER:
                self._obey(kind, message)
            elif member.role == BOT and self._battle:
                self._battle.hear(member, kind, message)
        except PermissionError as refusal:
            await member.socket.close(
                code=WSCloseCode.POLICY_VIOLATION, message=str(refusal).encode()
            )
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            await member.socket.close(
                code=WSCloseCode.INTERNAL_ERROR, message=ascii(error)[:120].encode()
            )

    def _admit(self, member: Member, role: str, handshake: Message) -> None:
        if handshake.get("sessionId") != member.session:
            raise PermissionError("Invalid session id")
        if self._secrets[role] and handshake.get("secret") not in self._secrets[role]:
            raise PermissionError("Invalid secret")
        if not (
            isinstance(handshake["name"], str) and isinstance(handshake.get("teamId"), int | None)
        ):
            raise TypeError("a name is text, and a teamId a whole number")
        member.role, member.handshake = role, handshake
        (self._tell if role == BOT else member.send)("BotListUpdate", bots=self._bots())

    def _obey(self, kind: str, order: Message) -> None:
        running = self._playing is not None and not self._playing.done()
        if kind == "StartGame":
            places = [(each["host"], each["port"]) for each in order["botAddresses"]]
            bots = [m for m in self._members if m.role == BOT and (m.host, m.port) in places]
            battle = Battle(order["gameSetup"], bots, self._tell, bool(order.get("debugMode")))
            if self._playing:
                self._playing.cancel()
            self._battle, self._playing = battle, asyncio.create_task(battle.play())
        elif kind == "ChangeTps":
            self._turns_a_second = int(order["tps"])
            self._tell("TpsChangedEvent", tps=self._turns_a_second)
        elif kind == "StopGame" and running and self._playing:
            self._playing.cancel()
            self._tell("GameAbortedEvent")
        elif running and self._battle:
            self._battle.obey(kind)
        if self._battle:
            self._battle.pace(self._turns_a_second)

    def _bots(self) -> list[Message]:
        bots = (each for each in self._members if each.role == BOT)
        return [{"host": each.host, "port": each.port} | each.listing() for each in bots]

    def _tell(self, kind: str, **fields: Any) -> None:
        for member in self._members:
            if member.role in (OBSERVER, CONTROLLER):
                member.send(kind, **fields)
