import socket
import subprocess
import sys

import pytest

from sparring.modes.cli import run


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["cluster=slurm"], "cluster=slurm"),
        (["cluster.workers=4"], "need cluster=ray"),
        (["cluster=ray", "cluster.workers=1"], "cluster.workers"),
        (["cluster=ray", "cluster.address=ray://head"], "is not HOST:PORT"),
        (["cluster=ray", "device=cuda:1"], "several ranks need device=cuda"),
        (["cluster=Ray", "mode=evaluate"], "mode=evaluate runs in one process"),
        (["cluster=ray", "cluster.workers=25"], "world_model.lanes is enough for 24 ranks"),
    ],
)
def test_bad_settings_are_refused_in_one_line(tmp_path, capsys, settings, cause):
    assert run([*settings, f"out={tmp_path}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


def test_an_unreachable_cluster_is_refused(tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"cluster.address=127.0.0.1:{closed.getsockname()[1]}"
        assert run(["cluster=ray", address, "device=cpu", f"out={tmp_path}"]) == 1
    assert capsys.readouterr().err.startswith(f"error: {address} cannot be reached")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ("watch.SILENCE_SECONDS = 1", "rank 1 has been silent"),
        ("watch.FAREWELL_SECONDS = 0; store.set('failure', 'a full disk')", "a full disk"),
    ],
)
def test_a_silent_or_failed_rank_ends_a_busy_leader(event, cause):
    script = (
        "import time, torch.distributed as dist; from sparring.cluster import watch; "
        f"store = dist.HashStore(); {event}; watch.Watch(store, 0, 2); time.sleep(60)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.startswith(f"error: {cause}")
