"""The bot service's HTTP routes, with the field names of go-towerfall's own service."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

from sparring.agents.agent import Agent
from sparring.errors import SparringError
from sparring.live.bots.catalog import DEFAULTS, NEURAL, RULE_BASED, Catalog, generation_id
from sparring.live.bots.party import RoomBot
from sparring.live.bots.service import TOLD, Service
from sparring.live.guard import Guard
from sparring.live.requests import Fields, Json, Rate, Refusal, new_app

MAX_REQUESTS_PER_SECOND = 500
MAX_GENERATION = 10**9 - 1


class ServiceRoutes:
    def __init__(self, service: Service, models: Catalog, guard: Guard) -> None:
        self._service, self._models, self._guard, self._rate = service, models, guard, Rate()

    def app(self) -> web.Application:
        app = new_app()
        app.middlewares.append(self._admit)
        app.router.add_get("/health", self.health)
        app.router.add_get("/bots", self.bots)
        app.router.add_get("/bots/models", self.models)
        app.router.add_post("/bots/spawn", self.spawn)
        app.router.add_get("/bots/{id}", self.bot)
        app.router.add_patch("/bots/{id}", self.change)
        app.router.add_delete("/bots/{id}", self.remove)
        return app

    async def health(self, _: web.Request) -> web.Response:
        runtime = "onnxruntime" if self._models.onnx else "torch"
        return web.json_response(self._service.health() | {"runtime": runtime})

    async def bots(self, _: web.Request) -> web.Response:
        return web.json_response([self._describe(bot) for bot in self._service.bots.values()])

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._models.listing))

    async def bot(self, request: web.Request) -> web.Response:
        return web.json_response(self._describe(self._find(request)))

    async def spawn(self, request: web.Request) -> web.Response:
        body = Fields.parse(await request.read())
        code, password = body.text("room_code"), body.text("room_password")
        config = body.part("bot_config")
        name = config.text("player_name") or "Bot"
        if not code:
            raise Refusal("room_code is required")
        bot = await self._service.spawn(code, password, name, await self._agent(config, TOLD))
        return web.json_response({"success": True, "bot_id": bot.id, "error": None})

    async def change(self, request: web.Request) -> web.Response:
        bot, body = self._find(request), Fields.parse(await request.read())
        config = body.part("bot_config") if "bot_config" in body else body
        bot.agent = await self._agent(config, 400)
        return web.json_response({"success": True, **self._describe(self._find(request))})

    async def remove(self, request: web.Request) -> web.Response:
        await self._service.remove(self._find(request))
        return web.json_response({"success": True})

    def _find(self, request: web.Request) -> RoomBot:
        if (bot := self._service.bots.get(request.match_info["id"])) is None:
            raise Refusal("Bot not found", 404)
        return bot

    async def _agent(self, config: Fields, status: int) -> Agent:
        """`status` is for a request that is well formed, but names no agent that can play."""
        try:
            return await asyncio.to_thread(self._models.agent, self._agent_name(config))
        except SparringError as error:
            raise Refusal(str(error), status) from None

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._guard.check(request)  # first, so that a stranger's flood uses up nothing
        if self._rate.count() > MAX_REQUESTS_PER_SECOND:
            raise Refusal(f"The bot service takes {MAX_REQUESTS_PER_SECOND} requests a second", 429)
        return await handler(request)

    def _agent_name(self, config: Fields) -> str:
        """The real server passes on no `level`, so a level may also be given as `model_id`."""
        kind = config.text("bot_type")
        level, model = (config.text(key).strip().lower() for key in ("level", "model_id"))
        number = config.whole("generation", MAX_GENERATION)
        if level and level not in self._models.levels:
            raise Refusal(f"level must be one of {', '.join(self._models.levels)}")
        generation = generation_id(number) if "generation" in config else ""
        names = {level, model, generation} - {""}
        if len(names) > 1:
            raise Refusal("Give only one of level, model_id and generation")
        if kind not in DEFAULTS and (kind or not names):
            raise Refusal(f"bot_type must be {' or '.join(DEFAULTS)}")
        name = names.pop() if names else DEFAULTS[kind]
        if kind and kind != self._models.type_of(name):
            raise SparringError(
                f"bot_type {RULE_BASED} takes a level ({', '.join(self._models.levels)}), "
                f"and {NEURAL} a model"
            )
        return name

    def _describe(self, bot: RoomBot) -> Json:
        name, neural = bot.agent.name, bot.agent.policy is not None
        return {
            "bot_id": bot.id,
            "bot_type": self._models.type_of(name),
            "model_id": name if neural else None,
            "level": None if neural else name,
            "player_name": bot.name,
            "player_id": bot.seat.id,
            "room_code": bot.room_code,
            "room_id": bot.seat.room_id,
            "is_connected": bot.seat.connected,
            "decisions": bot.decisions,
            "reconnects": bot.reconnects,
        }
