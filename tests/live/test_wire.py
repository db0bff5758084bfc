import asyncio
import socket
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from sparring.agents.agent import Agent, load_agent
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult
from sparring.games.interface import EXTERNAL
from sparring.games.towerfall.game import Towerfall
from sparring.live.interface import load_wire
from sparring.live.towerfall import series
from sparring.live.towerfall.api import base_url
from sparring.live.towerfall.server.maps import MAPS
from sparring.model.policy import ModelConfig
from sparring.model.world_model import WorldModel
from sparring.progress import finish

GAME, WIRE = Towerfall(), load_wire("towerfall")
EXPERT, CHASER = (load_agent(name, GAME.spec, Path()) for name in ("expert", "chaser"))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(series, "RETRY_PAUSES", (0.01, 0.01))


def play(url, teams=(EXPERT, CHASER), seconds=1, matches=1, rooms=1, seats=2):
    environment = replace(GAME.default_environment(), match_seconds=seconds, max_ships=seats)
    return WIRE.play(url, environment, teams, matches, rooms, seed=0)


def under_way(stage):
    while next(stage).done == 0:
        pass
    return stage


def players_left(server):
    return [m.name for room in list(server.arena.rooms.values()) for m in room.members.values()]


@pytest.fixture
def opened(server):
    """Every room that the server opens."""
    rooms, open_room = [], server.arena.open

    def spy(*arguments):
        rooms.append(open_room(*arguments))
        return rooms[-1]

    server.arena.open = spy
    return rooms


@pytest.mark.slow
def test_scripted_matches_in_a_real_child_until_it_is_killed():
    before = set(psutil.Process().children())
    with WIRE.embedded_server() as url:
        (child,) = set(psutil.Process().children()) - before
        assert "embedded" in WIRE.reach(url.replace("http", "ws") + "/ws")
        report = finish(play(url, seconds=5, matches=18, rooms=18))
        assert (len(report.results), report.voided) == (18, 0)
        assert sum(r.kills for r in report.results) > sum(r.other_kills for r in report.results)
        stage = under_way(play(url, seconds=60))
        child.kill()
        with pytest.raises(SparringError, match=r"^live.url=.* failed 3 times.*cannot connect"):
            finish(stage)
    assert set(psutil.Process().children()) == before


def test_neural_matches_take_the_maps_in_turn_in_fresh_rooms(server, opened):
    neural = Agent("untrained", EXTERNAL, WorldModel(GAME.spec, ModelConfig(32, 1)))
    stage, steps = play(server.url, (neural, CHASER), matches=4, rooms=2, seats=3), []
    drew = set()
    with pytest.raises(StopIteration) as stop:
        while True:
            steps.append(next(stage))
            members = [m for room in opened for m in list(room.members.values())]
            drew |= {m.name for m in members if m.drawn_at_ms}
    assert len(stop.value.value.results) == 4
    assert "sparring-0" in drew  # the first row's neural seat
    assert [p.done for p in steps] == sorted(p.done for p in steps)
    assert (steps[-1].done, steps[-1].total) == (4, 4)
    turns = ("default", "gauntlet", "tower_1", "default")
    assert sorted(room.layout.name for room in opened) == sorted(MAPS[n].name for n in turns)
    assert players_left(server) == []


def test_a_dropped_connection_voids_the_match_and_strangers_count(server, opened):
    def drop():
        for connection in list(opened[0].listeners):
            connection.drop()

    async def meddle(request, handler):
        if request.path.endswith("/stats") and len(opened) == 2:
            if len(opened[1].members) == 2:
                opened[1].join("watcher", spectator=True)
            else:
                opened[1].join("stranger", spectator=False).kills = 50
            for connection in opened[1].listeners:
                connection.post("not JSON")
        return await handler(request)

    server.meddle = meddle
    stage = under_way(play(server.url, seconds=3))
    server.loop.call_soon_threadsafe(drop)
    report = finish(stage)
    assert (report.voided, report.results[0].result) == (1, -1)
    assert report.results[0].other_kills >= 50
    assert sorted(players_left(server)) == ["stranger", "watcher"]


