import asyncio
import socket
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from sparring.agents.agent import Agent, load_agent
from sparring.core.progress import finish
from sparring.core.vec_env import EXTERNAL
from sparring.errors import SparringError, TemporaryError
from sparring.evaluation.results import MatchResult
from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.spec import SPEC
from sparring.live import client, room_limit
from sparring.live.interface import load_wire
from sparring.live.pilot import Pilot
from sparring.live.series import result_of
from sparring.live.towerfall.api import Api, base_url
from sparring.live.towerfall.match import TowerfallMatch
from sparring.live.towerfall.server.maps import MAPS
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.live_play import describe

GAME, WIRE = Towerfall(), load_wire("towerfall")
EXPERT, CHASER = (load_agent(name, GAME.spec, Path()) for name in ("expert", "chaser"))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0.01, 0.01))


@pytest.fixture
def never_late(monkeypatch):
    """For a test that counts rooms, which a stall of this machine would add to."""
    monkeypatch.setattr("sparring.live.pilot.MOST_LATE", 1000)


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
def test_scripted_matches_in_a_real_child_until_it_is_killed(never_late):
    before = set(psutil.Process().children())
    with WIRE.embedded_server() as url:
        (child,) = set(psutil.Process().children()) - before
        assert "embedded" in WIRE.reach(url.replace("http", "ws") + "/ws")
        report = finish(play(url, seconds=5, matches=18, rooms=18))
        assert (len(report.results), report.voided) == (18, 0)
        assert sum(r.kills for r in report.results) > sum(r.other_kills for r in report.results)
        stage = under_way(play(url, seconds=60))
        child.kill()
        with pytest.raises(TemporaryError, match=r"^live.url=.* failed 3 times.*cannot connect"):
            finish(stage)
    assert set(psutil.Process().children()) == before


def test_neural_matches_take_the_maps_in_turn_in_fresh_rooms(server, opened, never_late):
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


def test_a_dropped_connection_voids_the_match_and_strangers_count(server, opened, never_late):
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


def overload(server, rooms):
    """With more rooms in play than that, the server sends no states, and each of them is a rout."""
    play_rooms = server.arena.play

    def overloaded(now, due):
        if len(busy := [room for room in server.arena.rooms.values() if room.listeners]) > rooms:
            for room in busy:
                for member in list(room.members.values())[:1]:
                    member.kills += 100
        else:
            play_rooms(now, due)

    server.arena.play = overloaded


def test_late_matches_are_void_and_are_played_again_in_fewer_rooms(server, opened):
    overload(server, rooms=1)
    stage, notes = play(server.url, matches=2, rooms=2), []
    with pytest.raises(StopIteration) as stop:
        while True:
            notes.append(next(stage).note)
    report = stop.value.value
    assert (len(report.results), report.rooms, report.voided) == (2, 1, 0)
    assert all(each.kills + each.other_kills < 100 for each in report.results)
    assert report.voided_late == len(opened) - 2 >= 4
    assert f"{report.voided_late} voided as late, and played up to 1 at a time" in describe(
        report, SPEC
    )
    first, second, *_ = filter(None, notes)
    assert first.endswith("again in 2 rooms") and second.endswith("again in 1 room")
    assert opened[-1].layout.name == MAPS["gauntlet"].name  # the second match's own map
    assert players_left(server) == []


def test_a_machine_that_cannot_keep_up_with_one_room_gives_no_result(server, monkeypatch):
    monkeypatch.setattr(room_limit, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(room_limit, "PATIENCE_WAVES", 1)
    overload(server, rooms=0)
    with pytest.raises(SparringError, match="cannot keep up with even one room") as error:
        finish(play(server.url, seconds=2))
    assert error.value.exit_status == 1  # or a loop that resumes the run would never end


@pytest.mark.slow
def test_a_stall_of_the_client_that_outlasts_a_match_voids_it(server, monkeypatch):
    step, stalls = Pilot._step, [1.2]

    async def stalling(pilot):
        await step(pilot)
        time.sleep(stalls.pop() if stalls else 0)  # noqa: ASYNC251

    monkeypatch.setattr(Pilot, "_step", stalling)
    report = finish(play(server.url))
    assert len(report.results) == 1 and report.voided_late >= 1


def test_a_dozing_seat_leaves_its_messages_in_the_socket(server):
    async def run():
        async with Api(server.url) as api:
            room = TowerfallMatch(api, "default", [True])
            await room.open()
            room.seats[0].doze(3600)
            await asyncio.sleep(0.05)  # for what had been read already
            newest = room.mirror.newest
            await asyncio.sleep(0.1)
            assert room.mirror.newest == newest
            await room.leave()

    asyncio.run(run())
    assert players_left(server) == []


def test_the_servers_bots_are_awaited_and_removed(server, opened, never_late):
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
    with pytest.raises(SparringError, match=r"did not add a server_bot .*no bot service"):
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
    results = [result_of({"a": kills, "b": 2, "c": 2}, "ab", [0, 1], 0) for kills in (3, 2, 0)]
    assert results == [MatchResult(1, 3, 4), MatchResult(0, 2, 4), MatchResult(-1, 0, 4)]
    teams = {"a": 3, "b": 2, "c": 2, "d": 0, "stranger": 1}, "abcd", [0, 1, 1, 0]
    assert result_of(*teams, seat=2) == MatchResult(1, 4, 4)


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
        with pytest.raises(TemporaryError, match=r"^live.url=\S+ is unreachable"):
            WIRE.reach(f"127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("text", ["<html>", '{"status": "ok"}'])
def test_another_kind_of_server(server, text):
    async def other(*_):
        return web.Response(text=text)

    server.meddle = other
    with pytest.raises(SparringError, match=r"^live.url=\S+ is not a towerfall server") as error:
        WIRE.reach(server.url)
    assert error.value.exit_status == 1


def test_a_server_that_is_down_behind_a_proxy_is_worth_another_try(server):
    async def proxy(*_):
        return web.Response(text="<html>", status=502)

    server.meddle = proxy
    with pytest.raises(TemporaryError, match=r"is unreachable \(status 502"):
        WIRE.reach(server.url)
