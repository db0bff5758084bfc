"""Each compiled step of the training loops gives what torch, the reference, gives."""

import copy
import importlib
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from sparring.agents.agent import Agent
from sparring.config.compose import load_config
from sparring.core.devices import torch_threads
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.data.corpus import Corpus
from sparring.data.feed import shuffled
from sparring.model.fused import entry
from sparring.model.fused.precision import exact_gradients
from sparring.model.fused.transfers import Transfer
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy
from sparring.training.collect.collection import SkillConfig, collect
from sparring.training.compiled.running_sums import accumulate, accumulate_back
from sparring.training.optimizer import OPTIMIZERS, Means, Optimizer
from sparring.training.ppo.compiled import CompiledLoss
from sparring.training.ppo.loss import loss_terms
from sparring.training.ppo.rollout import ITSELF, Opponent, RolloutWorker
from sparring.training.pretrain.trainer import Lanes

pytestmark = pytest.mark.skipif(not entry.SUPPORTED, reason="this processor runs only torch")

# Heist has fog, a mirror, a stick and legal choices.
HEIST = pytest.param("heist", "world_model", marks=pytest.mark.slow)
NETWORKS = [("towerfall", "world_model"), ("towerfall", "mlp"), HEIST]


@contextmanager
def as_torch():
    with mock.patch.object(entry, "SUPPORTED", False):
        yield


@pytest.fixture(autouse=True)
def exactly():
    with exact_gradients():
        yield


@pytest.fixture(scope="module")
def settings():
    return load_config("config", [])


@pytest.fixture
def envs(name, game, environment, maps, request, monkeypatch):
    if name == "towerfall":
        return EnvFactory(game, replace(environment, match_seconds=2), maps)
    if name == "heist":
        # As a module, or numba could not load its kernels again.
        monkeypatch.syspath_prepend(Path(__file__).parents[1] / "fixtures")
        game = importlib.import_module("heist").HEIST
        brief = replace(game.default_environment(), match_seconds=2, generated_maps=2)
        return EnvFactory(game, brief, game.maps(brief, 0, held_out=False))
    gymnasium = pytest.importorskip("gymnasium")
    return request.getfixturevalue("envs_of")(lambda: gymnasium.make(name))


def network(kind, spec):
    """With opinions, so that a mistake shows.

    Narrower, its scan has one head, and a gradient of one number may cancel down to its rounding.
    """
    torch.manual_seed(1)  # with 0, a ReLU within rounding of zero opens on one path only
    return nudged(new_policy(kind, spec, ModelConfig(64, 1)), 0.1)


@torch.no_grad()
def nudged(policy, by):
    for each in policy.parameters():
        each.add_(torch.randn_like(each), alpha=by)
    return policy


def assert_same_gradients(found, expected):
    assert [each is None for each in found] == [each is None for each in expected]
    for own, theirs in zip(found, expected, strict=True):
        if own is not None:
            torch.testing.assert_close(own, theirs, rtol=0, atol=1e-3 * theirs.abs().max() + 1e-8)


def worker_of(policy, envs, config):
    rival = Agent("rival", EXTERNAL, copy.deepcopy(policy))
    mix = [Opponent(ITSELF, 2), Opponent(rival, int(envs.has_winner))][: 1 + envs.has_winner]
    return RolloutWorker(policy, envs, SimulatorConfig(81, 0, stagger=True), config, mix)


@pytest.mark.parametrize(("name", "kind"), [*NETWORKS, ("Pendulum-v1", "mlp")])
def test_ppos_terms_and_gradients(envs, kind, settings):
    config = replace(settings.train.rl.ppo(), segment=15, minibatches=1)
    policy = network(kind, envs.spec)
    worker, optimizer = worker_of(policy, envs, config), Optimizer(policy, 1, "adam")
    compiled = CompiledLoss.of(worker, config)
    for reference in (None, nudged(copy.deepcopy(policy), 0.03)):
        targets, (rows,) = worker.collect(reference, 1, Means()), worker.minibatches()
        assert abs(compiled(targets, rows, 0.3)["approx_kl"]) < 1e-7
        nudged(policy, 0.03)
        with as_torch():
            job = worker.transitions, worker.rollout, targets, rows, config, 0.3
            expected = loss_terms(policy, *job)
            wanted = optimizer.gradients(expected["loss"])
        terms = compiled(targets, rows, 0.3)
        assert 0 < terms["clipped_share"] < 1
        expected = {name: each.item() for name, each in expected.items()}
        assert terms == pytest.approx(expected, rel=1e-3, abs=1e-5)
        assert_same_gradients(optimizer.ordered(compiled.grads), wanted)
    once = copy.deepcopy(list(compiled.grads.values()))
    with torch_threads(3):
        assert compiled(targets, rows, 0.3) == terms
    torch.testing.assert_close(list(compiled.grads.values()), once, rtol=0, atol=0)


@pytest.mark.parametrize(("name", "kind"), [*NETWORKS, ("Pendulum-v1", "mlp")])
def test_a_rollout(envs, kind, settings):
    config, policy = replace(settings.train.rl.ppo(), segment=3), network(kind, envs.spec)

    def played():
        worker = RolloutWorker(policy, envs, SimulatorConfig(7, 0), config)
        targets, out = worker.collect(None, 1, Means()), worker.rollout
        return dict(out.observation), out.actions, out.log_probs, out.values, targets.advantages

    with as_torch():
        expected = played()
    torch.testing.assert_close(played(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "kind"), NETWORKS)
