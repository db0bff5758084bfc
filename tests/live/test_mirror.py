import json
import math
from datetime import UTC, datetime

import numpy as np
import pytest
import torch

from sparring.core.vec_env import SimulatorConfig
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.generator import generate_maps
from sparring.games.towerfall.remote import Remote
from sparring.live.towerfall.keyboard import Keyboard
from sparring.live.towerfall.mirror import Mirror

EPOCH = 1_500_000_000  # the server's clock; ours starts at 0


def body(kind, at, x=100, y=100, dx=0, dy=0, **fields):
    llut = datetime.fromtimestamp(EPOCH + at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f123Z")
    return {"objectType": kind, "llut": llut, "x": x, "y": y, "dx": dx, "dy": dy, **fields}


def player(at, **fields):
    return body("player", at, **{"dead": False, "sht": False, "jc": 0, "ac": 4, **fields})


def arrow(at, **fields):
    return body("arrow", at, **{"ag": False, "own": "a", **fields})


def send(mirror, now, full=False, **objects):
    payload = {"fullUpdate": full, "objectStates": objects, "events": []}
    mirror.read(json.dumps({"type": "GameState", "payload": payload}, separators=(",", ":")), now)


def rows(mirror, now, seats=("a",)):
    players = np.zeros((len(seats), len(s.PLAYER_FIELDS)), np.float32)
    arrows = np.zeros((4, len(s.ARROW_FIELDS)), np.float32)
    mirror.write(list(seats), now, players, arrows)
    return players, arrows


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_the_real_servers_messages(recording, separators):
    seats = [recording[line]["response"]["playerId"] for line in (5, 8)]
    mirror, seen = Mirror(), {}
    for line, entry in enumerate(recording[:628]):
        if "received" in entry:
            mirror.read(json.dumps(entry["received"], separators=separators), entry["t"])
            if mirror.cells:
                seen[line] = (entry["t"], *rows(mirror, entry["t"], seats))
    layout = mirror.to_map("default", (800, 600))
    assert layout.solid().sum() == 38 == layout.solid()[28].sum()
    assert seen[314][1][0, [s.DRAWING, s.CHARGE]] == pytest.approx([1, 1.0], abs=0.03)
    assert seen[249][2][0] == pytest.approx([700, 539.95, 0.69, 346.99, s.FLYING, 0, 0], abs=0.01)
    died, _, arrows = seen[333]
    assert arrows[arrows[:, s.KIND] != 0][:, [s.KIND, s.OWNER]].tolist() == [[s.GROUNDED, 1]]
    for at, players, _ in (value for line, value in seen.items() if line >= 333):
        assert players[1, s.RESPAWN_IN] == pytest.approx(max(5 - (at - died), 0), abs=0.04)
        assert players[1, s.DEAD] == (at < died + 5) or abs(at - died - 5) < 0.04
        assert not players[1, s.DEAD] or players[1, s.VY] == 0


def test_an_older_update_and_a_second_reading_do_not_move_a_player():
    mirror = Mirror()
    send(mirror, 1, a=player(1, x=200), shot=arrow(1, x=50))
    send(mirror, 1, a=player(0.98, x=194, ac=1), shot=arrow(0.98, x=40))
    send(mirror, 1, a=player(1, x=204, sht=True, shts=1000 * (EPOCH + 1.01)))
    players, arrows = rows(mirror, 1)
    assert players[0, [s.X, s.ARROWS, s.DRAWING, s.CHARGE]].tolist() == [200, 4, 1, 0]
    assert arrows[0, s.X] == 50


def test_slots_are_stable_and_a_removed_id_stays_removed():
    mirror = Mirror()
    send(mirror, 1, a=player(1), one=arrow(1, x=1), two=arrow(1, x=2))
    rows(mirror, 1)
    send(mirror, 1, one=None, unborn=None)
    send(mirror, 1, one=arrow(1, x=1), unborn=arrow(1, x=9))
    assert rows(mirror, 1)[1][:, s.X].tolist() == [0, 2, 0, 0]
    send(mirror, 1, **{f"more{n}": arrow(1, x=n) for n in range(3, 9)})
    assert rows(mirror, 1)[1][:, s.X].tolist() == [3, 2, 4, 5]


def test_a_full_state_replaces_all_but_what_is_newer():
    mirror = Mirror()
    send(mirror, 1, a=player(1), ghost=arrow(0.5, x=500, ag=True), new=arrow(1.01, x=7))
    send(mirror, 1, full=True, a=player(1))
    assert list(mirror.arrows) == ["new"]


@pytest.mark.parametrize(("held", "x", "stays"), [(3, 110, False), (4, 110, True), (3, 140, True)])
def test_an_arrow_that_must_have_been_picked_up_is_dropped(held, x, stays):
    mirror = Mirror()
    send(mirror, 1, a=player(1, ac=held), lying=arrow(0.5, x=x, ag=True))
    assert rows(mirror, 1)[1].any() == stays


def test_a_lost_death_and_a_lost_landing_are_inferred():
    mirror = Mirror()
    send(mirror, 1, a=player(1), b=player(1, dx=300), shot=arrow(1, dx=500))
    send(mirror, 2, a=player(2))
    players, arrows = rows(mirror, 2, "ab")
    assert players[:, [s.DEAD, s.RESPAWN_IN, s.VX]].tolist() == [[0, 0, 0], [1, 4, 0]]
    assert not arrows.any()


def test_the_dead_lie_still_and_count_down_in_a_silent_room():
    mirror = Mirror()
    send(mirror, 1, a=player(1, dead=True, dy=264, sht=True, shts=1000 * EPOCH))
    players, _ = rows(mirror, 3)
    assert players[0, [s.VY, s.RESPAWN_IN, s.CHARGE]] == pytest.approx([0, 3, 3], abs=0.03)


def test_a_backlog_shows_as_age():
    mirror = Mirror()
    send(mirror, 1, a=player(1))
    send(mirror, 1.5, a=player(1.02))
    assert mirror.age(1.5) == pytest.approx(0.48, abs=0.01)


def test_nonsense_and_strangers_change_nothing():
    mirror = Mirror()
    send(mirror, 1, a=player(1))
    before, _ = rows(mirror, 1)
    texts = ["", "{", "[]", "3", '{"type":"GameState"}', '{"type":"GameState","payload":[]}']
    for text in [*texts, "[" * 100_000, '{"type":"Spectators","payload":{"spectators":["x"]}}']:
        mirror.read(text, 1)
    for bad in ({"x": math.nan}, {"dy": 1e300}, {"x": "1"}, {"ac": None}, {"sht": True}):
        send(mirror, 1, a=player(2, **bad))
    send(mirror, 1, a={**player(2), "llut": "soon"}, b=3, c={}, d=body("bullet", 9))
    send(mirror, 1, stranger=player(1, x=5), shot=arrow(1, own="stranger"))
    players, arrows = rows(mirror, 1)
    assert (players == before).all()
    assert arrows[0, [s.KIND, s.OWNER]].tolist() == [s.FLYING, -1]


def test_mirrored_observations_equal_the_simulators():
    game, layout = Towerfall(), generate_maps(2, (800, 600), 0, True)[1]
    environment = game.default_environment()
    environment.max_ships = 3
    simulator = game.simulator(environment, Atlas([layout]), SimulatorConfig(1, 0))
    simulator.drivers.fill_(game.spec.scripted.index("expert"))
    blocks = {
        f"{row},{column}": {"objectType": "block", "pts": [{"X": column, "Y": row}]}
        for row, column in (np.argwhere(layout.solid()) * 20).tolist()
    }
    remote, met = Remote(1, 3, 0), set()
    for decision in range(300):
        simulator.step()
        now, mirror, objects = 100.0, Mirror(), {}
        for key, row in zip("abc", simulator.snapshot.players[0].tolist(), strict=True):
            *motion, dead, respawn_in, drawing, charge, jumps, held = row
            fields = {"dead": bool(dead), "sht": bool(drawing), "jc": jumps, "ac": held}
            at, shts = now - (5 - respawn_in) * dead, 1000 * (EPOCH + now - charge)
            objects[key] = body("player", at, *motion, shts=shts, **fields)
        for slot, row in enumerate(simulator.snapshot.projectiles[0].tolist()):
            *motion, kind, owner, spent = row
            fields = {"ag": kind == 2, "own": "abc"[int(owner)], "d": bool(spent)}
            objects |= {f"arrow{slot}": body("arrow", now, *motion, **fields)} if kind else {}
            met.add(kind)
        met |= {"dead" for fields in objects.values() if fields.get("dead")}
        send(mirror, 0, full=True, clock=player(now, x=-500), **blocks, **objects)
        remote.begin(0, mirror.to_map("any", (800, 600)))
        mirror.write(list("abc"), 0, *(tensor[0].numpy() for tensor in remote.snapshot[:2]))
        remote.snapshot.private.copy_(simulator.snapshot.private)
        for ours, theirs in zip(remote.observe(), simulator.observation, strict=True):
            assert torch.allclose(ours.float(), theirs.float(), atol=2e-3), decision
    assert met >= {1, 2, "dead"}


def typed(keyboard, now, dead=0, move=0, vertical=0, bow=0, target=(0, 0)):
    state = [100, 100, 0, 0, dead, 0, 0, 0, 0, 4]
    events = [float(value) for value in (move, vertical, bow, *target)]
    return [json.loads(text) for text in keyboard.messages(state, events, now)]


def test_a_harmless_event_goes_first_after_a_respawn():
    keyboard = Keyboard()
    assert typed(keyboard, 0, dead=1, move=s.PRESS_A) == []
    first, again = (typed(keyboard, now, move=s.PRESS_A) for now in (1, 2))
    assert [message["type"] for message in first] == ["ClientState", "Key"]
    assert again == [{"type": "Key", "payload": {"key": "A", "isDown": True}}]


def test_the_draw_is_in_bounds_and_no_release_makes_a_nan_arrow():
    keyboard, far = Keyboard(), (-20_000, 100)
    (draw,) = typed(keyboard, 1, bow=s.DRAW, target=far)
    assert 0 <= draw["payload"]["x"] <= 800 and 0 <= draw["payload"]["y"] <= 800
    assert typed(keyboard, 1.0005, bow=s.RELEASE, target=far) == []
    for target in ((100, 100), (math.nan, 0), (math.inf, 0)):
        assert typed(keyboard, 2, bow=s.RELEASE, target=target) == []
    (release,) = typed(keyboard, 2, bow=s.RELEASE, target=far)
    assert release["payload"] == {"x": -20_000, "y": 100, "isDown": False, "button": 0}


def test_arrows_that_lie_about_give_way_to_one_in_flight():
    mirror = Mirror()
    send(mirror, 0, a=player(0), **{f"old{n}": arrow(0, x=n, ag=True) for n in range(6)})
    assert rows(mirror, 0)[1][:, s.X].tolist() == [0, 1, 2, 3]
    send(mirror, 0.02, a=player(0.02), new=arrow(0.02, x=9))
    assert rows(mirror, 0.02)[1][:, s.X].tolist() == [0, 1, 2, 9]
