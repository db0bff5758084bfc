"""The routes that a room's members use for bots, which are passed on to the bot service."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web

from sparring.live.guard import SECRET_HEADER
from sparring.live.towerfall.server.access import admit
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.limits import MAX_PLAYERS, Fields, Refusal
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Json, Room

BOT_TYPES = ("rule_based", "neural_network")
WAIT_SECONDS = 120.0  # for the service to start, and for its answer; either may compile the rules


class BotService:
    """The way to the service. With no URL, and none on its way, every call is a 503."""

    def __init__(
        self, url: str | None = None, secret: str | None = None, starting: bool = False
    ) -> None:
        self._url, self._headers = url, {SECRET_HEADER: secret} if secret else {}
        self._settled = asyncio.Event()
        if not starting:
            self._settled.set()

    def found_at(self, url: str) -> None:
        self._url = url
        self._settled.set()

    def lost(self) -> None:
        """Calls wait, until it is found again."""
        self._url = None
        self._settled.clear()

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=WAIT_SECONDS)
        async with aiohttp.ClientSession(headers=self._headers, timeout=timeout) as self._session:
            yield

    async def call(self, method: str, path: str, body: Json | None = None) -> Any:
        """The service's reply. Its refusal becomes ours, with the same status."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), WAIT_SECONDS)
        if not self._url:
            raise Refusal("This server has no bot service", 503)
        try:
            async with self._session.request(
                method, self._url.rstrip("/") + path, json=body, allow_redirects=False
            ) as response:
                reply = json.loads(await response.read())
        except (aiohttp.ClientError, OSError, ValueError):
            raise Refusal("The bot service is unavailable", 503) from None
        if response.status >= 400:
            said = reply.get("error") if isinstance(reply, dict) else None
            raise Refusal(str(said or "The bot service refused"), response.status)
        return reply


class BotRoutes:
    def __init__(self, arena: Arena, service: BotService) -> None:
        self._arena, self._service = arena, service

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response(await self._service.call("GET", "/bots/models"))

    async def listed(self, request: web.Request) -> web.Response:
        """With those that a service left behind when it died, which are not connected."""
        room, _ = admit(self._arena, request)
        try:
            bots = {bot["bot_id"]: bot for bot in await self._in_room(room)}
        except Refusal:
            if not _stranded(room):
                raise
            bots = {}
        for key, member in _stranded(room).items():
            bots.setdefault(key, {**(member.bot or {}), "is_connected": False})
        return web.json_response({"success": True, "bots": list(bots.values())})

    async def add(self, request: web.Request) -> web.Response:
        room, _ = admit(self._arena, request)
        body = Fields.parse(await request.read())
        if body.text("botType") not in BOT_TYPES:
            raise Refusal(f"botType must be {' or '.join(BOT_TYPES)}")
        if room.player_count >= MAX_PLAYERS:  # the service would pass on the refusal's status
            error = f"A room holds at most {MAX_PLAYERS} players"
            return web.json_response({"success": False, "error": error})
        config = {**_choice(body), "player_name": body.text("playerName") or "Bot"}
        order = {"room_code": room.code, "room_password": room.password, "bot_config": config}
        reply = await self._service.call("POST", "/bots/spawn", order)
        with suppress(Refusal):
            await self._in_room(room)  # which notes whose player the new bot is
        fields = {"botId": reply.get("bot_id"), "error": reply.get("error")}
        given = {key: value for key, value in fields.items() if value}
        return web.json_response({"success": bool(reply.get("success")), **given})

    async def change(self, request: web.Request) -> web.Response:
        path, body = await self._path(request), Fields.parse(await request.read())
        return web.json_response(await self._service.call("PATCH", path, _choice(body)))

    async def remove(self, request: web.Request) -> web.Response:
        room, _ = admit(self._arena, request)
        if member := _stranded(room).get(request.match_info["bot"]):
            room.exit(member)  # if its service lives after all, that ends it at its next rejoin
            return web.json_response({"success": True})
        reply = await self._service.call("DELETE", await self._path(request))
        return web.json_response({"success": bool(reply.get("success"))})

    async def _in_room(self, room: Room) -> list[Json]:
        everywhere = await self._service.call("GET", "/bots")
        bots = [bot for bot in everywhere if str(bot["room_code"]).upper() == room.code]
        for bot in bots:
            if member := room.members.get(bot.get("player_id")):
                member.bot = bot
        return bots

    async def _path(self, request: web.Request) -> str:
        """Of the bot at the service. A token has no say over another room's."""
        (room, _), bot = admit(self._arena, request), request.match_info["bot"]
        if not any(each["bot_id"] == bot for each in await self._in_room(room)):
            raise Refusal("Bot not found", 404)
        return f"/bots/{quote(bot, '')}"


def _stranded(room: Room) -> dict[str, Member]:
    """The players of bots that have lost their connection, by the bots' ids."""
    return {m.bot["bot_id"]: m for m in room.members.values() if m.bot and room.is_away(m)}


def _choice(body: Fields) -> Json:
    """Who the bot is to be, as the service spells it. No other field is passed on."""
    names = {"bot_type": "botType", "model_id": "modelId", "level": "level"}
    choice: Json = {key: text for key, name in names.items() if (text := body.text(name))}
    if "generation" in body:
        choice["generation"] = body.whole("generation")
    return choice
