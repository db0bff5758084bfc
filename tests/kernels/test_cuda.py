import importlib.util
import re
import runpy
from pathlib import Path

import pytest
import torch

from sparring.kernels.launch import CPU, Backend

SCRIPT = Path(__file__).with_name("cuda_checks.py")
play = runpy.run_path(str(SCRIPT))["play"]

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="needs the gpu extra"
)


def test_the_cuda_simulator_stays_in_bounds_and_equals_the_cpu(cuda_results):
    simulated, expected = torch.load(cuda_results / "simulated.pt"), play(CPU)
    assert len(simulated) == len(expected) > 20
    for ours, theirs in zip(simulated, expected, strict=True):
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize("kernel", ["step", "observe", "tick", "players", "shots"])
def test_kernels_compile_for_sm_90_without_64_bit_floats_or_allocation(cuda_results, kernel):
    ptx = (cuda_results / f"{kernel}.ptx").read_text()
    assert ".target sm_90" in ptx and ".entry" in ptx and "sqrt.rn.f32" in ptx
    assert set(re.findall(r"\S*\.f64\S*", ptx)) == set()
    assert "fma." not in ptx and "mul.f32" not in ptx  # the assembler may fuse one without `.rn`
    assert "malloc" not in ptx and "NRT_" not in ptx


@pytest.mark.gpu
def test_a_gpu_plays_like_the_cpu_bit_for_bit():
    for on_gpu, on_cpu in zip(play(Backend.on("cuda"), 200), play(CPU, 200), strict=True):
        torch.testing.assert_close(on_gpu, on_cpu, atol=0, rtol=0)


@pytest.mark.gpu
def test_a_gpu_replays_the_recordings(game, traces):
    replay = game.replay(traces, Backend.on("cuda"))
    assert replay.ticks_matched >= 0.999 * replay.ticks
