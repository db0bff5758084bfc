"""Users' networks and users' games, from the command line to an export that plays."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

import sparring
from sparring.cli.main import run

ROOT = Path(__file__).parents[2]
TINY = ("--config-name", "config_test", "device=cpu", "report=report.json")


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        assert run([*TINY, *arguments]) == 0
        return json.loads(Path("report.json").read_text())

    return command


def test_the_gru_is_short_and_imports_only_what_is_public():
    source = (ROOT / "examples/networks/src/gru_network/__init__.py").read_text()
    assert len(source.splitlines()) < 60
    assert re.findall(r"from (sparring\S*)", source) == ["sparring.networks"]


def test_the_manuals_network_is_fused(game, monkeypatch, caplog):
    from sparring.model.networks import registry

    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/networks.md").read_text(), re.S)[1]
    exec(code, names := {})
    monkeypatch.setattr(registry, "find_network", lambda _: names["Mine"])
    registry.new_policy("mine", game.spec, registry.ModelConfig(32, 1)).warm_up()
    assert caplog.messages == []


@pytest.mark.slow
def test_the_gru_trains_resumes_plays_and_exports(gru, command):
    job = {"train.rl.policy_type": "gru", "train.validation.every_steps": 0}
    given = [f"{key}={value}" for key, value in job.items()]
    whole = command(*given, "out=whole")

    def stop_in_ppo(update):
        if "policy_loss" in update.metrics:
            update.stop()

    settings = job | {"device": "cpu"}
    assert sparring.train("towerfall", settings, config="config_test", callback=stop_in_ppo).stopped
    resumed = command(*given, "resume=true")
    ours, theirs = (load_file(each["weights"]) for each in (resumed, whole))
    assert "cell.weight_hh" in ours
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)

    played = command("mode=evaluate", "team1=most_recent_rl", "team2=random", "matches=4")
    exported = command("mode=export", "team1=most_recent_rl", "team2=random", "matches=4")
    assert exported["max_difference"] < 1e-4
    assert (exported["wins"], exported["kills"]) == (played["wins"], played["kills"])
    assert "It is the network `gru`." in Path(exported["path"], "README.md").read_text()


@pytest.mark.slow
def test_an_outside_game_with_every_kind_of_part_is_exported(toy_envs, command):
    import gymnasium

    gymnasium.register("Quiz-v0", toy_envs.Quiz)
    command("game=gym:Quiz-v0", "train.rl.steps=500")
    report = command("game=gym:Quiz-v0", "mode=export", "matches=8")
    folder = Path(report["path"])
    assert report["max_difference"] < 1e-4 and report["episodes"] == 8 and "team2" not in report
    again = command("game=gym:Quiz-v0", "mode=evaluate", f"team1={folder}", "matches=8")
    assert again["mean_return"] == report["mean_return"]

    _, front, card = (folder / "README.md").read_text().split("---\n", 2)
    [result] = yaml.safe_load(front)["model-index"][0]["results"]
    assert result["metrics"] == [{"type": "mean_return", "value": round(report["mean_return"], 4)}]
    for row in ("`picture` | `uint8[batch, seats, 8, 8, 3]`", "`legal` | `bool[batch, seats, 15]`"):
        assert f"| {row} |" in card
    assert "| from 0 to 4 | 13 to 14 |" in card

    bot = [sys.executable, ROOT / "examples/onnx_bot/bot.py", folder]
    *lines, last = subprocess.check_output(bot, text=True).splitlines()
    assert float(last.removeprefix("largest difference from torch: ")) < 1e-4
    actions = np.array([re.findall(r": ([\d.e-]+)", line) for line in lines], float)
    legal = np.load(folder / "sample.npz")["legal"][:, 0, 0, 9:13]
    assert legal[np.arange(len(lines)), actions[:, 4].astype(int)].all()
    assert 0 <= actions[:, 5].min() < actions[:, 5].max() <= 4
