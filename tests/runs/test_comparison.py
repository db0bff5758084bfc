import copy
import functools
import json
import random
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from sparring.config.compose import load_config
from sparring.runs.comparison import Comparison, SavedRun, headline

RELEASED = Path(__file__).parents[1] / "fixtures/released-0.1.0"


@functools.cache
def composed(*overrides):
    return asdict(load_config("config", overrides))


def run(seed=0, *overrides, result=None, **changes):
    config = copy.deepcopy(composed(*overrides)) | {"seed": seed}
    for key, value in changes.items():
        *path, last = key.split("__")
        functools.reduce(dict.__getitem__, path, config)[last] = value
    return SavedRun(f"run-{seed}", config, {} if result is None else {"mean_return": result})


def keys(*runs):
    return Comparison(runs).keys


def test_seeds_are_gathered_and_get_a_mean_and_an_interval():
    runs = [run(seed, result=result, group="g") for seed, result in enumerate((1, 2, 6))]
    runs += [
        run(0, result=10, train__rl__clip=0.3, group="g"),
        run(1, train__rl__clip=0.3, group="g"),
    ]
    comparison = Comparison(runs)
    first, second = json.loads(json.dumps(comparison.report()))["over_seeds"]
    assert (first["settings"], first["seeds"]) == ({"train.rl.clip": 0.2}, [0, 1, 2])
    assert first["results"]["mean_return"] == {
        "mean": 3,
        "interval": pytest.approx([-3.573, 9.573], abs=1e-3),  # 3 +- 4.303 * sqrt(7 / 3)
        "seeds": 3,
    }
    assert second["results"]["mean_return"] == {"mean": 10, "interval": None, "seeds": 1}
    assert comparison.rows() == [
        ["group", "train.rl.clip", "seeds", "mean return"],
        ["g", "0.2", "0,1,2", "3 (-3.573 to 9.573)"],
        ["g", "0.3", "0,1", "10, 1 of 2 seeds"],
    ]


def test_a_repeated_seed_counts_once_and_other_names_or_groups_stand_apart():
    [again] = Comparison([run(0, result=1), run(0, result=2), run(0), run(1, result=4)]).sets
    assert (again.results["mean_return"].mean, again.results["mean_return"].seeds) == (3, 2)
    assert len(Comparison([run(0, name="a"), run(1, name="b")]).sets) == 1
    named = Comparison(run(seed, name=name) for name in ("relu", "gelu") for seed in (0, 1))
    assert [(each.name, len(each.runs)) for each in named.sets] == [("relu", 2), ("gelu", 2)]
    assert len(Comparison([run(0, group="before"), run(1, group="after")]).sets) == 2


def test_what_cannot_change_a_result_is_no_difference():
    idle = {"out": "x", "name": "n", "checkpoints__keep": 9, "league__pool_size": 2}
    assert keys(run(), run(1, **idle, device="cpu", collect__small__rows=5)) == []
    assert keys(run(train__run_rl=True), run(train__run_rl=True, world_model__epochs=9)) == []
    assert (
        keys(run(), run(**{f"train__run_{s}": True for s in ("rl", "collect", "world_model")}))
        == []
    )
    assert keys(run(device="cpu"), run(device="cuda")) == ["device"]
    assert keys(run(mode="evaluate"), run(mode="evaluate", team2="random")) == ["team2"]


def test_values_that_follow_from_another_are_left_out():
    mlp = "train.rl.policy_type=mlp"
    assert keys(run(), run(0, mlp)) == ["train.rl.policy_type"]
    own = run(0, mlp, "train.rl.learning_rate=0.01")
    assert set(keys(run(), own)) == {"train.rl.policy_type", "train.rl.learning_rate"}
    assert keys(run(), run(0, "game=dogfight")) == ["game"]


def test_a_key_that_an_older_run_lacks_is_no_difference_but_a_missing_opponent_is():
    old = run(1)
    del old.config["train"]["rl"]["clip"]
    assert keys(old, run()) == [] and len(Comparison([old, run()]).sets) == 1
    assert keys(run(), run(train__rl__rewards__weights={"kill": 1})) == ["train.rl.rewards.weights"]


def test_released_runs_compare():
    folders = [next(RELEASED.glob(f"{name}/runs/*")) for name in ("towerfall", "league")]
    comparison = Comparison(
        SavedRun(
            each.name,
            yaml.safe_load((each / "config.yaml").read_bytes()),
            json.loads((each / "summary.json").read_bytes()),
        )
        for each in folders
    )
    assert set(comparison.keys) == {
        *("train.run_collect", "train.run_world_model"),
        *("train.rl.policy_type", "league.generations"),
    }
    assert comparison.runs[0].results == {"win_rate_vs_chaser": 0.75, "win_rate_vs_expert": 0}


def test_the_sets_are_the_same_in_any_order():
    rng = random.Random(0)
    grid = [(s, c, g) for s in range(3) for c in (0.1, 0.2) for g in (0.9, 0.99)]
    for _ in range(10):
        chosen = rng.sample(grid, 7)
        found = Comparison(run(s, train__rl__clip=c, train__rl__gamma=g) for s, c, g in chosen)
        expected = {
            each[1:]: sorted(s for s, *rest in chosen if tuple(rest) == each[1:]) for each in chosen
        }
        assert {
            tuple(each.runs[0].settings[f"train.rl.{k}"] for k in ("clip", "gamma")): [
                one.seed for one in each.counted
            ]
            for each in found.sets
        } == expected


def test_a_win_rates_interval_stays_a_share_and_names_stay_text():
    config = {"name": "a\x1b[2J\nb"}
    comparison = Comparison(SavedRun("", config | {"seed": n}, {"win_rate": n}) for n in (0, 1))
    assert comparison.table().splitlines()[1].split("  ")[0] == r"a\x1b[2J\nb"
    assert comparison.rows()[1][-1] == "50.0% (0.0% to 100.0%)"
    assert headline({"val_loss": 2, "win_rate": "high"}) == {"val_loss": 2}


def test_it_needs_neither_torch_nor_hydra():
    program = (
        "import sys, sparring.runs.comparison; sys.exit(bool({'torch', 'hydra'} & {*sys.modules}))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_whole_number_is_one_value_with_or_without_its_point():
    runs = [
        SavedRun(str(seed), {"seed": seed, "environment": {"match_seconds": seconds}}, {})
        for seed, seconds in enumerate((60, 60.0, 20.5))
    ]
    assert [len(each.runs) for each in Comparison(runs).sets] == [2, 1]
