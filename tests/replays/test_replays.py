"""Replays: what they show between moments, and their files."""

import gzip
import json

import numpy as np
import pytest

from sparring.errors import SparringError
from sparring.games.registry import load_game
from sparring.games.towerfall import state as s
from sparring.games.view import Disc, to_json
from sparring.replays import replay as replay_module
from sparring.replays.replay import Replay
from sparring.replays.storage import load_replay, read_header, save_replay


def archer(x, y, vx=0, dead=0):
    return [x, y, vx, 0, dead, 5 * dead, 0, 0, 0, 4]


def two_moments(game, maps, before, after, arrows=None):
    replay = Replay(game, maps.documents()[0], ["Zoë", "<b>"])
    arrows = np.zeros((2, 3, len(s.ARROW_FIELDS))) if arrows is None else arrows
    replay.add(0, [before, archer(400, 300)], arrows[0], [0, 0])
    replay.add(0.08, [after, archer(400, 300)], arrows[1], [0, 1])
    return replay


@pytest.mark.parametrize(
    ("before", "after", "x"),
    [
        (archer(100, 50, 300), archer(124, 50, 300), 118),
        (archer(830, 50, 300), archer(-26, 50, 300), -32),  # the world runs from -40 to 840
        (archer(100, 50, dead=1), archer(700, 50), 100),  # a respawn is no journey
    ],
)
def test_motion_between_moments_minds_wraps_and_respawns(game, maps, before, after, x):
    assert two_moments(game, maps, before, after).at(0.06).players[0, 0] == pytest.approx(x)


def test_an_arrow_that_gives_up_its_slot_flies_on(game, maps):
    arrows = np.array([[[100, 100, 500, 0, 1, 0, 0]], [[600, 400, -500, 0, 1, 1, 0]]])
    now = two_moments(game, maps, archer(9, 9), archer(9, 9), arrows).at(0.04)
    assert now.projectiles[0, :3].tolist() == pytest.approx([120, 100, 500])


def test_what_straddles_the_wrap_shows_on_both_sides(game, maps):
    shapes = two_moments(game, maps, archer(835, 50), archer(835, 50)).draw(0)
    bodies = [shape.x for shape in shapes if isinstance(shape, Disc) and shape.radius == s.RADIUS]
    assert sorted(bodies) == [-45, 400, 835]
    json.dumps(to_json(shapes), allow_nan=False)


def test_past_its_limit_a_replay_keeps_the_newest_moments(game, maps, monkeypatch):
    monkeypatch.setattr(replay_module, "MAX_MOMENTS", 2)
    replay = two_moments(game, maps, archer(1, 1), archer(2, 2))
    replay.add(0.16, *replay.moments[-1][1:])
    assert (replay.start, replay.end) == (0.08, 0.16)


@pytest.fixture
def saved(game, maps, tmp_path):
    replay = two_moments(game, maps, archer(100.125, 50, 300), archer(124, 50, dead=1))
    replay.results = replay.standings()
    save_replay(replay, tmp_path / "match.replay")
    return replay, tmp_path / "match.replay"


def test_a_file_gives_back_the_match(saved):
    replay, path = saved
    loaded = load_replay(path)
    assert (loaded.names, loaded.results) == (["Zoë", "<b>"], [-1, 1])
    assert loaded.backdrop == replay.backdrop and read_header(path)["scores"] == [0, 1]
    for ours, theirs in zip(replay.moments, loaded.moments, strict=True):
        assert all(map(np.array_equal, ours[1:], theirs[1:]))
        assert ours.seconds == pytest.approx(theirs.seconds)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "format version 2"),
        ({"moments": 10**9}, "over the limit"),
        ({"moments": 3}, "its length"),
        ({"names": [1, 2]}, "out of range"),
        ({"results": [1]}, "out of range"),
        ({"slots": "many"}, "lacks a field"),
        ({"game": "chess"}, "game=chess is unknown"),
        ({"player_fields": ["x"]}, "another version"),
        ({"map": "[]"}, "a map is a JSON object"),
    ],
)
def test_a_bad_header_is_refused_by_name(saved, changes, cause):
    path = saved[1]
    header, _, body = gzip.decompress(path.read_bytes()).partition(b"\n")
    path.write_bytes(
        gzip.compress(json.dumps(json.loads(header) | changes).encode() + b"\n" + body)
    )
    with pytest.raises(SparringError, match=f"match.replay.*{cause}"):
        load_replay(path)


def test_a_replay_with_an_empty_team_is_refused(tmp_path):
    game = load_game("dogfight")
    replay, spec = Replay(game, "{}", ["alone"]), game.spec
    replay.add(0, [[0] * len(spec.player_fields)], [[0] * len(spec.projectile_fields)], [0])
    save_replay(replay, tmp_path / "a.replay")
    with pytest.raises(SparringError, match="too few players"):
        load_replay(tmp_path / "a.replay")


def test_a_damaged_file_is_refused(saved):
    replay, path = saved
    whole = path.read_bytes()
    for spoilt in (b"", b"hello", whole[:-20], whole[:-6] + b"\0\0" + whole[-4:]):
        path.write_bytes(spoilt)
        with pytest.raises(SparringError, match="is not a replay"):
            load_replay(path)
    replay.moments[0].players[0, 0] = np.nan
    save_replay(replay, path)
    with pytest.raises(SparringError, match="a number out of range"):
        load_replay(path)
