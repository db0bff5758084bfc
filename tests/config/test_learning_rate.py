"""PPO's learning rate, for each size of model."""

import json
from dataclasses import asdict

import pytest

from sparring.cli.main import run
from sparring.config.compose import load_config, to_yaml
from sparring.runs.comparison import Comparison, SavedRun
from sparring.runs.settings import RATE

LARGE, SCALED = "world_model.size=large", 0.000433  # 0.003, over 4 and the root of 3


def rate(*overrides, name="config"):
    config = load_config(str(name), overrides)
    return config.train.rl.for_size(config.policy_size(on_gpu=False)).learning_rate


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ((), 0.003),
        (("world_model.size=tiny",), 0.003),
        (("world_model.width=128",), 0.0015),
        ((LARGE,), SCALED),
        ((LARGE, "train.rl.scale_rate=false"), 0.003),
        ((LARGE, f"{RATE}=0.002"), 0.002),
        ((LARGE, "train.rl.tuned.world_model.learning_rate=0.002"), 0.002),
        ((LARGE, f"{RATE}=0.003", "train.rl.scale_rate=true"), SCALED),
        (("train.rl.policy_type=mlp", "train.rl.mlp_width=512"), 0.004),
    ],
)
def test_only_a_default_rate_falls_and_only_for_a_larger_world_model(overrides, expected):
    assert rate(*overrides) == expected


def test_a_runs_own_file_gives_its_rate_again_and_a_users_file_keeps_its_own(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(to_yaml(load_config("config", [LARGE])))
    assert rate(name=path) == SCALED
    assert rate(f"{RATE}=0.002", name=path) == 0.002
    path.write_text(f"{RATE}: 0.002")
    assert rate(LARGE, name=path) == 0.002


def test_a_given_rate_is_one_difference_between_runs():
    configs = load_config("config", []), load_config("config", [f"{RATE}=0.002"])
    assert Comparison(SavedRun("", asdict(each), {}) for each in configs).keys == [RATE]


def test_ppo_learns_at_the_lowered_rate_and_says_so(tmp_path, capsys):
    tiny = "game=gym:CartPole-v1", "environment.workers=0", "train.evaluation.matches=40"
    brief = "train.rl={steps:32,matches:4,segment:8,source:real}"
    given = f"{RATE}=0.004", "train.rl.scale_rate=true", "world_model.width=128"
    assert run([*tiny, brief, *given, "device=cpu", f"out={tmp_path}"]) == 0
    assert "PPO's learning rate is 0.002," in capsys.readouterr().out
    [metrics] = tmp_path.glob("runs/*/metrics.jsonl")
    assert json.loads(metrics.read_text().splitlines()[0])["learning_rate"] == 0.002
