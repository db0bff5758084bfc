import re
from dataclasses import replace
from unittest import mock

import pytest
import torch
import yaml

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.devices import CPU, Backend
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.pipeline import self_check
from sparring.pipeline.context import Context

GPU = Backend.on("cuda:0")


@pytest.fixture(scope="module")
def rl():
    return load_config("config", []).train.rl


def test_a_device_that_plays_differently_is_refused(game, environment, maps):
    right = game.simulator(environment, maps, SimulatorConfig(64, 0)).observation
    right = right.map(lambda part: part[:, None].repeat_interleave(self_check.DECISIONS, dim=1))
    wrong = right._replace(tokens=right.tokens.roll(1, dims=0))
    with (
        mock.patch.object(self_check, "_play", side_effect=[wrong.named(), right.named()]),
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
        "Mamba2 scan's gradient": ("sparring.model.layers.triton_scan.load_kernel", lambda: scan),
        "advantage scan": (
            "sparring.training.ppo.advantage_kernel.fused_advantages",
            lambda x, *_: x,
        ),
    }
    monkeypatch.setattr(*faults[name])
    with pytest.raises(SparringError, match=f"the {name} on cuda:0 differs"):
        self_check.check_against_cpu(game, GPU)


@pytest.mark.emulated
@pytest.mark.parametrize(("faulty", "name"), [(2, "decision"), (4, "minibatch")])
def test_each_of_ppos_graphs_is_captured_and_compared(
    pretend_gpu, game, rl, monkeypatch, faulty, name
):
    """The captures are of the simulator, a decision, then PPO's own decision and minibatch."""
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph,
        "replay",
        lambda graph: pretend_gpu.captures == faulty or replay(graph),
    )
    with pytest.raises(SparringError, match=f"PPO's graph of a {name} on cuda:0 differs"):
        self_check.checked_backend(game, GPU.device, rl)


@pytest.mark.emulated
def test_a_game_that_waits_in_a_graph_fails_only_a_run_with_ppo(pretend_gpu, game, monkeypatch):
    kind = type(game.transitions(game.maps(game.default_environment(), 0, False), CPU.device))
    features = kind.player_features

    def waiting(transitions, players, map_ids):
        map_ids.max().item()
        return features(transitions, players, map_ids)

    def device(*overrides):
        return Context(load_config("config", list(overrides))).device.type

    monkeypatch.setattr(kind, "player_features", waiting)
    assert device("mode=evaluate") == device("train.rl.state_weight=0") == "cuda"
    assert device("train.rl.policy_type=mlp", "train.rl.state_weight=1") == "cuda"
    assert device("train.rl.state_weight=1") == "cpu"


@pytest.mark.emulated
@pytest.mark.parametrize("fault", [lambda x, *_: x, mock.Mock(side_effect=AssertionError("a\nb"))])
def test_auto_takes_the_cpu_after_a_failed_check_and_cuda_stops(
    pretend_gpu, monkeypatch, tmp_path, capsys, fault
):
    monkeypatch.setattr("sparring.training.ppo.advantage_kernel.fused_advantages", fault)
    job = ["--config-name", "config_test", "mode=collect", "collect.rows=100"]
    assert run([*job, f"out={tmp_path}", "device=auto"]) == 0
    said = capsys.readouterr().out
    assert re.search(r"on cuda:0 (differs|failed).*, so device=auto takes the CPU\n", said)
    assert "seed 0, on cpu" in said
    [saved] = (yaml.safe_load(path.read_text()) for path in tmp_path.glob("runs/*/config.yaml"))
    assert saved["gpu"]["precision"] == "auto"

    assert run([*job, f"out={tmp_path}", "device=cuda"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.endswith("or set device=cpu")


@pytest.mark.emulated
@pytest.mark.parametrize("network", ["world_model", "mlp"])
def test_seats_that_are_run_alone_pass(pretend_gpu, game, toy_envs, envs_of, monkeypatch, network):
    rl = load_config("config", [f"train.rl.policy_type={network}"]).train.rl
    self_check.checked_backend(envs_of(toy_envs.Quiz).source, GPU.device, rl)
    assert pretend_gpu.captures == 0
    monkeypatch.setattr(game, "spec", replace(game.spec, public=False))
    self_check.checked_backend(game, GPU.device, rl)
    assert pretend_gpu.captures == 4


@pytest.mark.gpu
def test_a_gpu_passes(game, rl):
    self_check.checked_backend(game, torch.device("cuda"), rl)
