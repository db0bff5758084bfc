import gzip
import json

import pytest

from sparring.core.devices import CPU
from sparring.errors import SparringError


@pytest.fixture
def match(traces):
    with gzip.open(traces, "rt") as lines:
        match = json.loads(next(lines))
    return match | {"ticks": match["ticks"][:220]}


def replay(game, tmp_path, match):
    (tmp_path / "trace.jsonl").write_text(json.dumps(match))
    return game.replay(tmp_path / "trace.jsonl", CPU)


def test_the_servers_recordings_replay(game, traces):
    result = game.replay(traces, CPU)
    # In the one tick that differs, a player grazes the floor by less than float32 can tell.
    assert (result.ticks, result.ticks_matched) == (4000, 3999)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda tick: tick["players"][1].update(x=tick["players"][1]["x"] + 0.03), "player 1, x"),
        (lambda tick: tick["players"][0].update(jumps=7), "player 0, jumps"),
        (lambda tick: tick["arrows"].pop(), "arrow"),
        (lambda tick: tick["kills"].append([0, 1]), "kills of player 0"),
    ],
)
def test_any_difference_is_found_and_named(game, tmp_path, match, change, named):
    change(match["ticks"][-1])
    result = replay(game, tmp_path, match)
    assert result.ticks_matched == 219
    assert result.differences[0].startswith(f"line 1, tick 219: {named}")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.pop("start"), "no field 'start'"),
        (lambda m: m["ticks"][3].update(dt="fast"), "dt is 'fast', not a number"),
        (lambda m: m["ticks"][3].update(dt=float("nan")), "dt is nan"),
        (lambda m: m["ticks"][3].update(spawn=[99, 0]), "a spawn is not one of the map's"),
        (lambda m: m["ticks"][200]["arrows"][0].update(owner=-1), "owner is not a player"),
        (lambda m: m["ticks"][3]["players"].pop(), "number of players changes"),
        (lambda m: m["ticks"][3].update(kills=[[0, -1]]), "kill names no player"),
        (lambda m: m.update(ticks=None), "not a recorded match"),
    ],
)
def test_a_broken_recording_is_refused(game, tmp_path, match, damage, cause):
    damage(match)
    with pytest.raises(SparringError, match=rf"trace\.jsonl, line 1: .*{cause}"):
        replay(game, tmp_path, match)
