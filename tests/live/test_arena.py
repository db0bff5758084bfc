"""The server's rooms, ticked with no socket."""

import json
import time

import numpy as np
import pytest

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import parse_map
from sparring.live.requests import Refusal
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.maps import MAPS, served_maps
from sparring.live.towerfall.server.members import Input, Member


class Ear(list):
    __hash__ = object.__hash__

    def post(self, text):
        self.append(json.loads(text)["payload"])


def test_a_kill_is_told_as_recorded_and_the_next_life_swallows_an_input(recording, shape):
    arena = Arena()
    room, ear = arena.open("r", "default", {}), Ear()
    start, archer, victim = room.opened, room.join("a", False), room.join("b", False)
    room.listeners[ear] = archer
    room.world.players[:2, :2] = (60, 519), (200, 519)
    archer.queue(Input(start, s.BOW, s.DRAW))
    archer.queue(Input(start + 1, s.BOW, s.RELEASE, (2000, 400)))
    for tick in range(340):
        arena.play(start + (tick + 1) * 0.02, arena.rooms.values())
        assert tick != 100 or not victim.hears()
    assert (archer.kills, victim.deaths, archer.deaths) == (1, 1, 0)
    assert [victim.hears(), victim.hears()] == [False, True]

    def shapes(payloads):
        events = {e["type"]: shape(e) for p in payloads for e in p["events"]}
        objects = [o for p in payloads for o in p["objectStates"].values() if o and not o.get("ag")]
        return events | {o["objectType"]: shape(o) for o in objects if "d" not in o}

    recorded = shapes([recording[line]["received"]["payload"] for line in (249, 333)])
    assert shapes(ear) == recorded
    assert sum(victim.id not in payload["objectStates"] for payload in ear) in (249, 250)


def test_extra_inputs_wait_for_later_ticks_in_order():
    member, ticks = Member("a", 0), np.zeros((3, s.SPAWN + 1), np.float32)
    member.queue(Input(0.005, s.MOVE, s.PRESS_A))
    member.queue(Input(0.006, s.BOW, s.DRAW))
    member.queue(Input(0.007, s.MOVE, s.PRESS_D))
    member.queue(Input(0.008, s.VERTICAL, s.PRESS_W))
    for number, inputs in enumerate(ticks):
        member.feed(inputs, 0.02 * number, 0.02 * (number + 1), 0.02)
    assert ticks[:, :3].tolist() == [[s.PRESS_A, 0, s.DRAW], [s.PRESS_D, s.PRESS_W, 0], [0, 0, 0]]
    assert ticks[:, s.PHASE] == pytest.approx([0.005, 0, 0])


def test_every_spawn_point_is_clear_and_has_ground_below():
    arena = Arena()
    rooms, start = {name: arena.open("r", name, {}) for name in MAPS}, time.perf_counter()
    for name, room in rooms.items():
        assert parse_map(json.loads(MAPS[name].to_json()), name) == MAPS[name]
        for point in MAPS[name].spawns:
            room.world.players[room.join("a", False).seat, :2] = point
    for tick in range(100):
        arena.play(start + (tick + 1) * 0.02, arena.rooms.values())
    for name, room in rooms.items():
        moved = room.world.players[: len(MAPS[name].spawns), :2] - MAPS[name].spawns
        assert (moved[:, 0] == 0).all() and (moved[:, 1] > 10).all() and (moved[:, 1] < 45).all()


@pytest.mark.parametrize("speed", [0.25, 1, 10])
def test_a_jump_takes_the_same_game_time_at_any_speed(speed):
    arena, ear = Arena(), Ear()
    room = arena.open("r", "default", {"trainingMode": True, "tickMultiplier": speed})
    start, member = room.played_until, room.join("a", False)
    room.listeners[ear] = member
    room.world.players[0, :2] = 280, 519.9
    member.queue(Input(start, s.VERTICAL, s.PRESS_W))
    while not ear or not ear[-1]["events"]:
        arena.play(room.played_until + 0.02, [room])
    assert ear[-1]["events"][0]["data"] == pytest.approx({"x": 280, "y": 540}, abs=8)
    assert ear[-1]["trainingInfo"]["elapsedTime"] == pytest.approx(2.1, abs=0.11)
    assert room.played_until - start == pytest.approx(2.1 / speed, rel=0.06)


def test_a_fast_room_that_falls_behind_slows_and_an_idle_one_stands_still():
    arena = Arena()
    fast, plain = (arena.open("r", "default", {"tickMultiplier": speed}) for speed in (20, 1))
    for room in (fast, plain):
        room.join("a", False)
    arena.play(plain.opened + 0.1, [fast, plain])
    assert [room.clock - room.opened for room in (fast, plain)] == pytest.approx([0.24, 0.1])
    plain.visited = plain.opened - limits.IDLE_SECONDS
    before = plain.world.players.copy()
    arena.play(plain.opened + 0.2, [plain])
    assert (plain.world.players == before).all()


def test_a_reset_starts_a_new_episode_with_no_arrows_and_no_score():
    arena, ear = Arena(), Ear()
    room = arena.open("r", "default", {"trainingMode": True, "maxKills": 1})
    archer, victim = room.join("a", False), room.join("b", False)
    room.listeners[ear] = archer
    room.world.players[:2, :2] = (60, 519), (200, 519)
    archer.queue(Input(room.opened, s.BOW, s.DRAW))
    archer.queue(Input(room.opened + 1, s.BOW, s.RELEASE, (2000, 400)))
    for seconds in (1, 2):
        arena.play(room.opened + seconds, [room])
    assert ear[-1]["trainingComplete"] and victim.deaths == 1
    room.reset()
    bodies = [each for each in ear[-1]["objectStates"].values() if each["objectType"] != "block"]
    assert [(each["dead"], each["ac"]) for each in bodies] == [(False, 4)] * 2
    assert all((each["x"], each["y"]) in room.layout.spawns for each in bodies)
    assert ear[-1]["trainingInfo"]["episode"] == 2 and "trainingComplete" not in ear[-1]
    assert (archer.kills, victim.deaths) == (0, 0)


def test_a_player_whose_connection_is_long_gone_leaves():
    arena, ear = Arena(), Ear()
    room = arena.open("r", "default", {})
    bot, lost, _ = (room.join(name, False) for name in ("bot", "lost", "never connected"))
    room.listen(ear, bot)
    lost.has_connected, lost.visited = True, room.opened
    arena.play(room.opened + limits.ABANDONED_SECONDS - 20, [room])
    assert lost.present
    arena.play(room.opened + limits.ABANDONED_SECONDS + 1, [room])
    assert [member.name for member in room.members.values()] == ["bot", "never connected"]


def test_waiting_inputs_are_limited():
    member = Member("a", 0)
    for _ in range(limits.MAX_WAITING_INPUTS):
        member.take(Input(0, s.MOVE, s.PRESS_A))
    with pytest.raises(Refusal, match="Over 64 inputs"):
        member.take(Input(0, s.MOVE, s.PRESS_A))


def test_map_files_are_served_by_their_names_and_the_first_is_the_default(tmp_path):
    names = {"default": "My Hill", "tower_1": "my hill"}
    maps = [json.loads(MAPS[key].to_json()) | {"name": name} for key, name in names.items()]
    (tmp_path / "maps.json").write_text(json.dumps(maps))
    served = served_maps([str(tmp_path / "maps.json")])
    assert list(served) == ["default", "my_hill", "my_hill_2"]
    room = Arena(served).open("r", "my_hill_2", {})
    blocks = json.loads(room.objects())
    assert len(blocks) == MAPS["tower_1"].solid().sum()
