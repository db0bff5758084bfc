"""The routes: who gets through, and what is then passed on to a bot service."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from sparring.errors import SparringError
from sparring.live.bot_proxy import BotService
from sparring.live.guard import SECRET_HEADER, Guard
from sparring.live.listening import serving
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app

FOREIGN, TRUSTED = "http://foreign.example", "http://localhost:3000"
FRONT_END = "http://localhost:4001"
NEW_ROOM = {"playerName": "a", "roomName": "r", "mapType": "default"}
ADD = {"botType": "rule_based"}


@asynccontextmanager
async def hosted(secret=None):
    """A server with one room, beside a bot service that only notes what it is asked."""
    arena, asked = Arena(), []
    room = arena.open("r", "default", {})
    token = room.join("a", False).token
    bots = [{"bot_id": "ours", "room_code": room.code}, {"bot_id": "theirs", "room_code": "-"}]

    async def answer(request):
        if request.method == "GET":
            return web.json_response(bots)
        asked.append((request.method, request.path, await request.text() and await request.json()))
        return web.json_response({"success": True, "bot_id": "new", "error": None})

    guard, service = Guard(secret, [TRUSTED]), web.Application()
    service.router.add_route("*", "/{path:.*}", guard.private(answer))
    async with (
        serving(service) as service_url,
        serving(make_app(arena, guard, BotService(service_url, secret))) as url,
        aiohttp.ClientSession(url, headers={"X-Player-Token": token}) as session,
    ):
        path = f"/api/rooms/{room.id}/bots"

        async def add(headers):
            async with session.post(path, json=ADD, headers=headers) as reply:
                return reply.status, reply.headers.get("Access-Control-Allow-Origin")

        async def enter(headers):
            """The statuses of opening a room and a socket, as a page can with no preflight."""
            rooms, body = len(arena.rooms), json.dumps(NEW_ROOM)
            async with session.post("/api/createGame", data=body, headers=headers) as reply:
                assert len(arena.rooms) == rooms + reply.ok
            try:
                async with session.ws_connect("/ws", headers=headers):
                    return reply.status, 101
            except aiohttp.WSServerHandshakeError as error:
                return reply.status, error.status

        yield SimpleNamespace(
            url=url, session=session, room=room, path=path, asked=asked, add=add, enter=enter
        )


def page_at(host):
    return {"Origin": f"http://{host}", "Host": host}


@pytest.mark.parametrize("secret", [None, "hush"])
def test_a_foreign_page_gets_no_room_no_socket_and_no_guess_at_a_password(secret):
    async def run():
        async with hosted(secret) as at:
            for origin in (FOREIGN, "null", "http://127.0.0.1:1", "http://foreign.example:4001"):
                headers = {"Origin": origin}
                assert await at.enter(headers) == (403, 403), origin
                guess = {"playerName": "b", "roomCode": at.room.code, "roomPassword": "WRONG"}
                for reply in (
                    await at.session.post("/api/joinGame", json=guess, headers=headers),
                    await at.session.get("/api/training/sessions", headers=headers),
                    await at.session.options("/api/createGame", headers=headers),
                ):
                    assert (reply.status, reply.headers["Connection"]) == (403, "close")
                    assert "Access-Control-Allow-Origin" not in reply.headers
            maps = await at.session.get("/api/maps", headers={"Origin": FOREIGN})
            assert (maps.status, maps.headers["Access-Control-Allow-Origin"]) == (200, FOREIGN)
            assert at.room.wrong_passwords.count(0) == 0
            refused = 401 if secret else 403
            for origin in ("http://foreign.example:4000", "http://foreign.example:4001"):
                rebound = {"Origin": origin, "Host": "foreign.example:4000"}  # it now points here
                assert await at.enter(rebound) == (refused, refused)

    asyncio.run(run())


@pytest.mark.parametrize("secret", [None, "hush"])
def test_programs_our_page_and_the_real_front_end_play_without_the_secret(secret):
    async def run():
        async with hosted(secret) as at:
            for headers in (
                {},
                {"Host": "games.example"},
                *({"Origin": origin} for origin in (at.url, FRONT_END, TRUSTED)),
                *map(page_at, ("192.168.1.5:4000", "[::1]:4000", "desk:4000", "desk.local:4000")),
                {"Origin": "http://192.168.1.5:4001", "Host": "192.168.1.5:4000"},
                {"Origin": "https://games.example", "Host": "games.example"},
            ):
                assert await at.enter(headers) == (200, 101), headers
            for method, path in (("OPTIONS", "/api/createGame"), ("GET", "/api/rooms/none/state")):
                reply = await at.session.request(method, path, headers={"Origin": FRONT_END})
                assert reply.headers["Access-Control-Allow-Origin"] == FRONT_END

    asyncio.run(run())


def test_a_public_name_is_ours_once_the_secret_has_come_to_it():
    async def run():
        async with hosted("hush") as at:
            page = page_at("games.example:4000")
            assert (await at.session.get("/api/training/sessions", headers=page)).status == 200
            assert await at.enter(page | {SECRET_HEADER: "guess"}) == (401, 401)
            assert await at.enter(page | {SECRET_HEADER: "hush"}) == (200, 101)
            assert await at.enter(page) == (200, 101)  # a friend's
            assert await at.enter(page_at("foreign.example:4000")) == (401, 401)

    asyncio.run(run())


def test_only_our_page_and_trusted_ones_add_bots():
    async def run():
        async with hosted() as at:
            preflight = await at.session.options(at.path, headers={"Origin": FOREIGN})
            assert "Access-Control-Allow-Origin" not in preflight.headers
            for headers in (
                {"Origin": FOREIGN},
                {"Origin": FRONT_END},
                {"Origin": "null"},
                {"Origin": "http://127.0.0.1:1"},
                {"Sec-Fetch-Site": "cross-site"},
                {"Origin": FOREIGN, "Host": "foreign.example"},  # its name now points here
                {"Host": "127.0.0.1.foreign.example:4000"},
            ):
                assert await at.add(headers) == (403, None), headers
            assert at.asked == []
            for headers in ({}, {"Origin": at.url}, {"Host": "[::1]:4000"}, {"Host": "localhost"}):
                assert await at.add(headers) == (200, None), headers
            assert await at.add({"Origin": TRUSTED}) == (200, TRUSTED)

    asyncio.run(run())


def test_a_secret_is_needed_once_it_is_set_and_does_not_let_a_foreign_page_in():
    async def run():
        async with hosted("hush") as at:
            for headers, status in (
                ({}, 401),
                ({SECRET_HEADER: "hus"}, 401),
                ({SECRET_HEADER: "hüsh"}, 401),
                ({"Authorization": "Basic !é"}, 401),
                ({SECRET_HEADER: "hush", "Origin": FOREIGN}, 403),
                ({SECRET_HEADER: "hush", "Host": "games.example"}, 200),
                ({"Authorization": "Bearer hush"}, 200),
                ({"Authorization": "Basic Omh1c2g="}, 200),  # as from http://:hush@HOST
            ):
                assert (await at.add(headers))[0] == status, headers
            assert len(at.asked) == 3 and (await at.session.get("/api/maps")).status == 200

    asyncio.run(run())


def test_only_the_choice_of_bot_is_passed_on_and_only_for_the_tokens_room():
    async def run():
        async with hosted() as at:
            body = {"botType": "neural_network", "generation": 0, "server_url": FOREIGN}
            reply = await at.session.post(at.path, json=body)
            assert await reply.json() == {"success": True, "botId": "new"}
            for body in ({}, {**ADD, "generation": 1.5}, {**ADD, "level": ["expert"]}):
                assert (await at.session.post(at.path, json=body)).status == 400
            listed = await (await at.session.get(at.path)).json()
            assert [bot["bot_id"] for bot in listed["bots"]] == ["ours"]
            for bot, status in (("theirs", 404), ("ours", 200)):
                path = f"{at.path}/{bot}"
                assert (await at.session.patch(path, json={"level": "expert"})).status == status
                assert (await at.session.delete(path)).status == status
            config = {"bot_type": "neural_network", "generation": 0, "player_name": "Bot"}
            place = {"room_code": at.room.code, "room_password": at.room.password}
            assert at.asked == [
                ("POST", "/bots/spawn", {**place, "bot_config": config}),
                ("PATCH", "/bots/ours", {"level": "expert"}),
                ("DELETE", "/bots/ours", ""),
            ]

    asyncio.run(run())


def test_a_port_in_use_is_named():
    async def run():
        async with serving(web.Application()) as url:
            port = int(url.rpartition(":")[2])
            with pytest.raises(SparringError, match=rf"serve.bot_port={port} \(.*in use"):
                async with serving(web.Application(), port=port, key="serve.bot_port"):
                    pass

    asyncio.run(run())
