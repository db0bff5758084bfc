"""Real runs on two ranks: Sparring's own, torchrun's and Ray's."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from sparring.cli.main import run
from sparring.data.reader import DataSet

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")]

MAIN = str(Path(__file__).parents[2] / "main.py")
TINY = [
    *("--config-name", "config_test", "device=cpu", "resume=true", "checkpoints.every_seconds=0"),
    *("environment.match_seconds=2", "environment.generated_maps=2", "world_model.epochs=4"),
    *("world_model.lanes=4", "world_model.segment=2", "train.rl.matches=8", "train.rl.segment=8"),
    *(
        "train.rl.steps=2400",
        "league.generations=2",
        "league.matches=8",
        "world_model.learning_rate=0.001",
    ),
    *("train.validation.every_steps=0", "train.evaluation.matches=8"),
]
# Shards of 300 rows, of which the leader plays none while a file is there.
SMALL_SHARDS = """
import os, time
from sparring.training.distributed import collection
from sparring.cli.main import main

def held(*arguments, play=collection._play):
    while os.path.exists({hold!r}):
        time.sleep(0.02)
    return play(*arguments)

collection.SHARD_ROWS["cpu"], collection._play = 300, held
main()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def started(*arguments, **variables):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | variables, **pipes) as one:
        try:
            yield one
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in psutil.Process(one.pid).children(recursive=True):
                    each.kill()
            one.kill()


def torchrun(*settings):
    where = ("--master-addr=127.0.0.1", f"--master-port={free_port()}")
    return started("-m", "torch.distributed.run", "--nproc-per-node=2", *where, MAIN, *settings)


@contextmanager
def standing_cluster():
    script = (
        "import sys; from sparring.training.distributed.on_ray import embedded\n"
        "with embedded(2) as ray: print(ray.get_runtime_context().gcs_address, flush=True); "
        "sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as head:
        yield head.stdout.readline().strip()


def until(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def follower_of(process, is_it):
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if is_it(child):
                return child
    pytest.fail("there is no follower")


def listening(process):
    """The addresses, of the process and of all that it has started."""
    found, root = set(), psutil.Process(process.pid)
    for member in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            sockets = [each for each in member.net_connections() if each.status == "LISTEN"]
            found |= {each.laddr.ip.removeprefix("::ffff:") for each in sockets}
    return found


def checkpoints_in(stage, out):
    states = [json.loads(path.read_text())["stage"] for path in out.glob("runs/*/run.json")]
    numbers = [int(path.stem) for path in out.glob("runs/*/checkpoints/[0-9]*")]
    return max(numbers, default=0) if states == [stage] else 0


def weights_of(out):
    [folder] = (out / "runs").iterdir()
    files = out.glob("models/*/*/*.safetensors")
    return {str(p.relative_to(out)).replace(folder.name, ""): load_file(p) for p in files}


def test_two_ranks_learn_what_one_does_though_one_is_killed_in_each_stage(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    assert run([*TINY, "mode=collect", "collect.rows=400", f"out={tmp_path}"]) == 0
    data_file = tmp_path / "data/bc_pretraining/latest"
    job = [*TINY, "train.run_collect=false", f"world_model.data={data_file}"]
    assert run([*job, f"out={one}"]) == 0
    for stage in ("pretrain", "ppo"):
        own = MAIN, *job, "cluster.workers=2", f"out={two}"
        with started(*own, GLOO_SOCKET_IFNAME="another") as process:
            until(process, lambda stage=stage: checkpoints_in(stage, two))
            enough = checkpoints_in(stage, two) + 3
            follower = follower_of(
                process, lambda each: "sparring.pipeline.launch" in each.cmdline()
            )
            assert listening(process) == {"127.0.0.1"}
            until(process, lambda stage=stage, enough=enough: checkpoints_in(stage, two) >= enough)
            follower.kill()
            _, errors = process.communicate(timeout=60)
        [line] = errors.splitlines()
        assert process.returncode == 75 and line.startswith("error: a rank died")
        assert not list(two.glob("runs/*/summary.json"))
    with torchrun(*job, f"out={two}") as process:
        _, errors = process.communicate(timeout=600)
    assert process.returncode == 0 and "set cluster.workers=2" in errors, errors
    assert len(weights_of(one)) == 4  # pretrained, two generations, and the run's
    torch.testing.assert_close(weights_of(two), weights_of(one), atol=0, rtol=0)


def test_a_run_on_ranks_of_its_own_ends_quietly_and_leaves_none(tmp_path):
    job = MAIN, *TINY, "mode=collect", "collect.rows=400", "cluster.workers=2", f"out={tmp_path}"
    with started(*job) as process:
        until(process, psutil.Process(process.pid).children)
        followers = psutil.Process(process.pid).children()
        _, errors = process.communicate(timeout=600)
    assert (process.returncode, errors) == (0, "")
    assert not any(each.is_running() for each in followers)


def test_a_killed_ray_worker_loses_no_finished_shard(tmp_path, game, monkeypatch):
    pytest.importorskip("ray")
    (hold := tmp_path / "hold").touch()
    small = SMALL_SHARDS.format(hold=str(hold))
    job = ["-c", small, *TINY, "collect.rows=6000", "cluster=ray", "cluster.workers=2"]
    job += [
        "train.rl.steps=500",
        "world_model.epochs=1",
        "world_model.lanes=32",
        "world_model.segment=32",
        f"out={tmp_path}",
    ]
    with started(*job) as process:
        until(process, lambda: any(tmp_path.glob("data/*/*/.*.ranks/3.lost")))
        worker = follower_of(process, lambda each: "ray::Worker" in " ".join(each.cmdline()))
        assert listening(process) == {"127.0.0.1"}
        worker.kill()
        hold.unlink()
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 75 and errors.splitlines()[-1].startswith("error: a rank died")

    # Were the shard played again, its count of lost projectiles would be written over.
    [shard] = tmp_path.glob("data/*/*/.*.ranks/1.shard")
    shard.with_suffix(".lost").write_text("77")
    os.link(shard, kept := tmp_path / "kept.h5")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "shared-by-the-head-and-the-run")
    with standing_cluster() as address, started(*job, f"cluster.address={address}") as process:
        _, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    assert not list(tmp_path.rglob("*.shard")) and len(weights_of(tmp_path)) == 4
    [metrics] = tmp_path.glob("runs/*/metrics.jsonl")
    assert json.loads(metrics.read_text().splitlines()[0])["lost_projectiles"] == 77

    path = tmp_path / "data/bc_pretraining/latest/aggregated_data.h5"
    with DataSet(path, game) as data, h5py.File(kept) as second:
        data.check(0, data.rows)
        assert data.rows == 6000
        rows = data.read(0, data.rows, ["players", "episode_ids"])
        np.testing.assert_array_equal(rows["players"][300:600], second["players"])
    assert rows["episode_ids"].tolist() == np.arange(240).repeat(25).tolist()
    assert len(np.unique(rows["players"].reshape(240, -1), axis=0)) == 240
