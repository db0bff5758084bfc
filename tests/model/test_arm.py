"""The fused path's tests again, on its machine code for ARM. See fixtures/on_arm.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# The others take minutes of emulation.
TESTS = (
    *("odd_sizes", "bit_for_bit", "a_nan_reaches", "a_draw_is", "no_matches", "optimisers_steps"),
    "((a_rollout or pretrainings_metrics) and towerfall-mlp)",
)


@pytest.mark.emulated
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs QEMU, from qemu-user")
def test_the_fused_path_gives_torchs_results_on_arm(monkeypatch):
    pytest.importorskip("ziglang")
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", str(here.parent / "fixtures"), prepend=os.pathsep)
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "-rs", "-p", "on_arm"]
    command += [here / "test_compiled.py", here.parent / "training/test_compiled_steps.py"]
    command += ["-k", " or ".join(TESTS)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
    ran = done.stdout.partition("ran on ARM:")[2].split()
    assert {"forward", "backward", "_pack", "_raise", "_forward", "_backward", "_choose"} <= {*ran}
    assert {"_decide", "differentiate", "_descend", "_copy"} <= {*ran}
