"""The server over real sockets: its replies, refusals and limits."""

import asyncio
import json
import logging
import math
import time
from contextlib import suppress

import aiohttp
import pytest

from sparring.live import listening
from sparring.live.towerfall.server import limits

NEW_ROOM = {"playerName": "a", "roomName": "r", "mapType": "default"}


class Client:
    def __init__(self, session):
        self.session = session

    async def call(self, path, body=None, token=None, data=None, method=None):
        method = method or ("GET" if body is None and data is None else "POST")
        headers = {"X-Player-Token": token} if token else {}
        async with self.session.request(method, path, json=body, data=data, headers=headers) as r:
            return r.status, await r.json()

    async def enter(self):
        _, self.me = await self.call("/api/createGame", NEW_ROOM)
        self.socket = await self.session.ws_connect("/ws")
        await self.rejoin()
        await self.next("RejoinGameResponse")
        return self

    async def rejoin(self):
        keys = "roomId", "playerId", "playerToken"
        await self.send("RejoinGame", **{key: self.me[key] for key in keys})

    async def send(self, kind, **payload):
        await self.socket.send_json({"type": kind, "payload": payload})

    async def next(self, kind):
        while (message := await self.socket.receive_json())["type"] != kind:
            pass
        return message["payload"]

    async def until(self, test):
        """The first state of our player that passes the test."""
        while True:
            state = (await self.next("GameState"))["objectStates"].get(self.me["playerId"])
            if state and test(state):
                return state


def talk(server, conversation):
    async def run():
        async with asyncio.timeout(20), aiohttp.ClientSession(server.url) as session:
            await conversation(Client(session))

    asyncio.run(run())


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def test_replies_have_the_recordings_statuses_and_fields(server, recording, shape):
    async def replay(client):
        names = {}

        def ours(value):
            text = json.dumps(value)
            for old, new in names.items():
                text = text.replace(f'"{old}"', f'"{new}"').replace(f"/{old}/", f"/{new}/")
            return json.loads(text)

        client.socket = await client.session.ws_connect("/ws")
        calls = [line for line, entry in enumerate(recording) if entry["via"] == "http"]
        assert len(calls) == 20
        for line in sorted({*calls, *range(23), 648, 649}):
            entry = ours(recording[line])
            if "sent" in entry:
                await client.socket.send_json(entry["sent"])
            elif "received" in entry:
                payload = await client.next(entry["received"]["type"])
                if payload.get("events"):  # the players have had the time to land
                    assert {event["type"] for event in payload["events"]} == {"collision"}
                    payload["events"] = []
                assert shape(payload) == shape(entry["received"]["payload"]), line
            else:
                call = entry["path"], entry["request"], entry["token"]
                status, reply = await client.call(*call, method=entry["method"])
                expected = shape(entry["response"])
                expected.get("objectStates", {}).pop("arrow", None)  # nobody has shot here
                assert (status, shape(reply)) == (entry["status"], expected), line
                for key in {"roomId", "roomCode", "roomPassword", "playerId", "playerToken"}:
                    if key in reply:
                        names[recording[line]["response"][key]] = reply[key]

    talk(server, replay)


def test_a_draw_outside_the_bounds_and_the_first_input_of_a_life_do_nothing(server):
    async def play(client):
        await client.enter()
        await client.send("Click", x=400, y=801, isDown=True, button=0)
        await client.send("Key", key="W", isDown=True)
        assert not (await client.until(lambda me: me["jc"] == 1))["sht"]
        server.arena.rooms[client.me["roomId"]].members[client.me["playerId"]].respawned = True
        await client.send("Key", key="D", isDown=True)
        await client.send("Click", x=400, y=800, isDown=True, button=0)
        me = await client.until(lambda me: me["sht"])
        assert me["dx"] == 0 and me["shts"] / 1000 == pytest.approx(time.time(), abs=5)

    talk(server, play)


