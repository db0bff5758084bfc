"""The example and its guide, as a game's author meets them."""

import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from sparring import plugin
from sparring.cli.main import run

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "examples/sumo/src").rglob("*.py"))


def test_the_example_is_under_200_lines_and_imports_only_the_public_module():
    text = "".join(path.read_text() for path in SOURCES)
    assert 100 < len(text.splitlines()) < 200
    assert set(re.findall(r"(?:from|import) (sparring\S*)", text)) == {"sparring.plugin"}


def test_the_guide_documents_all_that_is_public():
    guide = (ROOT / "docs/add_your_game.md").read_text()
    names = [*plugin.__all__, *(field.name for field in fields(plugin.KitGame))]
    names += [*plugin.Match._fields, *plugin.Score._fields, *plugin.View._fields]
    assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", guide)] == []


def report_of(folder, game, *arguments):
    places = f"out={folder}", f"report={folder / 'r.json'}"
    assert run(["--config-name", "config_test", f"game={game}", *places, *arguments]) == 0
    return json.loads((folder / "r.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("game", ["sumo", "dodgeball"])
def test_an_installed_game_gets_every_stage(plugins, tmp_path, capsys, game):
    command = [sys.executable, ROOT / "main.py", "--config-name", "config_test", f"game={game}"]
    command += ["device=cpu", "world_model.epochs=1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    [metrics] = tmp_path.glob("runs/*/metrics.jsonl")
    records = [json.loads(line) for line in metrics.read_text().splitlines()]
    for stage in ("pretrain", "ppo"):
        losses = [r["state_loss"] for r in records if r["stage"] == stage and "state_loss" in r]
        assert losses and all(0 < loss < 10 for loss in losses)

    rollouts = report_of(tmp_path, game, "mode=eval_wm")
    assert 0 < rollouts["rollout_error_px"] < 400 and game in Path(rollouts["page"]).read_text()
    mlp = report_of(tmp_path, game, "train.run_rl=true", "train.rl.policy_type=mlp")["weights"]
    teams = f"team1={mlp}", "team2=most_recent_bc"
    report = report_of(tmp_path, game.upper(), "mode=evaluate", "matches=50", *teams)
    assert report["wins"] + report["draws"] + report["losses"] == 50

    assert run(["mode=verify", f"game={game}", "traces=none.jsonl"]) == 1
    assert f"game={game} has no recordings" in capsys.readouterr().err


@pytest.mark.slow
def test_the_examples_defaults_are_installed_with_it(plugins, capsys):
    assert run(["game=sumo", "--cfg", "job"]) == 0
    assert "size: tiny" in capsys.readouterr().out


@pytest.mark.emulated
def test_one_command_checks_the_contract(plugins, tmp_path):
    pytest.importorskip("numba_cuda")
    report = report_of(tmp_path, "sumo", "mode=contract", "device=cpu")
    assert (len(report["passed"]), report["failed"], list(report["skipped"])) == (12, {}, ["gpu"])


@pytest.mark.emulated
def test_the_contract_lists_what_a_game_lacks_as_skipped(plugins, tmp_path):
    pytest.importorskip("numba_cuda")
    report = report_of(tmp_path, "recall", "mode=contract", "device=cpu")
    assert (len(report["passed"]), list(report["skipped"])) == (11, ["transitions", "gpu"])
