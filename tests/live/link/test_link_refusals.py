"""A peer that breaks the protocol, over a real socket. No rule is compiled."""

import asyncio
import json
import socket
import socketserver
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.cli.main import run
from sparring.errors import SparringError
from sparring.live.client import Voided
from sparring.live.link.messages import BadMessage, Form, check_hello, hello_of, read_start
from sparring.live.link.wire import LinkWire

START = {"type": "start", "seats": 2, "bots": [0, 1], "map": {"width": 800, "height": 600}}
STATE = {
    "type": "state",
    "tick": 0,
    "players": [[1, 2, 3, 4], [5, 6, 7, 8.5]],
    "match": [9],
    "projectiles": [[10, 11], None, [12, 13]],
    "private": [[True], [0.5]],
    "points": [0, 0],
}
NEXT = STATE | {"tick": 1, "actions": [[0.5, -1, 1], [0, 0, 0]]}


@pytest.fixture
def peer(magpies):
    """It says its lines whatever it is told, and notes what that is."""
    lines, told, ended = [], [], threading.Event()

    class Talk(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.wfile.write(b"".join(lines))
                told.extend(map(json.loads, self.rfile))
            ended.set()

    def peer(*messages, **hello):
        for each in (hello_of(magpies) | hello, *messages) if messages or hello else ():
            lines.append((each if isinstance(each, bytes) else json.dumps(each).encode()) + b"\n")
        return f"127.0.0.1:{server.server_address[1]}"

    peer.told = lambda: ended.wait(30) and told
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Talk) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield peer
        server.shutdown()


def follow(game, url, recordings=None):
    """A match, to its end. Returns the last state."""
    state = [part[0].numpy() for part in game.new_snapshot(1, 2)[:3]]

    async def play():
        match = LinkWire(game, recordings).client(url).match(0, [True, True])
        try:
            async with asyncio.timeout(30):
                await match.open()
                while not match.over:
                    match.write(0, *state)
                    await asyncio.sleep(0.001)
            match.write(0, *state)
            return state, await match.scores()
        finally:
            await match.leave()

    return asyncio.run(play())


def test_a_state_lands_in_its_fields(magpies, peer):
    url = peer(START, STATE, NEXT | {"points": [3, 1.0], "over": True, "more": "ignored"}, b"?")
    (players, projectiles, private), scores = follow(magpies, url, recordings := [])
    assert players.tolist() == [[1, 2, 3, 4, 9], [5, 6, 7, 8.5, 0]]
    assert projectiles.tolist() == [[10, 11], [0, 0], [12, 13]]
    assert private.tolist() == [[1], [0.5]] and scores == {"0": 3, "1": 1}
    assert recordings[0].states[1].actions_SH.tolist() == NEXT["actions"]
    asked = {"seats": 2, "bots": [0, 1], "number": 0, "wait": True, "decision_ticks": 4}
    assert peer.told() == [{"type": "open", **asked}]


def test_the_manuals_messages_are_right(magpies):
    page = (Path(__file__).parents[3] / "docs/link.md").read_text().splitlines()
    sent = [line for line in page if line.startswith("< {")]
    hello, start, state = (json.loads(line[2:]) for line in sent[:3])
    assert hello == hello_of(magpies) and read_start(magpies, start).bots == [1]
    assert Form(magpies, 2).read(state, with_actions=True).values_D[0] == 90