def test_rivals_act_as_on_torchs_path_and_with_their_newest_weights(envs, kind, settings):
    config = replace(settings.train.rl.ppo(), segment=3)

    def played():
        policy = network(kind, envs.spec)
        drawn, greedy, absent = (nudged(copy.deepcopy(policy), 0.1) for _ in range(3))
        greedy.sample = False
        rivals = [(drawn, 2), (greedy, 1), (absent, 0)]
        mix = [Opponent(Agent(str(n), EXTERNAL, rival), n) for rival, n in rivals]
        worker = RolloutWorker(policy, envs, SimulatorConfig(7, 0), config, mix)
        worker.play()
        nudged(drawn, 0.1)
        worker.play()
        return worker.rollout.actions, dict(worker.rollout.observation), worker.state()["generator"]

    with as_torch():
        expected = played()
    torch.testing.assert_close(played(), expected, rtol=1e-3, atol=1e-3)


def test_a_network_that_replaces_its_final_logits_is_left_to_torch(
    game, environment, maps, model, settings
):
    class Cooler(type(model)):
        def final_logits(self, logits, observation):
            return 2 * logits

    config, envs = replace(settings.train.rl.ppo(), segment=2), EnvFactory(game, environment, maps)
    worker = RolloutWorker(Cooler(game.spec, model.config), envs, SimulatorConfig(2, 0), config)
    assert CompiledLoss.of(worker, config) is None


@pytest.mark.parametrize("two_step", [True, False])
@pytest.mark.parametrize(("name", "kind"), NETWORKS)
def test_pretrainings_metrics_and_gradients(envs, kind, two_step, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.data.feed.MOST_STRETCHED", 2)
    game, path = envs.source, tmp_path / "data.h5"
    stamp = Provenance(game.spec.name, game.spec.rules_version, 0, "{}")
    finish(collect(envs, SimulatorConfig(5, 0), 120, SkillConfig(0.5, 0.3), 0.9, path, stamp))
    config, policy = replace(settings.world_model, two_step=two_step), network(kind, game.spec)
    optimizer, rng = Optimizer(policy, 1, "adam"), np.random.default_rng(0)
    with Corpus([path], game) as corpus, shuffled(corpus.whole(), 3, 15, 1, rng) as feed:
        compiled, plain = (Lanes(policy, game, 3, corpus.seats, config) for _ in range(2))
        compiled.compile(15)
        assert feed.count > 2
        for (segment,) in feed:
            with mock.patch.object(optimizer, "gradients", side_effect=AssertionError):
                found = compiled.gradients(segment, own := Means(), optimizer)
            with as_torch():
                expected = plain.gradients(segment, theirs := Means(), optimizer)
            assert own.take() == pytest.approx(theirs.take(), rel=1e-4)
            assert_same_gradients(found, expected)
            torch.testing.assert_close(compiled.state, plain.state, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_the_optimisers_steps(model, kind):
    twin, compiled = copy.deepcopy(model), Optimizer(model, 1.0, kind)
    with as_torch():
        plain = Optimizer(twin, 1.0, kind)
    for size in (1, 1e-3, 0.1):  # the second is not clipped
        shares = [[size * torch.randn_like(p) for p in model.parameters()] for _ in range(2)]
        shares[0][0] = shares[1][0] = shares[1][2] = None
        shares[0][4] = shares[0][4].t().contiguous().t()
        for optimizer in (compiled, plain):
            optimizer.step(shares, 0.01)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-5)
    torch.testing.assert_close(compiled.state(), plain.state(), rtol=1e-4, atol=1e-8)


def test_running_sums():
    def summed():
        torch.manual_seed(0)
        ahead, back, kept = torch.randn(3, 4, 5, 2)
        accumulate(ahead, kept[..., :1] > 0, carried := torch.randn(4, 2))
        accumulate_back(back, kept)
        return ahead, carried, back

    with as_torch():
        expected = summed()
    torch.testing.assert_close(summed(), expected, rtol=0, atol=0)


def test_a_transfer_follows_any_strides_and_refuses_what_is_not_there():
    whole = torch.arange(120).view(5, 2, 3, 4)
    shown = whole, whole[:, 0, 0, 0], whole[..., ::2], whole.transpose(1, 3), whole[:, :1, 0] > 50
    shown += (whole[:, 0, 0, :1].expand(5, 3),)
    stored = [each.new_zeros(3, 2, *each.shape[1:]) for each in shown]
    transfer = Transfer(zip(stored, shown, strict=True), timed=True)
    transfer(np.array([4, 0]), 1)
    for to, of in zip(stored, shown, strict=True):
        assert torch.equal(to[:2, 1], of[[4, 0]]) and not (to[2].any() or to[:, 0].any())
    for rows, time in ([5], 0), ([-1], 0), ([0], 2), ([0] * 4, 0):
        with pytest.raises(IndexError):
            transfer(np.array(rows), time)
    with pytest.raises(ValueError, match="cannot be copied"):
        Transfer([(whole.float(), whole)])
