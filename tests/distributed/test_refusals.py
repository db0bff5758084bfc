import socket
import subprocess
import sys

import psutil
import pytest

from sparring.cli.main import run
from sparring.training.distributed.group import host_store, join_store

FAILS = "watch.FAREWELL_SECONDS = 0; watch.leave_word(store, 1, watch.{})"


def test_a_store_listens_on_its_address_alone_and_needs_no_libuv():
    store = host_store("127.0.0.1")
    follower = join_store("127.0.0.1", store.port)
    follower.set("key", "value")
    assert store.get("key") == b"value"
    assert not store.libuvBackend and not follower.libuvBackend
    listening = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening if each.laddr.port == store.port] == ["127.0.0.1"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["cluster=slurm"], "cluster=slurm"),
        (["cluster.address=head:6379"], "needs cluster=ray"),
        (["cluster.workers=25"], "world_model.lanes is enough for 24 ranks"),
        (["cluster=ray", "cluster.workers=1"], "cluster.workers"),
        (["cluster=ray", "cluster.address=ray://head"], "is not HOST:PORT"),
        (["cluster=ray", "device=cuda:1"], "several ranks need device=cuda"),
        (["cluster=Ray", "mode=evaluate"], "mode=evaluate runs in one process"),
        (["cluster=ray", "cluster.workers=25"], "world_model.lanes is enough for 24 ranks"),
    ],
)
def test_bad_settings_are_refused_in_one_line(tmp_path, capsys, settings, cause):
    if "cluster.workers=25" in settings:
        pytest.importorskip("ray")
    assert run([*settings, f"out={tmp_path}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


def test_an_unreachable_cluster_is_refused(tmp_path, capsys):
    pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"cluster.address=127.0.0.1:{closed.getsockname()[1]}"
        assert run(["cluster=ray", address, "device=cpu", f"out={tmp_path}"]) == 75
    assert capsys.readouterr().err.startswith(f"error: {address} cannot be reached")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "cause", "status"),
    [
        ("watch.SILENCE_SECONDS = 1", "rank 1 has been silent", 75),
        (FAILS.format("SparringError('a full disk')"), "rank 1 failed: a full disk", 1),
        (FAILS.format("TemporaryError('a lost disk')"), "rank 1 failed: a lost disk", 75),
    ],
)
def test_a_silent_or_failed_rank_ends_a_busy_leader(event, cause, status):
    script = (
        "import time, torch.distributed as dist; from sparring.training.distributed import watch; "
        f"store = dist.HashStore(); {event}; watch.Watch(store, 0, 2); time.sleep(60)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == status and ended.stderr.startswith(f"error: {cause}")
