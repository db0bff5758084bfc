"""Real runs under SIGKILL. SPARRING_KILLS=20 asks for more kills than the default."""

import csv
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from sparring.training.run_state import read_status

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("SPARRING_KILLS", "4"))
MAIN = [sys.executable, str(Path(__file__).parents[2] / "main.py")]
TINY = [*MAIN, "--config-name", "config_test", "device=cpu", "resume=true"]
TRAIN = [
    *TINY,
    *("environment.match_seconds=2", "environment.generated_maps=2", "checkpoints.every_seconds=0"),
    *("collect.rows=4000", "collect.massive.matches=3", "world_model.epochs=3"),
    *("world_model.lanes=4", "world_model.segment=16", "train.rl.matches=16"),
    *("train.rl.steps=9000", "train.validation.every_steps=0", "train.evaluation.matches=256"),
]
STAGES = ("collect", "pretrain", "ppo", "evaluate")
TIMED = ("seconds", "data_wait_share")


def position(out):
    """The stage, and the number of the newest checkpoint."""
    numbers = [int(path.stem) for path in out.glob("runs/*/checkpoints/[0-9]*")]
    stages = [json.loads(path.read_text())["stage"] for path in out.glob("runs/*/run.json")]
    return stages[0] if stages else None, max(numbers, default=0)


def positions(out):
    """Starts or resumes the run, and follows it to its end. Closing this kills it."""
    with subprocess.Popen([*TRAIN, f"out={out}"], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()  # by now it has taken the run over
            while process.poll() is None:
                yield position(out)
                time.sleep(0.005)
            assert process.returncode == 0
        finally:
            process.kill()


def outcome(out):
    [folder] = (out / "runs").iterdir()
    files = (path for path in out.glob("models/**/*.safetensors"))
    weights = {str(p.relative_to(out)).replace(folder.name, ""): load_file(p) for p in files}
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] not in TIMED]
    metrics = [{k: v for k, v in each.items() if k not in TIMED} for each in (*records, *rows)]
    return weights, metrics, json.loads((folder / "summary.json").read_text())["simulated"]


def test_a_run_killed_at_random_moments_ends_as_the_unbroken_one(tmp_path):
    unbroken, killed, numbers = tmp_path / "unbroken", tmp_path / "killed", defaultdict(set)
    for stage, number in positions(unbroken):
        numbers[stage].add(number)
    rng, landed = random.Random(0), []
    # Each kill follows a checkpoint by a random time. The closing evaluation gets one.
    stages = [*(STAGES[kill % 3] for kill in range(KILLS - 1)), "evaluate"]
    for stage in STAGES:
        inside = sorted(numbers[stage])[:-2] or [min(numbers[stage])]
        for number in sorted(rng.sample(inside, stages.count(stage))):
            running = positions(killed)
            next(
                at
                for at in running
                if at[0] and (STAGES.index(at[0]), at[1]) >= (STAGES.index(stage), number)
            )
            time.sleep(rng.uniform(0, 0.03))
            running.close()
            [folder] = (killed / "runs").iterdir()
            assert read_status(folder).state == "interrupted"
            landed.append(position(killed))
    print(f"killed at (stage, checkpoint): {landed}")
    assert {stage for stage, _ in landed} == set(STAGES)
    list(positions(killed))
    found, expected = outcome(killed), outcome(unbroken)
    torch.testing.assert_close(found[0], expected[0], atol=0, rtol=0)
    assert found[1:] == expected[1:]
    assert not list(killed.rglob(".*"))


def test_a_kill_leaves_no_live_server_and_no_validator(tmp_path):
    settings = ("run_rl=true", "rl.start=scratch", "rl.steps=100000000")
    command = [*TINY, f"out={tmp_path}", *(f"train.{setting}" for setting in settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("ppo: starting"))
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    _, alive = psutil.wait_procs(children, timeout=15)
    assert len(children) == 2 and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
