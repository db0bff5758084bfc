import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.bench.strength import crossing, strength_lines, summed_up
from sparring.cli.main import run


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(0, 1))
def test_a_crossing_has_the_mark_and_the_weights_before_it_do_not(rates, mark):
    at = crossing(rates.__getitem__, len(rates), mark)
    if rates[-1] < mark:
        assert at is None
    else:
        assert rates[at] >= mark and (at == 0 or rates[at - 1] < mark)


def test_a_seed_that_misses_a_mark_counts_as_the_slowest():
    race = SimpleNamespace(game="g", opponent=SimpleNamespace(name="expert"))
    race.batch, marks = SimpleNamespace(matches=400), SimpleNamespace(marks=[0.5, 0.75, 0.9])
    times = [[1, None, None], [3, 4, None], [2, 6, 9]]
    runs = [
        {"seed": seed, "compiled": False, "seconds_to": each, "seconds": 9, "win_rate": 0.8}
        for seed, each in enumerate(times)
    ]
    record = summed_up(race, "mlp", marks, runs)
    assert record["seconds_to"] == [2, 6, None]
    last = list(strength_lines([record]))[-1].splitlines()[-1]
    assert last.split() == ["g", "mlp", "expert", "median", "2.0", "6.0", "not", "reached"]


@pytest.mark.slow
def test_the_real_command_is_timed_and_its_weights_are_judged(tmp_path, capsys):
    path = tmp_path / "r.json"
    command = ["--config-name", "config_test", "mode=bench", f"out={tmp_path}", f"report={path}"]
    command += ["device=cpu", "bench.parts=strength", "bench.strength.networks=world_model"]
    assert run([*command, "collect.rows=2000", "bench.strength.marks=[0,1]"]) == 0
    [record] = json.loads(path.read_text())["strength"]
    [timed] = record["runs"]
    first, *_, last = timed["points"]
    assert record["seconds_to"] == [first["seconds"], None] and list(tmp_path.iterdir()) == [path]
    assert (first["stage"], last["stage"]) == ("world_model", "rl") and last["steps"] >= 24_000
    assert 0 < first["seconds"] < last["seconds"] == timed["seconds"]
    assert run([*command, "train.rl.start=absent"]) == 1
    assert "failed: train.rl.start=absent is no agent" in capsys.readouterr().err
