"""The whole chain, through main.py, as a new user runs it."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sparring.cli.main import run
from sparring.model.weights import load_policy

MAIN = [sys.executable, str(Path(__file__).parents[2] / "main.py")]
TINY = ["--config-name", "config_test", "environment.match_seconds=2"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    command = [*MAIN, *TINY, "device=cpu", "report=report.json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder, done.stdout


def report_of(folder, *arguments):
    assert run([*TINY, f"out={folder}", f"report={folder / 'r.json'}", *arguments]) == 0
    return json.loads((folder / "r.json").read_text())


def test_one_command_collects_trains_plays_live_and_sums_up(game, trained):
    folder, output = trained
    assert sorted(path.name for path in folder.iterdir()) == [
        "data",
        "models",
        "report.json",
        "runs",
    ]
    latest = folder / "data/bc_pretraining/latest/aggregated_data.h5"
    assert latest.is_file() and latest.resolve() == latest
    report = json.loads((folder / "report.json").read_text())
    assert load_policy(Path(report["weights"]), game.spec).kind == "world_model"
    assert report["simulated"]["expert"]["matches"] == 32
    assert report["live"]["matches"] == 3 and "embedded" in report["live"]["server"]
    assert "\x1b" not in output and "\r" not in output
    assert Path(report["weights"]).name in output
    assert output.splitlines()[-1].startswith("next: uv run main.py mode=evaluate")


def test_both_metric_files_hold_every_stage(trained):
    [folder] = (trained[0] / "runs").iterdir()
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert {record["stage"] for record in records} == {"collect", "pretrain", "ppo", "live"}
    with (folder / "metrics.csv").open() as file:
        losses = [float(row["value"]) for row in csv.DictReader(file) if row["metric"] == "loss"]
    assert losses == pytest.approx([record["loss"] for record in records if "loss" in record])


@pytest.mark.slow
def test_the_models_can_be_evaluated_and_validated_by_name(trained):
    teams = ("team1=most_recent_rl", "team2=most_recent_bc")
    for mode, matches in (("evaluate", 20), ("validate", 2)):
        report = report_of(trained[0], f"mode={mode}", f"matches={matches}", *teams)
        assert report["wins"] + report["draws"] + report["losses"] == report["matches"] == matches
        assert report["team1"].endswith("ppo_gen_000.safetensors")
        assert Path(report["team2"]).parent.name == "world_model"


def test_the_run_is_registered_and_has_a_dashboard(trained):
    folder, output = trained
    report = json.loads((folder / "report.json").read_text())
    [generation] = report_of(folder, "mode=models")["generations"]
    assert generation["id"] == report["generation"] and generation["best"]
    assert 24_000 <= generation["steps"] < 30_000 and "world_model" in generation["parent"]
    wins = {each["second"]: each["wins"] for each in generation["results"]}
    assert wins == {name: each["wins"] for name, each in report["simulated"].items()}
    assert f"mode=dashboard dashboard.runs={generation['run']}" in output
    page = Path(report_of(folder, "mode=dashboard")["page"]).read_text(encoding="utf-8")
    for figure in ("learning", "pretraining", "ratings-0", "matrix-0", "live", "behaviour"):
        assert f'<div id="{figure}"' in page


@pytest.mark.slow
def test_the_mlp_trains_through_the_same_command(game, tmp_path):
    settings = ("run_rl=true", "rl.policy_type=mlp", "validation.every_steps=0")
    report = report_of(tmp_path, *(f"train.{setting}" for setting in settings))
    assert load_policy(Path(report["weights"]), game.spec).kind == "mlp"


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
@pytest.mark.slow
def test_training_plays_live_as_it_learns_and_ctrl_c_leaves_no_process(game, trained, tmp_path):
    settings = ("run_rl=true", "rl.start=scratch", "rl.steps=100000000")
    command = [*MAIN, *TINY, "device=cpu", *(f"train.{setting}" for setting in settings)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        try:
            deadline = time.perf_counter() + 120
            for line in process.stdout:
                if line.startswith("live at step") or time.perf_counter() > deadline:
                    break
            children = psutil.Process(process.pid).children(recursive=True)
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert line.startswith("live at step") and len(children) == 2
    assert (process.returncode, errors) == (130, "interrupted\n")
    assert not any(child.is_running() for child in children)
    [weights] = (tmp_path / "models/towerfall/rl").iterdir()
    assert load_policy(weights, game.spec).kind == "world_model"


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_rate_and_time_left(trained, tmp_path):
    import pty

    ours, theirs = pty.openpty()
    command = [*MAIN, *TINY, "mode=collect_massive", "collect.rows=100000"]
    variables = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, env=variables):
        os.close(theirs)
        shown = ""
        while "next:" not in shown:
            shown += os.read(ours, 65536).decode(errors="ignore")
    os.close(ours)
    assert "━━━" in shown and "/s, 0:0" in shown and " left" in shown


@pytest.mark.gpu
def test_the_chain_runs_on_a_gpu(game, tmp_path):
    report = report_of(tmp_path, "device=cuda")
    assert load_policy(Path(report["weights"]), game.spec).kind == "world_model"
