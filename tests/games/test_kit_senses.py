"""Derived features, walls, maps and legal moves. The rules run as plain Python here."""

import math
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring import plugin as kit
from sparring.core.spaces import Observation
from sparring.errors import SparringError
from sparring.games.kit.sandbox import Sandbox
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.plugin import f32

HEIST = runpy.run_path(str(Path(__file__).parents[1] / "fixtures/heist.py"))["HEIST"]
ROOM = """
    ##########
    #........#
    #........#
    #...##...#
    #........#
    #........#
    ##########
"""
GAME = replace(HEIST, layouts=(ROOM,))
MATCH = Sandbox(GAME).match


def placed(*players, gem=(100, 110)):
    box = Sandbox(GAME)
    box.match.players[:, :2], box.match.projectiles[0, :2] = players, gem
    return box


def features(box, seat):
    view, spec = box.view(seat), GAME.spec
    names = spec.token_features + spec.private_features
    return dict(zip(names, [*view.token.tolist(), *view.private.tolist()], strict=True))


def test_others_are_offsets_with_the_nearest_first():
    seen = features(placed((30, 30), (30, 110), (130, 30), (60, 30)), 0)
    expected = {"x": -0.7, "y": -0.4, "ally_0_y": 0.8, "ally_0_towards_y": 1, "rival_0_x": 0.3}
    expected |= {"rival_1_x": 1, "ray_2": 1 - 10 / 160, "tile_-1_0_is_35": 1, "tile_1_0_is_35": 0}
    assert {name: seen[name] for name in expected} == pytest.approx(expected)
    assert not [name for name in seen if "secret" in name]


@pytest.mark.parametrize("first, second", [((170, 30), (175, 110)), ((130, 70), (125, 72))])
def test_what_is_too_far_or_behind_a_wall_changes_no_feature(first, second):
    one, other = (features(placed((30, 70), (30, 30), at, (60, 70)), 0) for at in (first, second))
    assert one == other
    assert (one["rival_0_present"], one["rival_1_present"]) == (1, 0)


def test_a_mirrored_team_sees_the_mirrored_state_as_the_other_sees_the_state():
    players = np.array([(33, 65), (52, 110), (75, 33), (64, 95)])
    left, right = placed(*players), placed(*((200, 0) + (-1, 1) * players[[2, 3, 0, 1]]))
    left.match.players[:, 2], right.match.players[:, 2] = (1, 2, 3, 4), (-3, -4, -1, -2)
    left.match.state[0], right.match.state[0] = 1, 2
    ours, theirs = features(left, 0), features(right, 2)
    assert (ours["mirrored"], ours["last_ours"], ours["last_theirs"]) == (0, 1, 0)
    assert theirs == pytest.approx(ours | {"mirrored": 1}, abs=1e-6)


def test_a_network_unmirrors_its_choice_and_makes_no_illegal_one():
    policy, box = Mlp(GAME.spec, ModelConfig(16, 1)), Sandbox(GAME)
    box.match.players[3, 4] = 2  # so it may not dash
    seen = Observation(private=torch.tensor(np.stack([box.view(s).private for s in (0, 2, 3)])))
    logits = policy.final_logits(torch.tensor([1.0, 0, 2, 0, 3, 4, 5]).expand(3, -1), seen)
    expected = [[1, 2, 3, 4, 5], [-1, 2, 5, 4, 3], [-1, 2, -1e9, 4, -1e9]]
    assert logits[:, [0, 2, 4, 5, 6]].tolist() == expected
    assert GAME.spec.legal(seen)[2].tolist() == [True] * 4 + [False, True, False]


@given(st.lists(st.floats(width=32), min_size=3, max_size=3), st.booleans())
@settings(max_examples=40, derandomize=True)
def test_any_action_is_brought_within_bounds_and_made_legal(given, resting):
    action, MATCH.players[0, 4] = np.array(given, np.float32), resting
    GAME.rules.settle(MATCH, 0, action)
    assert (abs(action[:2]) <= 1).all() and action[2] in ((1,) if resting else (0, 1, 2))
    assert action[0] == given[0] or not abs(given[0]) <= 1


def test_a_seat_with_no_legal_choice_is_masked():
    game = replace(GAME, legal=kit.rule(lambda match, seat, head, choice: seat == 1))
    assert [bool(Sandbox(game).view(seat).masks[2]) for seat in range(3)] == [False, True, False]


