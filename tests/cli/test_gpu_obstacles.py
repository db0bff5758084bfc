import os
import shutil
import subprocess
import sys
import sysconfig
from unittest import mock

import pytest
import torch

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.config.schema import MODES
from sparring.errors import SparringError
from sparring.pipeline import gpu_obstacles
from sparring.pipeline.context import GPU_MODES, Context
from sparring.pipeline.machine import choose_device

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere no GPU is looked for")


def obstacle():
    """What `auto` says as it takes the CPU. `cuda` must say the same as it stops."""
    device, words = choose_device("auto")
    cause = words.partition(" (")[2].removesuffix(")")
    with pytest.raises(SparringError) as raised:
        choose_device("cuda")
    assert device.type == "cpu" and cause in str(raised.value) and "\n" not in cause
    return cause


@pytest.fixture
def card(monkeypatch):
    """torch finds a card, of the capability that the result holds."""
    capability = mock.Mock(return_value=(8, 0))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(gpu_obstacles.torch, "ones", lambda *_, **__: torch.zeros(1))
    return capability


def test_windows_is_told_of_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL 2" in obstacle()


@on_linux
def test_a_torch_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert obstacle().endswith("built without CUDA: to use an NVIDIA GPU, install its CUDA build")


@pytest.mark.slow
@pytest.mark.skipif(not (torch.version.cuda and shutil.which("gcc")), reason="builds a libcuda")
def test_an_old_driver_is_told_from_a_missing_one(tmp_path):
    source = "int cuDriverGetVersion(int *v) { *v = 12040; return 0; } int cuInit() { return 0; }"
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-o", tmp_path / "libcuda.so.1", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    program = "from sparring.pipeline.machine import choose_device; print(choose_device('auto')[1])"
    variables = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert b"driver is for CUDA 12.4" in done.stdout and b"to 580 or later" in done.stdout
    assert not done.stderr


@on_linux
def test_a_card_that_triton_does_not_support_is_refused(card):
    card.return_value = 7, 5
    assert obstacle() == "Tesla T4 has compute capability 7.5, and Triton needs 8.0 or more"


@on_linux
def test_any_failure_of_the_card_leaves_the_cpu(card):
    card.side_effect = AssertionError("lost\nand more")
    assert obstacle() == "CUDA does not work: lost"


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("lacks", "way_out"),
    [("libcuda", "run ldconfig"), ("headers", "Python's headers"), ("a sound compiler", "set CC")],
)
def test_a_triton_that_cannot_start_leaves_the_cpu(card, monkeypatch, tmp_path, lacks, way_out):
    """Its own start runs, as if the driver had answered."""
    pytest.importorskip("numba_cuda")
    nvidia = pytest.importorskip("triton.backends.nvidia.driver")
    config = sys.modules["triton.runtime.driver"]
    monkeypatch.setattr("triton.runtime.driver", config.DriverConfig())
    monkeypatch.setattr(nvidia.CudaDriver, "is_active", lambda: True)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if lacks == "libcuda":
        monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
        monkeypatch.setattr(nvidia.subprocess, "check_output", lambda _: b"")
    else:
        monkeypatch.setattr(nvidia, "library_dirs", list)
        monkeypatch.setattr("triton.runtime.build._find_compiler", lambda _: "false")
        monkeypatch.setattr(sysconfig, "get_path", lambda _: tmp_path)
        (tmp_path / ("other.h" if lacks == "headers" else "Python.h")).touch()
    cause = obstacle()
    assert cause.startswith("Triton cannot start: ") and way_out in cause


@pytest.mark.parametrize("mode", ["serve", "models", "dashboard", "runs", "export", "play"])
def test_a_mode_that_needs_no_gpu_never_looks_for_one(monkeypatch, tmp_path, mode):
    monkeypatch.setattr("sparring.pipeline.machine.gpu_obstacle", pytest.fail)
    config = load_config("config", [f"mode={mode}", "device=cuda", f"out={tmp_path}"])
    assert Context(config).device.type == "cpu" and set(GPU_MODES) < set(MODES)


def test_an_unknown_device_is_refused_in_such_a_mode_too(capsys):
    assert run(["mode=models", "device=gpu"]) == 1
    assert "device=gpu is unknown" in capsys.readouterr().err