def test_bad_input_gets_an_error_and_the_room_plays_on(server):
    async def play(client):
        await client.enter()
        for data in ("{", "[]", "[" * 4000, json.dumps({**NEW_ROOM, "playerName": 5})):
            assert (await client.call("/api/createGame", data=data))[0] == 400
        assert (await client.call("/api/createGame", data=" " * 5000))[0] == 413
        stats = f"/api/rooms/{client.me['roomId']}/stats"
        assert (await client.call(f"{stats}?playerToken=é"))[0] == 403
        texts = ["{", "7", '{"type":"Dance"}', '{"type":"Key","payload":[]}']
        payloads = [("Click", {"x": x}) for x in (math.nan, math.inf, 1e30, 10**400, "1", True)]
        payloads += [("Key", {"key": "X"}), ("Key", {"key": "A", "isDown": 1})]
        for text in texts + [json.dumps({"type": kind, "payload": p}) for kind, p in payloads]:
            await client.socket.send_str(text)
            assert (await client.next("ErrorMessage"))["message"]
        await client.send("Key", key="D", isDown=True)
        await client.until(lambda me: me["dx"] == 300)

    talk(server, play)


@pytest.mark.parametrize("fault", ["oversized", "flood", "deaf"])
def test_a_faulty_client_is_dropped_alone(server, fault, monkeypatch):
    async def play(client):
        await client.enter()
        faulty = await Client(client.session).enter()
        room = server.arena.rooms[faulty.me["roomId"]]
        monkeypatch.setattr(limits, "MAX_MESSAGES_PER_SECOND", 20 if fault == "flood" else 10**6)
        monkeypatch.setattr(limits, "MAX_REJOINS_PER_SECOND", 10**6)
        with suppress(ConnectionError):
            while room.listeners:
                if fault == "deaf":
                    await faulty.rejoin()  # for the full state that it brings, and never reads
                else:
                    await faulty.send("ClientState", pad=" " * (5000 * (fault == "oversized")))
                await asyncio.sleep(0.002)
        await until(lambda: not room.listeners)
        await client.send("Key", key="A", isDown=True)
        await client.until(lambda me: me["dx"] == -300)

    talk(server, play)


def test_rooms_and_seats_are_limited_and_empty_rooms_go(server, monkeypatch):
    async def rooms_after_one_goes(count):
        while True:
            if len(rooms := list(server.arena.rooms)) < count:
                return rooms
            await asyncio.sleep(0.02)

    async def play(client):
        monkeypatch.setattr(limits, "MAX_ROOMS", 2)
        await client.enter()
        (_, other), (status, _) = [await client.call("/api/createGame", NEW_ROOM) for _ in "12"]
        assert status == 503
        for spectator, space in ((False, limits.MAX_PLAYERS - 1), (True, limits.MAX_SPECTATORS)):
            body = {**other, "playerName": "b", "isSpectator": spectator}
            statuses = [(await client.call("/api/joinGame", body))[0] for _ in range(space + 1)]
            assert statuses == [200] * space + [409]
        path = f"/api/rooms/{other['roomId']}/stats"
        assert (await client.call(path, token=client.me["playerToken"]))[0] == 403
        await client.send("ExitGame")
        assert await rooms_after_one_goes(2) == [other["roomId"]]
        monkeypatch.setattr(limits, "ABANDONED_SECONDS", 0)
        assert await rooms_after_one_goes(1) == []

    talk(server, play)


def test_a_token_acts_only_for_its_own_player_and_room(server):
    async def play(client):
        await client.enter()
        room, mine = f"/api/rooms/{client.me['roomId']}", client.me["playerToken"]
        name = '"}\\ <b>é'
        _, guest = await client.call("/api/joinGame", {**client.me, "playerName": name})
        _, state = await client.call(f"{room}/state", token=mine)
        assert state["objectStates"][guest["playerId"]]["name"] == name
        _, stranger = await client.call("/api/createGame", NEW_ROOM)
        action = f"{room}/players/{client.me['playerId']}/action"
        left, right = ({"actions": [{"type": "key", "key": k, "isDown": True}]} for k in "ad")
        for other in (guest, stranger):
            assert (await client.call(action, left, other["playerToken"]))[0] == 401
        for route in ("reset", "speed", "bots"):
            assert (await client.call(f"{room}/{route}", {}, stranger["playerToken"]))[0] == 403
        for actions in (7, [7], [{"type": "dance"}], [{"type": "click", "x": math.nan}]):
            assert (await client.call(action, {"actions": actions}, mine))[0] == 400
        assert (await client.call(action, right, mine))[1]["actionsProcessed"] == 1
        assert (await client.until(lambda me: me["dx"]))["dx"] == 300

        for speed, status in ((0, 400), (21, 400), (math.nan, 400), ("2", 400), (2, 200)):
            assert (await client.call(f"{room}/speed", {"tickMultiplier": speed}, mine))[
                0
            ] == status
        while "trainingInfo" not in (state := await client.next("GameState")):
            pass
        assert state["trainingInfo"]["tickMultiplier"] == 2

    talk(server, play)