PLACES = st.tuples(st.floats(26, 174), st.floats(26, 54) | st.floats(86, 114))


@given(PLACES, st.floats(0, math.tau))
@settings(max_examples=60, derandomize=True)
def test_a_ray_ends_at_the_first_wall(place, angle):
    way = np.array([math.cos(angle), math.sin(angle)])
    distance = kit.ray(MATCH, *map(f32, (*place, *way, 1000)))
    before = [place + way * each for each in np.linspace(0, distance - 0.01, 30)]
    assert not any(kit.solid(MATCH, *map(f32, point)) for point in before)
    near = place + way * distance + [(dx, dy) for dx in (-0.01, 0.01) for dy in (-0.01, 0.01)]
    assert any(kit.solid(MATCH, *map(f32, point)) for point in near)


@given(PLACES, st.floats(-500, 500), st.floats(-500, 500))
@settings(max_examples=60, derandomize=True)
def test_a_box_never_enters_or_passes_a_wall(place, dx, dy):
    x, y, hit_x, hit_y = kit.move(MATCH, *map(f32, (*place, dx, dy, 5, 5)))
    assert 25 <= x <= 175 and 25 <= y <= 115 and not (75 < x < 125 and 55 < y < 85)
    for end, wanted, hit in ((x, place[0] + dx, hit_x), (y, place[1] + dy, hit_y)):
        gap = min((end - 5) % 20, -(end + 5) % 20)
        assert gap < 0.01 if hit else end == pytest.approx(wanted, abs=0.01)


def test_a_state_that_is_no_number_hangs_no_rule():
    with np.errstate(all="ignore"):
        assert kit.ray(MATCH, *map(f32, (math.nan, 30, 1, 0, 100))) == 100
        assert kit.tile_at(MATCH, f32(math.inf), f32(-1)) == ord(" ")


def test_made_maps_follow_the_seed_and_are_read_back():
    environment = replace(HEIST.default_environment(), generated_maps=8)
    training, again, held_out = (
        HEIST.maps(environment, 1, each).documents() for each in (False, False, True)
    )
    assert training == again != held_out and len(set(training)) > 1
    assert HEIST.read_maps(training, "").documents() == training
    walls = GAME.maps(GAME.default_environment(), 0, False).scenery(0).walls
    assert (80, 60, 40, 20) in walls and sum(w * h for *_, w, h in walls) == 400 * ROOM.count("#")


def test_map_files_may_differ_in_size_and_come_from_windows(tmp_path):
    (tmp_path / "a.txt").write_text(ROOM)
    (tmp_path / "b.txt").write_text("###\r\n#.# \r\n", "utf-16", newline="")
    maps = GAME.maps(replace(GAME.default_environment(), maps=[str(tmp_path)]), 0, False)
    sizes, _, tiles = GAME.venue(maps, 4, torch.device("cpu"))
    assert sizes.tolist() == [[200, 140], [60, 40]] and bytes(tiles[1, 1]) == b"#.#       "


@pytest.mark.parametrize(
    "change, words",
    [
        ({"layouts": ("##\n#",)}, r"layouts\[0\]: row 2 has 1 tiles"),
        ({"layouts": ("#é",)}, "beyond ASCII"),
        ({"layouts": ("#" * 257,)}, "1 to 256 rows"),
        ({"layouts": ROOM}, "a tuple of texts"),
        ({"layouts": lambda rng: None}, "what layouts returns must be a text"),
        ({"layouts": ()}, "rays and window need layouts"),
        ({"window": (4, 3)}, "odd"),
        ({"mirrored": ("z",)}, "no field and no head"),
        ({"heads": (kit.Continuous("run_x", 0, 1),)}, "low must be -high"),
        ({"heads": (kit.Continuous("run_x", 1, math.nan),)}, "low below high"),
        ({"player_fields": {"rest": 1}}, "need x and y"),
        ({"match_fields": {"rest": 1}}, "which is a player's"),
        ({"match_fields": {"board": kit.Field(count=0)}}, "the count of board"),
        ({"token_features": ("a",)}, "need a `look`"),
        ({"rivals": {"a": print}}, "rivals.a must be a function that is marked @rule"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(change, words):
    with pytest.raises(SparringError, match=words):
        replace(GAME, **change)
