"""The page's pictures of live rooms and their limits, with no browser."""

import asyncio
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp

from sparring.games.towerfall import state as s
from sparring.live.guard import Guard
from sparring.live.listening import serving
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.routes import make_app
from sparring.live.towerfall.site import screens, studio
from sparring.live.towerfall.site.routes import add_site


@asynccontextmanager
async def hosted(out):
    arena = Arena()
    add_site(app := make_app(arena), arena, Guard(), out, ())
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
            monkeypatch.setattr(screens, "GRACE_SECONDS", 0)
            monkeypatch.setattr(screens, "DEAF_SECONDS", 0.05)
            monkeypatch.setattr(screens.Camera, "frame", lambda *_: {"shapes": "x" * 200_000})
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
                (screens, "GRACE_SECONDS", 0),
            ):
                monkeypatch.setattr(module, name, value)
            new, heir = at.open_room()
            async for _ in screen:  # until it is closed
                pass
            screens._see_out(old, player)
            assert list(at.arena.rooms) == [new.id] and not new.world.players[heir.seat, s.DEAD]

    asyncio.run(run())


def test_saving_and_asking_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(studio, "MAX_WAITING", 0)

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
