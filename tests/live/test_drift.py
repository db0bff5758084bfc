import json

import pytest

from sparring.cli import main
from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import read_map_files
from sparring.live.towerfall.drift.probes import Tracks
from sparring.live.towerfall.drift.rules import judge, replay
from sparring.live.towerfall.server.maps import MAPS


def measured(recording, gravity=1.0):
    """The recording, as a server with so many times the gravity would give vertical speeds."""
    tracks = Tracks()
    for entry in recording:
        if (message := entry.get("received", {})).get("type") == "GameState":
            message = json.loads(json.dumps(message))
            for body in filter(None, message["payload"]["objectStates"].values()):
                if body["objectType"] == "arrow":
                    body["dy"] *= gravity
            tracks.read(json.dumps(message), entry["t"])
    tracks.map = tracks.to_map("default", (800, 600))
    ticks = replay([tracks])
    return {check.rule: check for check in judge([tracks], ticks)}, ticks


def test_the_recording_of_the_real_server_shows_the_simulators_rules(recording):
    checks, ticks = measured(recording)
    for rule in ("clock", "run speed", "jump speed", "radius", "arrow gravity", "respawn", "floor"):
        assert checks[rule].agrees, checks[rule]
    assert len(ticks) > 500 and sum(tick.matched for tick in ticks) > 0.98 * len(ticks)

    checks, heavier = measured(recording, gravity=1.05)
    assert checks["arrow gravity"].server == pytest.approx(420, abs=0.1)
    assert sum(tick.matched for tick in heavier) < sum(tick.matched for tick in ticks)


def verify(server, tmp_path, *overrides):
    report = tmp_path / "report.json"
    settings = f"live.url={server.url}", f"report={report}", f"out={tmp_path}", "device=cpu"
    return main.run(["mode=verify", *settings, *overrides]), json.loads(report.read_text())


@pytest.mark.slow
def test_the_embedded_server_passes_and_its_maps_are_copied_exactly(server, tmp_path):
    (tmp_path / "default.json").write_text("edited")
    status, report = verify(server, tmp_path, f"live.save_maps={tmp_path}")
    assert (status, report["differences"]) == (0, [])
    assert report["ticks_matched"] >= 0.97 * report["ticks"] > 0
    assert (tmp_path / "default.json").read_text() == "edited"
    for copy in read_map_files(report["maps"]):
        original = MAPS[copy.name]
        assert (copy.size, copy.rows, copy.spawns) == (
            original.size,
            original.rows,
            original.spawns,
        )
    assert len(report["maps"]) == len(MAPS)
    assert not any(room.members for room in list(server.arena.rooms.values()))


@pytest.mark.slow
def test_gravity_is_named_when_a_servers_is_five_percent_off(server, tmp_path, capsys):
    arena, tick = server.arena, server.arena._ticker.tick

    def heavier():
        tick()
        for bodies in (arena._world.players, arena._world.arrows):
            vy = bodies[..., s.VY]
            vy += 0.05 * s.GRAVITY * arena._timing.dt[:, None] * (vy != 0) * (vy < s.MAX_SPEED)

    arena._ticker.tick = heavier
    status, report = verify(server, tmp_path)
    differing = {
        rule["rule"]: rule["server"] for rule in report["rules"] if rule["verdict"] == "differs"
    }
    assert differing == pytest.approx({"gravity": 420, "arrow gravity": 420}, abs=1)
    assert status == 1 and report["ticks_matched"] < report["ticks"]
    assert "differs from the simulator: gravity is 420" in capsys.readouterr().err
