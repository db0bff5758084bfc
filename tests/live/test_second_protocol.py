"""Dogfight, behind a protocol that Sparring has never heard of, which has only a client."""

import json
import re
import socketserver
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from sparring.cli.main import run
from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.live.bots.batches import Batches
from sparring.live.bots.catalog import Catalog
from sparring.live.bots.party import Party, RoomBot
from sparring.live.client import PlainController
from sparring.live.interface import has_server, load_wire
from sparring.replays.storage import load_replay

GAME = load_game("dogfight")
ENVIRONMENT = GAME.default_environment()
SEATS = ENVIRONMENT.max_ships
BOTS = "game=dogfight", "device=cpu", "team1=champion", "team2=champion"


@pytest.fixture
def line_wire(tmp_path, monkeypatch):
    (info := tmp_path / "plugins/line_wire-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: line-wire\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[sparring.live]\ndogfight = line_wire:LineWire")
    for folder in (info.parent, Path(__file__).parents[1] / "fixtures"):
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr("sparring.live.pilot.MOST_LATE", 1000)  # the machine may be busy


def new_simulator(number):
    maps = GAME.maps(ENVIRONMENT, 0, held_out=True)
    return GAME.simulator(ENVIRONMENT, maps, SimulatorConfig(1, number)), maps.documents()[0]


@pytest.fixture
def line_server():
    """It steps when it is sent actions, and the last seat scores each time. Match 1 drops once."""
    heard, to_drop, ids = {}, {1}, [f"player {seat}" for seat in range(SEATS)]
    simulators, kernels = [new_simulator(number) for number in range(3)], threading.Lock()

    class Room(socketserver.StreamRequestHandler):
        def say(self, value):
            self.wfile.write(json.dumps(value).encode() + b"\n")

        def handle(self):
            number = json.loads(self.rfile.readline())
            (simulator, document), actions = simulators[number], []
            heard[number] = actions
            self.say([ids, document])
            while True:
                scores = dict.fromkeys(ids, 0) | {ids[-1]: len(actions)}
                self.say([scores, *(part[0].tolist() for part in simulator.snapshot[:3])])
                if not (line := self.rfile.readline()) or number in to_drop:
                    return to_drop.discard(number)
                actions.append(torch.tensor([json.loads(line)], dtype=torch.int32))
                with kernels:
                    simulator.step(actions[-1])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Room) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", heard
        server.shutdown()


def test_it_plays_mode_validate(line_wire, line_server, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.live.client.RETRY_PAUSES", (0.01,))
    (url, heard), path = line_server, tmp_path / "report.json"
    settings = "matches=3", "environment.match_seconds=1", "replay.save=true", f"out={tmp_path}"
    assert run(["mode=validate", *BOTS, f"live.url={url}", f"report={path}", *settings]) == 0
    report = json.loads(path.read_text())
    wins = int(GAME.team1_seats(SEATS, torch.arange(3))[:, -1].sum())
    assert (report["wins"], report["losses"]) == (wins, 3 - wins) and 0 < wins < 3
    assert (report["server"], report["voided"], report["rooms"]) == ("a line server", 1, 3)

    actions_TSH = torch.cat([each for number in range(3) for each in heard[number]])
    sizes_H = torch.tensor([head.size for head in GAME.spec.heads])
    assert actions_TSH.any() and ((actions_TSH >= 0) & (actions_TSH < sizes_H)).all()
    replay = load_replay(next(tmp_path.glob("replays/*")))
    assert replay.source == "a line server" and replay.results[-1] == 1
    assert (replay.moments[0].players != replay.moments[-1].players).any()


def test_a_mirrored_state_is_observed_as_in_the_simulator():
    (simulator, document), controller = new_simulator(0), PlainController(GAME, 2, SEATS)
    simulator.drivers.fill_(GAME.spec.scripted.index("expert"))
    for _ in range(40):
        simulator.step()
    controller.begin(1, document)
    for ours, theirs in zip(controller.snapshot[:3], simulator.snapshot, strict=False):
        ours[1] = theirs[0]
    torch.testing.assert_close(
        controller.observe().map(lambda part: part[1:]), simulator.observation
    )


def test_the_bot_service_decides_for_it_in_the_seat_that_the_server_gave(line_wire, tmp_path):
    simulator, document = new_simulator(0)

    class Room(Party):
        layout, age, connect, tend = document, None, None, None

        def seating(self):
            return list(map(str, range(SEATS)))

        def write(self, ids, now, *state):
            for row, part in zip(state, simulator.snapshot, strict=False):
                row[:] = part[0]

    wire, room = load_wire("dogfight"), Room(None)
    models = Catalog(wire, tmp_path, onnx=False)
    assert [each["model_id"] for each in models.listing()] == ["champion"]
    champion, seat = models.agent("champion"), SimpleNamespace(id=str(SEATS - 1), connected=True)
    room.bots.append(RoomBot("b", "CODE", champion, seat))
    assert room.take_seats()
    ((_, player_F, action_H),) = Batches(wire, seed=0).decide([room], 0)[room]
    assert player_F == simulator.snapshot.players[0, -1].tolist()
    job = simulator.observation.named(), torch.tensor([False])
    state, rng = champion.policy.initial_state(1, SEATS), torch.Generator().manual_seed(0)
    assert action_H == champion.policy.choose(*job, state, rng)[0, -1].tolist()
    torch.testing.assert_close(room.states[champion.policy], state)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mode=validate", "game=dogfight has no embedded server: give live.url"),
        ("mode=verify live.url=URL", "game=dogfight has no drift check"),
        ("mode=serve live.url=URL", "game=dogfight has no bot service"),
        ("mode=validate live.url=URL team2=expert", "cannot play the scripted expert"),
    ],
)
def test_what_it_lacks_is_one_line_before_any_work(line_wire, line_server, command, cause, capsys):
    url, heard = line_server
    assert run([*BOTS, *command.replace("URL", url).split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not heard
    assert has_server("dogfight", url) and not has_server("dogfight", None)


def test_a_game_with_no_winner_is_not_given_a_win_rate(line_wire, line_server, monkeypatch, capsys):
    monkeypatch.setattr(type(GAME), "teams", lambda self, seats: [0] * seats)
    url, heard = line_server
    command = "mode=validate", f"live.url={url}", "matches=1", "environment.match_seconds=1"
    assert run([*BOTS, *command]) == 0
    said = capsys.readouterr().out
    assert re.search(r"mean score [1-9]\d* in 1 episodes", said) and heard
    assert "win rate" not in said
