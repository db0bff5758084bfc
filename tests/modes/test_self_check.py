from unittest import mock

import pytest
import torch

from sparring.errors import SparringError
from sparring.games.interface import Batch
from sparring.kernels.launch import CPU, Backend
from sparring.modes import self_check


def test_a_device_that_plays_differently_is_refused(game, environment, maps):
    right = game.simulator(environment, maps, Batch(64, 0)).observation
    right = right.map(lambda part: part[:, None].repeat_interleave(self_check.DECISIONS, dim=1))
    wrong = right._replace(tokens=right.tokens.roll(1, dims=0))
    with (
        mock.patch.object(self_check, "_play", side_effect=[wrong, right]),
        pytest.raises(SparringError, match="the simulator on cpu differs"),
    ):
        self_check.check_against_cpu(game, CPU)


@pytest.mark.emulated
@pytest.mark.parametrize("name", ["simulator", "Mamba2 scan's gradient", "advantage scan"])
def test_a_faulty_graph_or_kernel_is_named(pretend_gpu, game, monkeypatch, name):
    def scan(x, *rest, **options):
        return pretend_gpu.scan(x.detach(), *rest, **options)

    faults = {
        "simulator": (torch.cuda.CUDAGraph, "replay", lambda _: None),
        "Mamba2 scan's gradient": ("sparring.model.fused.load_kernel", lambda: scan),
        "advantage scan": ("sparring.training.advantage_kernel.fused_advantages", lambda x, *_: x),
    }
    monkeypatch.setattr(*faults[name])
    with pytest.raises(SparringError, match=f"the {name} on cuda:0 differs"):
        self_check.check_against_cpu(game, Backend.on("cuda:0"))


@pytest.mark.gpu
def test_a_gpu_passes(game):
    self_check.check_against_cpu(game, Backend.on("cuda"))