def test_closing_the_stage_leaves_the_rooms(server):
    stage = under_way(play(server.url, seconds=60, matches=3, rooms=3))
    assert players_left(server)
    stage.close()
    assert players_left(server) == []


def test_closing_the_stage_leaves_a_room_that_is_still_opening(server, opened):
    async def slowly(request, handler):
        response = await handler(request)
        await asyncio.sleep(0.5 if request.path == "/api/createGame" else 0)
        return response

    server.meddle, stage = slowly, play(server.url)
    while not opened:
        next(stage)
    stage.close()
    assert players_left(server) == []


def test_a_stalled_server_shows_as_late_decisions(server):
    stage = under_way(play(server.url, seconds=2))
    server.loop.call_soon_threadsafe(time.sleep, 1)
    assert 0.3 < finish(stage).late_decisions < 1


def test_the_servers_bots_are_awaited_and_removed(server, opened):
    removed = []

    async def bot_service(request, handler):
        if "/bots" not in request.path:
            return await handler(request)
        if request.method == "DELETE":
            removed.append(request.path.rpartition("/")[2])
            return web.json_response({"success": True})
        name = (await request.json())["playerName"]
        server.loop.call_later(1.2, opened[0].join, name, False)  # later than a match lasts
        return web.json_response({"success": True, "botId": f"id-{name}"})

    server.meddle = bot_service
    report = finish(play(server.url, (EXPERT, None), seats=3))
    assert (len(report.results), report.voided) == (1, 0)
    assert sorted(removed) == ["id-bot-1", "id-bot-2"]


def test_no_bot_service_is_one_clear_error(server):
    with pytest.raises(SparringError, match=r"^team2=server_bot: .*no bot service"):
        finish(play(server.url, (EXPERT, None), matches=2, rooms=2))
    assert players_left(server) == []


def test_an_error_never_repeats_a_token(server):
    tokens = []

    async def tactless(request, handler):
        if "X-Player-Token" not in request.headers:
            return await handler(request)
        tokens.append(request.headers["X-Player-Token"])
        return web.json_response({"error": f"bad\n{tokens[-1]}"}, status=403)

    server.meddle = tactless
    with pytest.raises(SparringError, match="status 403") as error:
        finish(play(server.url))
    assert tokens[-1] not in str(error.value) and "\n" not in str(error.value)


def test_a_win_needs_more_kills_than_every_other_player():
    results = [series.score({"us": kills, "b": 2, "c": 2}, "us") for kills in (3, 2, 0)]
    assert results == [MatchResult(1, 3, 4), MatchResult(0, 2, 4), MatchResult(-1, 0, 4)]


@pytest.mark.parametrize("url", ["h:40", " http://h:40/", "ws://h:40/ws", "HTTP://h:40/ws/"])
def test_addresses_as_people_type_them(url):
    assert base_url(url) == "http://h:40"
    assert base_url("wss://h/game/ws") == "https://h/game"


@pytest.mark.parametrize("url", ["", "ftp://h", "h:port", "h:99999", "a b", "http://[", "u:pw@h"])
def test_a_bad_address_is_named(url):
    with pytest.raises(SparringError, match=r"^live\.url") as error:
        base_url(url)
    assert "pw" not in str(error.value)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_server(listening, monkeypatch):
    monkeypatch.setattr("sparring.live.towerfall.api.REACH_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        with pytest.raises(SparringError, match=r"^live.url=\S+ is unreachable"):
            WIRE.reach(f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("text", ["<html>", '{"status": "ok"}'])
def test_another_kind_of_server(server, text):
    async def other(*_):
        return web.Response(text=text)

    server.meddle = other
    with pytest.raises(SparringError, match=r"^live.url=\S+ is not a towerfall server"):
        WIRE.reach(server.url)
