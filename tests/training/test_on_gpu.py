"""What PPO does differently on a GPU: graphs, and time limits without waiting for the device."""

import copy
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from sparring.agents.agent import Agent, champion_path
from sparring.config.compose import load_config
from sparring.core.devices import Backend
from sparring.games.interface import EXTERNAL, TIME_LIMIT, SimulatorConfig
from sparring.model.layers.triton_scan import PRECISIONS
from sparring.model.weights import load_policy
from sparring.training.cuda_graph import Graphed
from sparring.training.optimizer import Means
from sparring.training.ppo.learner import ITSELF, Learner, Opponent
from sparring.training.ppo.rollout import Roller, advantages
from sparring.training.ppo.time_limits import MaskedLimits
from sparring.training.ppo.trainer import fine_tune

ON_GPU = SimulatorConfig(24, 0, stagger=True, backend=Backend.on("cuda"))


@pytest.fixture(scope="module")
def config():
    defaults = load_config("config", []).train.rl.ppo()
    return replace(defaults, steps=8000, matches=24, segment=20, minibatches=2)


def test_masked_time_limits_equal_gathered_ones(game, environment, maps, model):
    def two_segments():
        brief = replace(environment, match_seconds=0.24)  # 3 decisions
        actor = Roller(
            model, game.simulator(brief, maps, SimulatorConfig(8, 0, stagger=True)), 7, seed=0
        )
        values = [actor.play(), actor.play()]
        assert (actor.rollout.ended == TIME_LIMIT).any()
        return values

    with mock.patch("sparring.training.ppo.rollout.GatheredLimits", MaskedLimits):
        masked = two_segments()
    torch.testing.assert_close(masked, two_segments())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", PRECISIONS)
def test_ppos_first_ratio_is_near_1(game, environment, maps, config, precision, monkeypatch):
    monkeypatch.setattr("sparring.model.layers.triton_scan._precision", precision)
    policy = load_policy(champion_path(game.spec), game.spec, "cuda")
    still = replace(config, steps=1, learning_rate=1e-9)
    [progress] = fine_tune(policy, game, environment, maps, ON_GPU, still, pretrained=False)
    assert progress.metrics["approx_kl"] < 1e-4 and progress.metrics["clipped_share"] == 0


@pytest.mark.gpu
def test_the_advantage_kernel_equals_the_cpus_scan():
    torch.manual_seed(0)
    on_cpu = *torch.randn(3, 1000, 33, 3), torch.randint(-20, 3, (1000, 33)).relu().int()

    def scan(rewards, values, next_values, ended):
        rollout = SimpleNamespace(rewards=rewards, values=values, ended=ended)
        return advantages(rollout, next_values, 0.98, 0.9).cpu()

    torch.testing.assert_close(scan(*(each.cuda() for each in on_cpu)), scan(*on_cpu))


@pytest.mark.gpu
def test_graphs_train_exactly_as_single_launches_do(game, environment, maps, model, config):
    """Through every phase, and with minibatches of two sizes."""
    config = replace(config, matches=25, value_warmup=0.3, anchor_share=0.7)
    model, twin = model.cuda(), copy.deepcopy(model).cuda()
    graphed = list(fine_tune(model, game, environment, maps, ON_GPU, config, pretrained=True))
    with mock.patch.object(Graphed, "__call__", lambda self, *given: self._function(*given)):
        plain = list(fine_tune(twin, game, environment, maps, ON_GPU, config, pretrained=True))
    assert graphed == plain
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_playing_never_waits_for_the_gpu(game, environment, maps, model, config):
    mix = [Opponent(ITSELF, 1), Opponent(Agent("old", EXTERNAL, copy.deepcopy(model).cuda()), 1)]
    learner = Learner(model.cuda(), game, environment, maps, ON_GPU, config, mix)
    for _ in range(2):
        learner.play(model, 1, Means())
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.play(model, 1, Means())
        learner.minibatches()
    finally:
        torch.cuda.set_sync_debug_mode("default")