def test_floods_of_requests_and_of_passwords_are_refused_alone(server, monkeypatch):
    async def play(client):
        monkeypatch.setattr(limits, "MAX_MESSAGES_PER_SECOND", 2)
        monkeypatch.setattr(limits, "MAX_WRONG_PASSWORDS_PER_SECOND", 2)
        (_, one), (_, two) = [await client.call("/api/createGame", NEW_ROOM) for _ in "12"]
        guess = {**one, "playerName": "b", "roomPassword": "WRONG"}
        for call in (
            (f"/api/rooms/{one['roomId']}/stats", None, one["playerToken"]),
            ("/api/joinGame", guess),
        ):
            while (await client.call(*call))[0] != 429:
                pass
        assert (await client.call(f"/api/rooms/{two['roomId']}/stats", None, two["playerToken"]))[
            0
        ] == 200
        assert (await client.call("/api/joinGame", {**two, "playerName": "b"}))[0] == 200

    talk(server, play)


def test_a_flood_of_rejoins_is_refused_before_it_drowns_the_room(server):
    async def play(client):
        await client.enter()
        while True:
            await client.rejoin()
            while (message := await client.socket.receive_json())["type"] == "GameState":
                pass
            if message["type"] == "ErrorMessage":
                break
        assert "rejoins at most 10 times" in message["payload"]["message"]
        await client.send("Key", key="A", isDown=True)
        await client.until(lambda me: me["dx"] == -300)

    talk(server, play)


def test_the_oldest_plain_connection_gives_way_and_a_player_does_not(server, monkeypatch):
    async def play(client):
        await client.enter()
        monkeypatch.setattr(listening, "MAX_PLAIN_CONNECTIONS", 2)
        streams = []
        for _ in range(3):
            reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
            writer.write(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b" 200 " in await reader.readuntil(b"}")
            streams.append((reader, writer))
        assert await streams[0][0].read() == b""
        for reader, writer in streams[1:]:
            writer.write(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b" 200 " in await reader.readuntil(b"}")
        for _, writer in streams:
            writer.close()
        await client.send("Key", key="A", isDown=True)
        await client.until(lambda me: me["dx"] == -300)

    talk(server, play)


def test_websockets_are_limited_and_one_in_no_room_gives_way(server, monkeypatch):
    async def another(client):
        other = Client(client.session)
        other.me, other.socket = client.me, await client.session.ws_connect("/ws")
        await other.rejoin()
        await other.next("RejoinGameResponse")
        return other

    async def is_closed(client):
        async for _ in client.socket:
            pass
        return client.socket.closed

    async def play(client):
        monkeypatch.setattr(limits, "MAX_CONNECTIONS_EACH", 2)
        second = await another(await client.enter())
        third = await another(client)
        assert await is_closed(client)
        monkeypatch.setattr(limits, "MAX_CONNECTIONS", 2)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
            await client.session.ws_connect("/ws")
        await second.send("ExitGame")
        await second.next("ExitGameResponse")
        heirs = [await Client(client.session).enter() for _ in range(2)]
        assert await is_closed(second) and await is_closed(third)
        await heirs[0].next("GameState")

    talk(server, play)


def test_a_malformed_request_leaves_no_token_in_a_log(server, caplog):
    async def play(_):
        for request in (
            b"GET /?playerToken=hush \x01 HTTP/1.1",
            b"GET / HTTP/1.1\r\nX-Player-Token hush",
        ):
            reader, writer = await asyncio.open_connection(*server.url[7:].split(":"))
            writer.write(request + b"\r\n\r\n")
            assert b" 400 " in await reader.read()
            writer.close()

    with caplog.at_level(logging.DEBUG):
        talk(server, play)
    assert "hush" not in caplog.text
