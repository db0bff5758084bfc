"""What PPO does differently on a GPU: graphs, and time limits without waiting for the device."""

import copy
import functools
from dataclasses import replace
from unittest import mock

import pytest
import torch

from sparring.agents.agent import Agent, champion_path
from sparring.config.compose import load_config
from sparring.core.devices import Backend
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.model.layers.triton_scan import PRECISIONS
from sparring.model.weights import load_policy
from sparring.training.cuda_graph import Graphed
from sparring.training.optimizer import Means
from sparring.training.ppo.advantages import MaskedLimits, advantages
from sparring.training.ppo.rollout import ITSELF, Opponent, RolloutWorker
from sparring.training.ppo.trainer import fine_tune

ON_GPU = SimulatorConfig(24, 0, stagger=True, backend=Backend.on("cuda"))


@pytest.fixture(scope="module")
def config():
    defaults = load_config("config", []).train.rl.ppo()
    return replace(defaults, steps=8000, matches=24, segment=20, minibatches=2)


def test_masked_time_limits_equal_gathered_ones(game, environment, maps, model, config):
    def two_segments():
        brief = EnvFactory(game, replace(environment, match_seconds=0.24), maps)  # 3 decisions
        share = SimulatorConfig(8, 0, stagger=True)
        worker = RolloutWorker(model, brief, share, replace(config, segment=7))
        values = [worker.play(), worker.play()]
        assert worker.rollout.truncated.any()
        return values

    masking = functools.partial(MaskedLimits, span=3)
    with mock.patch("sparring.training.ppo.rollout.GatheredLimits", masking):
        masked = two_segments()
    torch.testing.assert_close(masked, two_segments())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", PRECISIONS)
def test_ppos_first_ratio_is_near_1(game, environment, maps, config, precision, monkeypatch):
    monkeypatch.setattr("sparring.model.layers.triton_scan._precision", precision)
    policy = load_policy(champion_path(game.spec), game.spec, "cuda")
    still = replace(config, steps=1, learning_rate=1e-9)
    [progress] = fine_tune(
        policy, EnvFactory(game, environment, maps), ON_GPU, still, pretrained=False
    )
    assert progress.metrics["approx_kl"] < 1e-4 and progress.metrics["clipped_share"] == 0


@pytest.mark.gpu
def test_the_advantage_kernel_equals_the_cpus_scan():
    torch.manual_seed(0)
    on_cpu = *torch.randn(3, 1000, 33, 3), torch.rand(1000, 33, 3) < 0.1

    def scan(*steps):
        return advantages(*steps, 0.98, 0.9).cpu()

    torch.testing.assert_close(scan(*(each.cuda() for each in on_cpu)), scan(*on_cpu))


@pytest.mark.gpu
def test_graphs_train_exactly_as_single_launches_do(game, environment, maps, model, config):
    """Through every phase, and with minibatches of two sizes."""
    config = replace(config, matches=25, value_warmup=0.3, anchor_share=0.7)
    model, twin = model.cuda(), copy.deepcopy(model).cuda()
    graphed = list(
        fine_tune(model, EnvFactory(game, environment, maps), ON_GPU, config, pretrained=True)
    )
    with mock.patch.object(Graphed, "__call__", lambda self, *given: self._function(*given)):
        plain = list(
            fine_tune(twin, EnvFactory(game, environment, maps), ON_GPU, config, pretrained=True)
        )
    assert graphed == plain
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_playing_never_waits_for_the_gpu(game, environment, maps, model, config):
    mix = [Opponent(ITSELF, 1), Opponent(Agent("old", EXTERNAL, copy.deepcopy(model).cuda()), 1)]
    worker = RolloutWorker(model.cuda(), EnvFactory(game, environment, maps), ON_GPU, config, mix)
    for _ in range(2):
        worker.collect(model, 1, Means())
    torch.cuda.set_sync_debug_mode("error")
    try:
        worker.collect(model, 1, Means())
        worker.minibatches()
    finally:
        torch.cuda.set_sync_debug_mode("default")
