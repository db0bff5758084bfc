import asyncio
import json
import logging
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from sparring.agents.agent import champion_path
from sparring.live.bots import routes, service
from sparring.live.bots.__main__ import bot_service
from sparring.live.serve_job import ServeJob
from sparring.live.towerfall.api import Api
from sparring.live.towerfall.bots import lookout
from sparring.live.towerfall.match import Seat
from sparring.live.towerfall.wire import TowerfallClient


class Visitor:
    """Uses the service, and plays the people on the server."""

    def __init__(self, server, url, session, api):
        self.server, self.url, self.session, self.api = server, url, session, api

    async def call(self, method, path, body=None, **options):
        async with self.session.request(method, path, json=body, **options) as response:
            return response.status, await response.json()

    async def get(self, path):
        return (await self.call("GET", path))[1]

    async def open_room(self, map_type="default", **options):
        body = {"playerName": "Ann", "roomName": "r", "mapType": map_type, **options}
        host = Seat(self.api, await self.api.call("POST", "/api/createGame", body))
        await host.connect(None)
        return self.server.arena.rooms[host.room_id], host

    async def join(self, room, name, spectator=False):
        body = {"playerName": name, "roomCode": room.code, "roomPassword": room.password}
        reply = await self.api.call("POST", "/api/joinGame", {**body, "isSpectator": spectator})
        guest = Seat(self.api, reply)
        await guest.connect(None)
        return guest

    async def ask(self, room, config, **changes):
        body = {"room_code": room.code, "room_password": room.password, "bot_config": config}
        return await self.call("POST", "/bots/spawn", body | changes)

    async def spawn(self, room, bot_type="neural_network", **config):
        status, reply = await self.ask(room, {"bot_type": bot_type, **config})
        assert (status, reply["success"], reply["error"]) == (200, True, None)
        return f"/bots/{reply['bot_id']}"

    async def until(self, path, test):
        while not test(reply := await self.get(path)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return reply

    async def plays_on(self, bot):
        before = (await self.get(bot))["decisions"]
        return await self.until(bot, lambda seen: seen["decisions"] >= before + 2)


@pytest.fixture
def visit(server, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(lookout, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(service, "JOIN_SECONDS", 30)  # the machine may be busy
    monkeypatch.setattr("sparring.live.towerfall.match.LEAVE_SECONDS", 30)

    def visit(story, secret=None, url=server.url):
        job = ServeJob("127.0.0.1", 0, 0, secret, [], url, "towerfall", {}, str(tmp_path), seed=0)

        async def run():
            async with (
                bot_service(job, print) as address,
                aiohttp.ClientSession(address) as session,
                Api(server.url) as api,
                asyncio.timeout(120),
            ):
                await story(Visitor(server, address, session, api))

        asyncio.run(run())

    return visit


def names(room):
    return sorted(member.name for member in list(room.members.values()))


def test_a_bot_joins_changes_its_level_and_leaves(visit, add_generation):
    add_generation(number=0)

    async def story(v):
        room, _ = await v.open_room()
        bot = await v.spawn(room, player_name="<b>Zoë</b>")
        assert names(room) == ["<b>Zoë</b>", "Ann"]
        seen = await v.plays_on(bot)
        assert (seen["bot_type"], seen["model_id"]) == ("neural_network", "champion")
        assert (seen["room_code"], seen["is_connected"]) == (room.code, True)
        assert [each["player_id"] for each in await v.get("/bots")] == [seen["player_id"]]

        for change, expected in [
            ({"level": "Beginner"}, ("rule_based", None, "beginner")),
            ({"generation": 0}, ("neural_network", "ppo_gen_000", None)),
            ({"bot_config": {"bot_type": "rule_based"}}, ("rule_based", None, "expert")),
            ({"model_id": "best"}, ("neural_network", "ppo_gen_000", None)),
        ]:
            assert (await v.call("PATCH", bot, change))[0] == 200
            now = await v.plays_on(bot)
            assert (now["bot_type"], now["model_id"], now["level"]) == expected
        assert (await v.call("PATCH", bot, {"generation": 1}))[0] == 400
        assert (await v.get(bot))["model_id"] == "ppo_gen_000"
        assert now["player_id"] == seen["player_id"]

        models = {each["model_id"]: each for each in await v.get("/bots/models")}
        assert list(models)[:3] == ["champion", "ppo_gen_000", "random"]
        assert (models["ppo_gen_000"]["generation"], models["ppo_gen_000"]["best"]) == (0, True)

        assert await v.call("DELETE", bot) == (200, {"success": True})
        assert names(room) == ["Ann"]
        assert [(await v.call(m, bot, {}))[0] for m in ("GET", "PATCH", "DELETE")] == [404] * 3
        health = await v.get("/health")
        assert (health["status"], health["bots"], health["rooms"]) == ("healthy", 0, 0)
        assert health["ended"] == {"removed": 1, "deserted": 0, "idle": 0, "dropped": 0}
        assert 0 < health["state_to_action_ms"]["count"] <= health["decisions"]

    visit(story)


@pytest.mark.slow
def test_bots_of_each_kind_score(visit):
    async def story(v):
        rooms = [(await v.open_room())[0] for _ in range(6)]
        for number, room in enumerate(rooms):
            await v.spawn(room, ("neural_network", "rule_based")[number % 2])
        await v.until(
            "/health",
            lambda _: all(
                any(m.kills for room in alike for m in room.members.values() if m.name == "Bot")
                for alike in (rooms[0::2], rooms[1::2])
            ),
        )

    visit(story)


def test_bots_play_on_as_people_come_and_go_and_leave_after_the_last(visit):
    async def story(v):
        room, host = await v.open_room()
        first, second, third = [await v.spawn(room) for _ in range(3)]
        guests = [await v.join(room, f"guest {n}") for n in range(2)]
        await v.plays_on(third)
        await v.call("DELETE", first)  # whose connection was the one that is read
        watcher = await v.join(room, "watcher", spectator=True)
        for person in (host, *guests):
            await person.leave()
        left = time.perf_counter()
        while time.perf_counter() - left < 3 * lookout.GRACE_SECONDS:
            await v.plays_on(second)
        await watcher.leave()
        health = await v.until("/health", lambda seen: not seen["bots"] and not room.members)
        assert health["ended"] == {"removed": 1, "deserted": 2, "idle": 0, "dropped": 0}

    visit(story)


def test_bots_leave_a_person_who_never_stirs(visit, monkeypatch):
    monkeypatch.setattr(lookout, "IDLE_SECONDS", 0.3)

    async def story(v):
        room, _ = await v.open_room()
        await v.spawn(room)
        await v.until("/health", lambda seen: seen["ended"]["idle"] and names(room) == ["Ann"])

    visit(story)


def test_a_bot_reconnects_as_the_same_player_until_its_room_is_gone(visit, server):
    refusals = []

    async def down(request, handler):
        if request.path == "/ws" and len(refusals) < 2:
            refusals.append(request)
            return web.Response(status=502)
        return await handler(request)

    def drop(room, and_exit):
        for connection, member in list(room.listeners.items()):
            if member.name == "Bot":
                connection.drop()
                if and_exit:
                    room.exit(member)

    async def story(v):
        room, _ = await v.open_room()
        bot, server.meddle = await v.spawn(room), down
        server.loop.call_soon_threadsafe(drop, room, False)
        await v.until(bot, lambda seen: seen["reconnects"])
        assert (await v.plays_on(bot))["is_connected"]
        assert (len(refusals), names(room)) == (2, ["Ann", "Bot"])
        server.loop.call_soon_threadsafe(drop, room, True)
        await v.until("/health", lambda seen: seen["ended"]["dropped"] and not seen["bots"])

    visit(story)


@pytest.mark.parametrize(
    ("compiled", "extra", "runtime"),
    [(True, True, "torch"), (False, True, "onnxruntime"), (False, False, "torch")],
)
def test_bots_play_in_the_fastest_runtime_and_leave_when_the_service_ends(
    visit, monkeypatch, capsys, compiled, extra, runtime
):
    monkeypatch.setattr("sparring.model.fused.vectors.SUPPORTED", compiled)
    monkeypatch.setattr("sparring.core.extras._is_installed", lambda _: extra)
    rooms = []

    async def story(v):
        rooms.append((await v.open_room())[0])
        await v.plays_on(await v.spawn(rooms[0]))
        assert (await v.get("/health"))["runtime"] == runtime

    visit(story)
    assert "Bot" not in names(rooms[0])
    assert ("sparring[onnx]" in capsys.readouterr().out) != extra


def test_bad_requests_are_refused_and_give_nothing_away(
    visit, game, add_generation, tmp_path, monkeypatch, caplog, capfd
):
    add_generation()
    caplog.set_level(logging.DEBUG)
    next(tmp_path.rglob("*.safetensors")).write_bytes(b"cut short")
    weights, neural = champion_path(game.spec), {"bot_type": "neural_network"}
    monkeypatch.chdir(weights.parent)

    async def story(v):
        room, _ = await v.open_room()
        bot, replies = await v.spawn(room), []
        for config, changes, status, cause in [
            ({}, {}, 400, "bot_type must be"),
            ({"bot_type": "human"}, {}, 400, "bot_type must be"),
            ([], {}, 400, "Invalid request"),
            (neural, {"room_code": 7}, 400, "room_code must be text"),
            (neural, {"room_code": ""}, 400, "room_code is required"),
            (neural, {"room_code": "NO-ROOM"}, 404, "Room not found"),
            (neural, {"room_password": "not-this-one"}, 200, "invalid room password"),
            (neural, {"padding": "x" * 5000}, 413, "at most 4096 bytes"),
            (neural | {"player_name": "a\nb"}, {}, 400, "player_name must be text"),
            (neural | {"generation": float("nan")}, {}, 400, "generation must be"),
            (neural | {"generation": 0.5}, {}, 400, "generation must be"),
            (neural | {"generation": -1}, {}, 400, "generation must be"),
            (neural | {"generation": 9}, {}, 200, "no model ppo_gen_009"),
            (neural | {"generation": 0}, {}, 200, "cannot be loaded"),
            (neural | {"generation": 0, "model_id": "best"}, {}, 400, "only one"),
            (neural | {"model_id": weights.name}, {}, 200, "model_id must be"),
            (neural | {"model_id": "../registry/ppo_gen_000"}, {}, 200, "model_id must be"),
            (neural | {"model_id": "expert"}, {}, 200, "takes a level"),
            ({"level": "champion"}, {}, 400, "level must be"),
        ]:
            found, reply = await v.ask(room, config, **changes)
            assert (found, reply["success"]) == (status, False) and cause in reply["error"], reply
            replies.append(reply)
        for data in (b"{", b"\xff", b"[" * 4000):
            assert (await v.call("POST", "/bots/spawn", data=data))[0] == 400
        await v.plays_on(bot)
        assert names(room) == ["Ann", "Bot"]

        replies += [await v.get(path) for path in ("/health", "/bots", "/bots/models")]
        said = json.dumps(replies) + caplog.text + "".join(capfd.readouterr())
        secrets = [member.token for member in room.members.values()]
        for secret in (*secrets, f'"{room.password}"', "not-this-one", str(tmp_path)):
            assert secret not in said

    visit(story)


def test_a_request_cannot_choose_the_server(visit):
    async def story(v):
        room, _ = await v.open_room()
        # The service's own address, where no room could be joined.
        addresses = dict.fromkeys(("url", "server_url", "http_url", "ws_url"), v.url)
        await v.ask(room, {"bot_type": "rule_based", **addresses}, **addresses)
        assert names(room) == ["Ann", "Bot"]

    visit(story)


def test_the_limits_hold_for_requests_that_come_together(visit, monkeypatch):
    monkeypatch.setattr(service, "MAX_BOTS", 3)
    monkeypatch.setattr(TowerfallClient, "most_bots", 2)

    async def story(v):
        for admitted, cause in ((2, "room holds at most 2 bots"), (1, "at most 3 bots")):
            room, _ = await v.open_room()
            await v.ask(room, {"level": "chaser"}, room_password="wrong")  # must not keep a place
            answers = await asyncio.gather(*(v.ask(room, {"level": "chaser"}) for _ in range(4)))
            assert names(room).count("Bot") == admitted
            assert sum(cause in str(reply["error"]) for _, reply in answers) == 4 - admitted
        monkeypatch.setattr(routes, "MAX_REQUESTS_PER_SECOND", 2)
        flood = await asyncio.gather(*(v.call("GET", "/bots") for _ in range(20)))
        assert 429 in [status for status, _ in flood]
        await v.until("/bots", lambda seen: isinstance(seen, list))

    visit(story)


def test_foreign_pages_and_strangers_are_refused(visit):
    async def story(v):
        room, _ = await v.open_room()
        order = {"room_code": room.code, "room_password": room.password}
        order["bot_config"] = {"bot_type": "rule_based"}
        # What Go's client makes of BOT_SERVICE_URL=http://sparring:s3cret@HOST:PORT.
        known = {"Authorization": "Basic c3BhcnJpbmc6czNjcmV0"}
        for headers, status in [({}, 401), (known | {"Origin": "http://127.0.0.1:1"}, 403)]:
            assert (await v.call("POST", "/bots/spawn", order, headers=headers))[0] == status
            assert (await v.call("GET", "/bots", headers=headers))[0] == status
        assert names(room) == ["Ann"]
        await v.call("POST", "/bots/spawn", order, headers=known)
        assert names(room) == ["Ann", "Bot"]

    visit(story, secret="s3cret")


def test_a_server_that_is_down_is_reported(visit, capsys):
    async def story(v):
        health = await v.until("/health", lambda seen: not seen["server_reachable"])
        _, reply = await v.ask((await v.open_room())[0], {"bot_type": "rule_based"})
        assert health["status"] == "degraded" and "cannot connect" in reply["error"]

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        visit(story, url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "does not answer (cannot connect)" in capsys.readouterr().out


@pytest.mark.slow
def test_the_load_tool_fills_mode_serve(tmp_path):
    tool = Path(__file__).parents[2] / "tools" / "load_bots.py"
    flags = ["--bots=3", "--rooms=2", "--seconds=2", f"out={tmp_path}"]
    said = subprocess.run([sys.executable, tool, *flags], capture_output=True, text=True)
    assert "dropped: 0 of 3 bots" in said.stdout, said.stderr  # its other verdicts are timings
    assert "memory of the server" in said.stdout
