"""Real runs under SIGKILL. SPARRING_KILLS=20 asks for more kills than the default."""

import csv
import json
import math
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from sparring.cli.main import run
from sparring.runs.run_state import read_status

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")]

KILLS = int(os.environ.get("SPARRING_KILLS", "4"))
MAIN = [sys.executable, str(Path(__file__).parents[2] / "main.py")]
TINY = ["--config-name", "config_test", "device=cpu", "resume=true"]
TRAIN = [
    *TINY,
    *("environment.match_seconds=2", "environment.generated_maps=2", "checkpoints.every_seconds=0"),
    *("collect.rows=1800", "collect.massive.matches=1", "world_model.epochs=2"),
    *("world_model.lanes=2", "world_model.segment=6", "train.rl.matches=8", "train.rl.segment=8"),
    *("train.rl.steps=1800", "league.generations=3", "league.matches=8"),
    "league.exploiters.step_share=0.3",
    *("train.validation.every_steps=0", "train.evaluation.matches=1000"),
]
STAGES = ("collect", "pretrain", "ppo", "evaluate")
TIMED = ("seconds", "data_wait_share")


def position(out):
    """The stage, and the number of the newest checkpoint."""
    numbers = [int(path.stem) for path in out.glob("runs/*/checkpoints/[0-9]*")]
    stages = [json.loads(path.read_text())["stage"] for path in out.glob("runs/*/run.json")]
    return stages[0] if stages else None, max(numbers, default=0)


def positions(out, is_running):
    while is_running():
        yield position(out)
        time.sleep(0.02)


def start(out):
    """The command line, in a process forked from one that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    slow = ["torch._dynamo", "sparring.cli.modes.train", "sparring.runs.heat_map"]
    context.set_forkserver_preload(slow)
    process = context.Process(target=run, args=([*TRAIN, f"out={out}"],), daemon=True)
    process.start()
    return process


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
    with subprocess.Popen([*MAIN, *TRAIN, f"out={unbroken}"]) as whole:
        for stage, number in positions(unbroken, lambda: whole.poll() is None):
            numbers[stage].add(number)
    assert whole.returncode == 0

    # Each kill follows a new checkpoint by a random time. The last is in the closing evaluation.
    rng, moments, landed = random.Random(0), [], [(None, 0)]
    for at, stage in enumerate(STAGES[:3]):
        inside = range(min(numbers[stage]) + 1, max(numbers[stage]) - 1)
        moments += sorted(rng.sample(inside, len(range(at, KILLS - 1, 3))))
    for moment in [*moments, math.inf]:
        process, due = start(killed), max(moment, landed[-1][1] + 1)
        try:
            watched = positions(killed, process.is_alive)
            next(number for stage, number in watched if number >= due or stage == "evaluate")
            time.sleep(rng.uniform(0, 0.05))
        finally:
            process.kill()
            process.join()
        [folder] = (killed / "runs").iterdir()
        assert (process.exitcode, read_status(folder).state) == (-signal.SIGKILL, "interrupted")
        landed.append(position(killed))
    print(f"killed at (stage, checkpoint): {landed[1:]}")
    assert {stage for stage, _ in landed[1:]} == set(STAGES)

    start(killed).join()
    assert read_status(folder).state == "finished"
    found, expected = outcome(killed), outcome(unbroken)
    torch.testing.assert_close(found[0], expected[0], atol=0, rtol=0)
    assert found[1:] == expected[1:]
    assert not list(killed.rglob(".*.tmp"))
    assert not list(killed.rglob("*.shard"))


def test_a_kill_leaves_no_live_server_and_no_validator(tmp_path):
    settings = ("run_rl=true", "rl.start=scratch", "rl.steps=100000000")
    command = [*MAIN, *TINY, f"out={tmp_path}", *(f"train.{setting}" for setting in settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("ppo: starting"))
            parent = psutil.Process(process.pid)
            while len(children := parent.children(recursive=True)) < 2 and process.poll() is None:
                time.sleep(0.1)  # they start with the first round
        finally:
            process.kill()
    _, alive = psutil.wait_procs(children, timeout=15)
    assert len(children) == 2 and all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
