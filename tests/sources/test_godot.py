"""Godot RL Agents' wire, with fixtures/fake_godot.py at the other end."""

import json
import logging
import socket
import subprocess
import time
from contextlib import closing, suppress

import psutil
import pytest
import torch

from sparring.core.source import EnvFactory, Maps
from sparring.core.spaces import Continuous, Head, Image, Integers, Vector
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError, TemporaryError
from sparring.sources.codec import Codec
from sparring.sources.godot.spaces import cast_of
from sparring.sources.outside import Hosting
from sparring.sources.registry import load_source


@pytest.fixture(autouse=True)
def no_child_is_left(fake_godot):
    yield
    own = f"--owner={fake_godot}"
    left = [
        each for each in psutil.process_iter(["cmdline"]) if own in (each.info["cmdline"] or ())
    ]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(left, 5)[1])


@pytest.fixture
def load(fake_godot):
    def load(seconds=60, **options):
        hosting = Hosting(options | {"owner": fake_godot}, workers=1, timeout_seconds=seconds)
        return load_source(f"godot:{fake_godot.with_suffix('')}", hosting)

    return load


def opened(source):
    envs = EnvFactory(source, source.default_environment(), Maps())
    return closing(envs(SimulatorConfig(source.copies, 0)))


def still(env):
    return torch.zeros(len(env.latest.rewards), 1, len(env.spec.heads), dtype=env.spec.action_dtype)


@pytest.mark.parametrize(
    ("game", "agents", "roles"),
    [("BallChase", 16, 0), ("SimpleMemoryTest", 31, 0), ("MultiAgentSimple", 32, 2)],
)
def test_what_old_and_new_plug_ins_really_sent_is_read(load, game, agents, roles):
    source = load(replay=game)
    assert (source.spec.name, source.copies, len(source.spec.roles)) == ("signs", agents, roles)
    with opened(source) as env:
        env.reset()
        for _ in range(4):
            seen = env.step(still(env)).observation
        assert seen["masks"].any(dim=2).all() and all(seen[name].any() for name in env.spec.parts)


def test_every_kind_of_part_is_read_and_a_cameras_channels_come_last(load, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SparringError, match="has a camera, and there is no display: use xvfb-run"):
        load(replay="probe")
    monkeypatch.setenv("DISPLAY", "unused")
    with opened(load(replay="probe")) as env:
        assert env.spec.parts == {
            "obs": Vector(3),
            "level": Integers((4,)),
            "camera_2d": Image(2, 2, 3),
        }
        turns = (Continuous(f"turn.{at}", -1, 1) for at in range(2))
        assert env.spec.heads == (*turns, Head("fire", 3))
        seen = env.reset()
        assert seen["camera_2d"].view(4, 3).tolist() == [[1, 2, 3]] * 4 and seen["level"] == 2


def test_an_alpha_that_the_camera_did_not_declare_is_dropped():
    seen = {"camera_2d": {"size": [3, 1, 2], "space": "box"}}
    acted = {"go": {"size": 2, "action_type": "discrete"}}
    spaces, _ = cast_of({"n_agents": 1, "observation_space": seen, "action_space": acted})
    found = Codec(spaces, 0).encode([{"camera_2d": "010203ff040506ff"}], ())
    assert found["camera_2d"].tolist() == [[[[1, 2, 3], [4, 5, 6]]]]


def test_godot_3_sends_its_pictures_as_half_floats():
    seen = {"camera_2d": {"size": [6, 5, 4], "space": "box"}}
    acted = {"go": {"size": 2, "action_type": "discrete"}}
    spaces, _ = cast_of({"n_agents": 1, "observation_space": seen, "action_space": acted})
    picture = torch.rand(5, 6, 4).half()
    found = Codec(spaces, 0).encode([{"camera_2d": picture.numpy().tobytes().hex()}], ())
    assert (torch.tensor(found["camera_2d"][0]) - 255 * picture.float()).abs().max() < 1


def test_actions_reach_their_agents_within_bounds_and_done_is_an_ending(load):
    with opened(load()) as env:
        signs = env.reset()["obs"][..., :1]
        for step in range(1, 11):
            found = env.step(torch.cat((torch.full_like(signs, 7), signs), dim=2))
            assert found.rewards.all() and found.terminated.all() == (step % 5 == 0)
            assert not found.truncated.any()


@pytest.mark.parametrize(
    ("fault", "kind", "said"),
    [
        ("nan", SparringError, "signs, copy 2, step 3: `obs` does not fit its space: it holds NaN"),
        ("short", SparringError, r"copy 2, step 3: `obs` .* its shape is \(1,\), not \(2,\)"),
        ("text", SparringError, "not JSON"),
        ("huge", SparringError, "2,147,483,648 bytes, and the limit is 64 MiB"),
        ("crash", TemporaryError, "keeps failing.*SCRIPT ERROR: Invalid call"),
        pytest.param("freeze", TemporaryError, "did not answer within 2 s", marks=pytest.mark.slow),
        ("absent", SparringError, "did not connect within 0.2 s.*Sync node"),
    ],
)
def test_a_game_that_misbehaves_is_named_in_one_line(load, fault, kind, said):
    seconds = {"absent": 0.2, "freeze": 2}.get(fault, 60)
    with pytest.raises(kind, match=said) as raised, opened(load(seconds, fault=fault)) as env:
        env.reset()
        for _ in range(20):
            env.step(still(env))
    assert "\n" not in str(raised.value)


def test_the_editor_is_awaited_once_on_a_port_that_must_be_free(fake_godot):
    class Person(logging.Handler):
        def emit(self, record):
            assert record.getMessage() == f"press Play in Godot (port {port})"
            games.append(subprocess.Popen([fake_godot, f"--port={port}"]))

    with socket.create_server(("127.0.0.1", 0)) as taken:
        hosting = Hosting({"port": (port := taken.getsockname()[1])})
        with pytest.raises(SparringError, match=f"port {port} is taken: stop the other trainer"):
            load_source("godot:editor", hosting)
    games, log = [], logging.getLogger("sparring.sources.godot.source")
    log.addHandler(person := Person())
    source = load_source("godot:editor", hosting)
    for _ in range(2):
        with opened(source) as env:
            env.reset()
            assert env.step(still(env)).rewards.shape == (4, 1)
    log.removeHandler(person)
    del source, env
    assert [game.wait(30) for game in games] == [0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"n_agents": 0}, "0 agents that train"),
        ({"n_agents": 1e12}, "give it 1 to 4096"),
        ({"action_space": [{}]}, "cannot be read"),
        ({"observation_space": {"obs": {"space": "repeated"}}}, "`obs` is a repeated"),
        ({"observation_space": {"obs": {"space": "box", "size": [1e9]}}}, "is not supported"),
        ({"action_space": {"go": {"size": 2, "action_type": "binary"}}}, "`go` is binary"),
    ],
)
def test_spaces_that_cannot_be_played_are_refused(change, said):
    info = json.loads(
        '{"n_agents": 2, "observation_space": {"obs": {"space": "box", "size": [2]}},'
        '"action_space": {"go": {"size": 2, "action_type": "discrete"}}}'
    )
    with pytest.raises(SparringError, match=said):
        cast_of(info | change)


def test_a_waiting_game_is_stopped_and_still_ends_with_its_worker(load, new_children):
    with opened(load()) as env:
        env.reset()
        [worker] = (each for each in new_children() if each.children())
        _, game = worker.children(recursive=True)
        while game.status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)
        worker.kill()
        with suppress(psutil.NoSuchProcess):
            while game.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        assert env.step(still(env)).truncated.all()