@pytest.mark.parametrize(
    ("hello", "cause"),
    [
        ({"link": 2}, "it speaks version 2 of the link, and Sparring 1"),
        ({"rules_version": 3}, "its rules_version is 3, and the copy's is 1"),
        ({"game": "crows"}, 'its game is "crows", and the copy\'s is "magpies"'),
        ({"tick_seconds": 0.02525}, "its tick_seconds is 0.02525, and the copy's is 0.025"),
        ({"players": ["x", "y", "vx", "hp"]}, '"players" lacks ["vy"], and has ["hp"]'),
        ({"projectiles": ["y", "x"]}, 'must be in the copy\'s order, each once: ["x", "y"]'),
        ({"heads": "dash"}, '"heads" is "dash", not a list of names'),
        ({"type": "hi"}, 'type is "hi", where a hello was due'),
    ],
)
def test_another_game_is_refused_and_told_why(magpies, peer, hello, cause):
    with pytest.raises(SparringError) as refused:
        LinkWire(magpies).reach(peer(**hello))
    assert cause in str(refused.value) and refused.value.exit_status == 1
    (told,) = peer.told()
    assert told["type"] == "error" and cause in told["error"]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (NEXT | {"match": [float("nan")]}, "at tick 1, match.wind is NaN, not a number"),
        (
            NEXT | {"private": [[1], [None]]},
            "private[1].stamina is null (as JavaScript writes NaN)",
        ),
        (NEXT | {"match": [float("inf")]}, "match.wind is Infinity"),
        (NEXT | {"match": [10**400]}, "match.wind is 1000"),
        (NEXT | {"match": ["1"]}, 'match.wind is "1"'),
        (b'{"type":"state","match":[-nan]}', 'a line is not JSON, near \'{"type"'),
        (b"[" * 100_000, "a line is not JSON"),
        (NEXT | {"more": "x" * 2**20}, "a message is over 1,048,576 bytes"),
        (NEXT | {"players": [[1, 2, 3, 4], [1]]}, "players[1] is a list of 1, not a list of 4"),
        (NEXT | {"points": [0.5, 0]}, "points is [0.5, 0], not whole numbers"),
        (NEXT | {"actions": None}, "no actions, which mode=verify needs"),
        (NEXT | {"actions": [[0, 0, 2], [0, 0, 0]]}, "actions[0].dash is 2, not a whole number"),
        (NEXT | {"actions": [[0, 0, 0], [1.1, 0, 0]]}, "actions[1].fly_x is 1.1, not a number"),
        (NEXT | {"tick": 2}, "tick 2 came in place of 1"),
        (NEXT | {"tick": 10**6}, "it played 25000.0 s of ticks in"),
        (STATE, "tick 0 came after tick 0"),
        (START, "a second start came"),
        ({"type": "error", "error": "no\x1b room"}, "refused: the game says 'no\\x1b room'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_state_ends_the_series(magpies, peer, message, cause):
    with pytest.raises(SparringError) as refused:
        follow(magpies, peer(START, STATE, message), [])
    assert cause in str(refused.value) and len(str(refused.value)) < 300


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seats": 3}, "it started 3 seats with bots in [0, 1], and was asked for 2"),
        ({"seats": 99}, "seats is 99, not a whole number from 1 to 4"),
        ({"bots": [2]}, "bots is [2], not a list of seats"),
        ({"map": {"width": 800}}, "map is not JSON with a width and a height"),
    ],
)
def test_a_bad_start_is_refused(magpies, peer, change, cause):
    with pytest.raises(SparringError) as refused:
        follow(magpies, peer(START | change))
    assert cause in str(refused.value)


def test_silence_may_pass(magpies, peer, monkeypatch):
    monkeypatch.setattr("sparring.live.link.connection.HELLO_SECONDS", 0.2)
    with pytest.raises(Voided, match=r"no hello|in time"):
        follow(magpies, peer())


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ("mode=validate team1=expert", 1, "give live.url=HOST:PORT"),
        ("mode=verify live.url=OTHER", 1, "speaks version 2"),
        ("mode=train live.url=OTHER", 1, "speaks version 2"),
        ("mode=verify live.url=CLOSED", 75, "is unreachable (cannot connect)"),
        ("mode=verify live.url=http://CLOSED", 1, "is no address of a link"),
        ("mode=verify live.url=CLOSED live.tolerance=0", 1, "live.tolerance"),
    ],
)
def test_a_command_says_so_in_one_line(peer, settings, status, cause, tmp_path, capsys):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # so the port is ours, and nothing listens
        closed = f"127.0.0.1:{held.getsockname()[1]}"
        settings = settings.replace("OTHER", peer(link=2)).replace("CLOSED", closed)
        assert run(["game=magpies", "device=cpu", f"out={tmp_path}", *settings.split()]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("width"), inner),
    max_leaves=8,
)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(value=ANYTHING)
def test_any_value_in_any_place_is_read_or_refused(magpies, value):
    form = Form(magpies, 2)
    for key in {*NEXT, *START, *hello_of(magpies), "over", "waits"}:
        for odd in (value, [value], [value] * 2, [[value] * 3] * 2, [[value] * 4] * 2):
            with suppress(BadMessage):
                check_hello(magpies, hello_of(magpies) | {key: odd})
                read_start(magpies, START | {key: odd})
            with suppress(BadMessage):
                _, values_D, actions_SH = form.read(NEXT | {key: odd}, with_actions=True)
                assert values_D.shape == (len(form.entries),) and np.isfinite(values_D).all()
                assert actions_SH is None or np.abs(actions_SH).max() < 1.001
