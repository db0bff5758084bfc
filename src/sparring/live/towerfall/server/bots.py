"""The routes that a room's members use for bots, which are passed on to the bot service."""

from contextlib import suppress
from urllib.parse import quote

from aiohttp import web

from sparring.live.bot_proxy import BotService
from sparring.live.bots.catalog import DEFAULTS
from sparring.live.requests import Fields, Json, Refusal
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.limits import MAX_PLAYERS
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Room


class BotRoutes:
    def __init__(self, arena: Arena, service: BotService) -> None:
        self._arena, self._service = arena, service

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response(await self._service.call("GET", "/bots/models"))

    async def listed(self, request: web.Request) -> web.Response:
        """With those that a service left behind when it died, which are not connected."""
        room, _ = self._arena.admit(request)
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
        room, _ = self._arena.admit(request)
        body = Fields.parse(await request.read())
        if body.text("botType") not in DEFAULTS:
            raise Refusal(f"botType must be {' or '.join(DEFAULTS)}")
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
        room, _ = self._arena.admit(request)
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
        (room, _), bot = self._arena.admit(request), request.match_info["bot"]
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
