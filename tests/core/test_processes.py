import os
import subprocess
import sys
import time

import psutil
import pytest

from sparring.core.processes import Child
from sparring.errors import SparringError

MODULE = """
import os, pathlib, signal, sys, time
from sparring.errors import SparringError
from sparring.core.processes import child_messages, reply

for message in child_messages():
    print("noise on stdout", flush=True)
    if message == "refuse":
        raise SparringError("team1=x is unknown")
    if message == "crash":
        raise ValueError("broken")
    if message == "tidy":
        try:
            reply("busy")
            while True:
                time.sleep(0.01)
        finally:
            pathlib.Path(sys.argv[1]).touch()
    if message == "hang":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        reply("busy")
        time.sleep(600)
    reply([message, sys.argv[1:], os.environ["OMP_NUM_THREADS"]])
"""


@pytest.fixture(autouse=True)
def echo_module(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_values_go_both_ways_and_the_child_ends_with_the_block():
    with Child("echo", "a b") as child:
        assert child.receive(0) is None
        child.send({"x": [1, "é\n"]})
        assert child.receive(20) == [{"x": [1, "é\n"]}, ["a b"], "1"]
        if sys.platform != "win32":
            assert os.getpgid(child.pid) != os.getpgid(0)
    assert not psutil.pid_exists(child.pid)


@pytest.mark.parametrize(
    ("message", "line"),
    [("refuse", "^team1=x is unknown$"), ("crash", "^the process echo .*: ValueError: broken$")],
)
def test_an_early_death_is_one_line(message, line):
    with Child("echo") as child:
        child.send(message)
        with pytest.raises(SparringError, match=line):
            child.receive(20)
        with pytest.raises(SparringError, match=line):
            child.send("more")


def test_a_busy_child_may_tidy_up(tmp_path):
    with Child("echo", str(tmp_path / "tidied")) as child:
        child.send("tidy")
        assert child.receive(20) == "busy"
    assert (tmp_path / "tidied").exists()


def test_a_stuck_child_does_not_outlive_a_killed_parent():
    script = (
        "from sparring.core.processes import Child\n"
        "with Child('echo') as child:\n"
        "    child.send('hang'); child.receive(20); print(child.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    def alive():
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.perf_counter() + 10
    while alive() and time.perf_counter() < deadline:
        time.sleep(0.05)
    assert not alive()
