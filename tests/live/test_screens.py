"""The page's pictures of live rooms and their limits, with no browser."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from sparring.games.towerfall import state as s
from sparring.live.bot_proxy import BotService
from sparring.live.guard import Guard
from sparring.live.listening import serving
from sparring.live.serve_job import ServeJob
from sparring.live.towerfall.lobby import camera, screens
from sparring.live.towerfall.lobby.screens import add_lobby
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app
from sparring.replays.storage import load_replay
from sparring.web import site


@asynccontextmanager
async def hosted(out, bots=None):
    arena = Arena()
    add_lobby(app := make_app(arena, service=BotService(bots)), arena, Guard(), out)
    site.add_site(app, Guard(), ServeJob("", 0, 0, None, [], None, "towerfall", {}, str(out), 0))
    ticking = asyncio.create_task(arena.run())
    async with serving(app) as url, aiohttp.ClientSession(url) as session, asyncio.timeout(60):

        async def look(room, member):
            """The connection, and what it was refused with."""
            screen = await session.ws_connect(f"/page/rooms/{room.id}/screen")
            await screen.send_str(member.token)
            return screen, (await screen.receive_json()).get("error")

        def open_room():
            room = arena.open("r", "default", {})
            return room, room.join("a", False)

        yield SimpleNamespace(arena=arena, session=session, look=look, open_room=open_room)
    ticking.cancel()


def test_pages_are_limited_and_a_room_of_spectators_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS_EACH", 1)
    monkeypatch.setattr(screens, "MAX_ROOMS", 1)
    monkeypatch.setattr(screens, "MAX_SCREENS", 2)

    async def run():
        async with hosted(tmp_path) as at:
            room, player = at.open_room()
            watcher, _ = await at.look(room, room.join("eye", True))
            assert "at most 1 rooms" in (await at.look(*at.open_room()))[1]
            own, refusal = await at.look(room, player)
            assert refusal is None and "at most 1 pages" in (await at.look(room, player))[1]
            assert "for 2 pages" in (await at.look(room, room.join("late", True)))[1]
            room.exit(player)
            async for _ in own:  # until it is closed
                pass
            while (picture := await watcher.receive_json())["players"]:
                pass
            assert (picture["shapes"], picture["spectators"]) == ([], ["eye", "late"])

    asyncio.run(run())


def test_a_page_that_stops_reading_is_dropped_and_its_player_leaves(tmp_path, monkeypatch):
    async def run():
        async with hosted(tmp_path) as at:
            room, player = at.open_room()
            deaf, _ = await at.look(room, player)
            deaf.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
            monkeypatch.setattr(screens, "AWAY_SECONDS", 0)
            monkeypatch.setattr(screens, "DEAF_SECONDS", 0.05)
            monkeypatch.setattr(screens.RoomCamera, "frame", lambda *_: {"shapes": "x" * 200_000})
            while player.present:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    asyncio.run(run())


def test_a_page_on_a_room_that_gave_way_leaves_the_next_room_alone(tmp_path, monkeypatch):
    async def run():
        async with hosted(tmp_path) as at:
            old, player = at.open_room()
            screen, _ = await at.look(old, player)
            for module, name, value in (
                (limits, "MAX_ROOMS", 1),
                (limits, "IDLE_SECONDS", 0),
                (screens, "AWAY_SECONDS", 0),
            ):
                monkeypatch.setattr(module, name, value)
            new, heir = at.open_room()
            async for _ in screen:  # until it is closed
                pass
            await at.look(new, heir)  # by when the old page has been seen out
            assert list(at.arena.rooms) == [new.id] and not new.world.players[heir.seat, s.DEAD]

    asyncio.run(run())


def test_saving_and_asking_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "MAX_WAITING", 0)

    async def run():
        async with hosted(tmp_path) as at:
            room, player = at.open_room()
            path, headers = f"/page/rooms/{room.id}/replay", {"X-Player-Token": player.token}
            assert (await at.session.post(path, headers=headers)).status == 409
            screen, _ = await at.look(room, player)
            await screen.receive_json()
            statuses = []
            while 429 not in statuses:
                posts = (at.session.post(path, headers=headers) for _ in range(2))
                statuses += [reply.status for reply in await asyncio.gather(*posts)]
            assert len(list(tmp_path.glob("replays/*"))) == statuses.count(200) > 0
            assert (await at.session.get("/page/runs")).status == 429

    asyncio.run(run())


def test_a_seat_is_kept_after_a_cut_and_by_another_tab(tmp_path, monkeypatch):
    monkeypatch.setattr(screens, "GRACE_SECONDS", 0.2)

    async def run():
        async with hosted(tmp_path) as at:
            room, cut = at.open_room()
            twice, closed, leaver = (room.join(name, False) for name in "bcd")
            pages = [(await at.look(room, m))[0] for m in (cut, twice, twice, leaver, closed)]
            pages[0].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            await pages[1].send_str(screens.LEAVE)
            await pages[3].send_str(screens.LEAVE)
            await pages[4].close(code=aiohttp.WSCloseCode.GOING_AWAY)
            while closed.present:
                await pages[2].receive()
            assert list(room.members.values()) == [cut, twice]

    asyncio.run(run())


def test_closing_one_tab_does_not_shorten_the_wait_for_another(tmp_path, monkeypatch):
    monkeypatch.setattr(screens, "GRACE_SECONDS", 0.2)

    async def run():
        async with hosted(tmp_path) as at:
            room, player = at.open_room()
            closed, watcher = room.join("b", False), room.join("eye", True)
            members = player, player, closed, watcher
            away, duplicate, last, watching = [(await at.look(room, m))[0] for m in members]
            await away.close()
            for page in duplicate, last:
                await page.close(code=aiohttp.WSCloseCode.GOING_AWAY)
            while closed.present:
                await watching.receive()
            assert player.present
            await (await at.look(room, player))[0].send_str(screens.LEAVE)
            while player.present:
                await watching.receive()

    asyncio.run(run())


def test_the_film_outlasts_a_reload_and_a_friend(tmp_path, monkeypatch):
    monkeypatch.setattr(camera, "SHORTEST_MATCH", 0)

    async def run():
        async with hosted(tmp_path) as at:
            room, player = at.open_room()
            friend = room.join("b", False)
            friend.kills = 3
            screen, _ = await at.look(room, player)
            await screen.receive_json()
            room.exit(friend)
            await screen.close(code=aiohttp.WSCloseCode.GOING_AWAY)
            screen, _ = await at.look(room, player)
            await screen.receive_json()
            headers = {"X-Player-Token": player.token}
            reply = await at.session.post(f"/page/rooms/{room.id}/replay", headers=headers)
            return (await reply.json())["replays"][0]

    saved = asyncio.run(run())
    replay = load_replay(tmp_path / "replays" / f"{saved['name']}.replay")
    assert saved["names"] == replay.names == ["a", "b"] and replay.moments[-1].scores[1] == 3
    assert saved["seconds"] == pytest.approx(replay.end - replay.start)


def test_which_takes_are_saved(tmp_path, monkeypatch):
    def film(seconds, step=0.5):
        for _ in range(round(seconds / step)):
            room.clock += step
            filming.frame([])

    def takes():
        return [("".join(t.names), round(t.end - t.start, 3)) for t in filming.footage()]

    room = Arena().open("r", "default", {})
    filming, first = camera.RoomCamera(room), room.join("a", False)
    film(3)
    assert takes() == [("a", 2.5)]  # for want of a better one
    second = room.join("b", False)
    film(5)
    room.world.arrows[-1, s.KIND] = s.GROUNDED  # in a slot that two players seldom need
    film(60, step=60)  # with nobody watching
    room.exit(second)
    for _ in range(camera.KEPT_TAKES):
        visitor = room.join("c", False)
        film(0.5)
        room.exit(visitor)
        film(0.5)
    film(12)
    room.exit(first)
    film(30)
    assert takes() == [("ab", 4.5 + camera.LONGEST_GAP), ("a", 12)]
    camera.save_take(filming.footage()[0], tmp_path / "a.replay")
    moments = load_replay(tmp_path / "a.replay").moments
    assert [each.projectiles[-1, s.KIND] for each in moments[-2:]] == [s.EMPTY, s.GROUNDED]

    filming = camera.RoomCamera(room)
    monkeypatch.setattr(camera, "KEPT_MOMENTS", 10)
    for name in "ab", "c":
        for each in name:
            room.join(each, False)
        film(3)
    assert takes() == [("ab", 1.5), ("abc", 2.5)]


def test_a_dead_services_bots_are_listed_and_can_be_removed(tmp_path):
    async def run():
        bots = []

        async def answer(request):
            if not bots:
                raise web.HTTPBadGateway
            return web.json_response(bots if request.method == "GET" else {"success": True})

        (service := web.Application()).router.add_route("*", "/{path:.*}", answer)
        async with serving(service) as url, hosted(tmp_path, url) as at:
            room, player = at.open_room()
            bot, path = room.join("Ash", False), f"/api/rooms/{room.id}/bots"
            bots.append({"bot_id": "b", "player_id": bot.id, "room_code": room.code})
            at.session.headers["X-Player-Token"] = player.token
            await at.session.post(path, json={"botType": "rule_based"})
            bot.has_connected = True
            left = bots.pop() | {"is_connected": False}
            assert (await (await at.session.get(path)).json())["bots"] == [left]
            assert (await at.session.delete(f"{path}/b")).status == 200
            assert list(room.members.values()) == [player]
            assert (await at.session.get(path)).status == 503

            while room.player_count < limits.MAX_PLAYERS:
                room.join("a", False)
            reply = await at.session.post(path, json={"botType": "rule_based"})
            assert (await reply.json())["error"] == "A room holds at most 16 players"

    asyncio.run(run())
