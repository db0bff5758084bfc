import copy
from dataclasses import replace

import pytest
import torch

from sparring.agents.agent import Agent
from sparring.config.compose import load_config
from sparring.core.devices import Backend
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.games.interface import FINISHED
from sparring.games.towerfall.state import VX
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy
from sparring.training.optimizer import Means
from sparring.training.ppo.advantages import advantages
from sparring.training.ppo.loss import loss_terms
from sparring.training.ppo.rollout import ITSELF, Opponent, RolloutWorker, deal
from sparring.training.ppo.trainer import fine_tune

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MIX = [Opponent(ITSELF, 1), Opponent(Agent("expert", 5), 1)]


@pytest.fixture(scope="module")
def config():
    defaults = load_config("config", []).train.rl.ppo()
    return replace(defaults, steps=4000, matches=24, segment=20, minibatches=2)


@pytest.mark.parametrize(
    ("device", "tolerance"), [("cpu", 1e-7), pytest.param("cuda", 1e-4, marks=pytest.mark.gpu)]
)
def test_the_first_minibatchs_ratio_is_one(
    game, environment, maps, model, config, device, tolerance
):
    with torch.no_grad():
        model.actor[-1].weight.mul_(100)  # so that a wrong latent shows in the logits
    batch = SimulatorConfig(24, 0, stagger=True, backend=Backend.on(device))
    worker = RolloutWorker(
        model.to(device), EnvFactory(game, environment, maps), batch, config, MIX
    )
    for _ in range(3):
        targets, rows = worker.collect(None, 1, Means()), worker.minibatches()[0]
        terms = loss_terms(model, None, worker.rollout, targets, rows, config)
        assert terms["approx_kl"].abs() < tolerance and terms["clipped_share"] == 0
    assert worker.rollout.first[rows, 1:].any()
    worker.rollout.state = model.initial_state(24, 2)
    assert loss_terms(model, None, worker.rollout, targets, rows, config)["approx_kl"] > 1e-4


def test_the_seats_that_learn_give_the_loss_of_their_whole_matches(toy_envs, envs_of, config):
    envs = envs_of(toy_envs.Hunt)
    policy = new_policy("world_model", envs.spec, ModelConfig(32, 1))
    mix = [Opponent(ITSELF, 1), Opponent(Agent("rival", EXTERNAL, copy.deepcopy(policy)), 1)]
    worker = RolloutWorker(policy, envs, SimulatorConfig(8, 0), replace(config, segment=3), mix)
    targets = [worker.collect(None, 1, Means()) for _ in range(2)][-1]
    seats = torch.cat(worker.minibatches())
    assert 8 < len(seats) == worker.rollout.learns.sum() < 16
    torch.testing.assert_close(
        *(
            loss_terms(policy, None, worker.rollout, targets, rows, config)
            for rows in (seats, torch.arange(8))
        )
    )


@pytest.fixture
def worker_of(game, environment, maps, model, config):
    def worker_of(seconds, length):
        envs = EnvFactory(game, replace(environment, match_seconds=seconds), maps)
        return RolloutWorker(model, envs, SimulatorConfig(8, 0), replace(config, segment=length))

    return worker_of


def test_a_time_limit_is_worth_what_the_match_would_have_been(worker_of):
    def next_values(seconds, length):
        worker = worker_of(seconds, length)
        return worker.play(), worker.rollout

    (cut, rollout), (_, longer) = next_values(1.6, 30), next_values(9, 30)
    assert rollout.truncated[:, 19].all()
    torch.testing.assert_close(cut[:, :20], longer.values[:, 1:21])
    assert not torch.allclose(cut[:, 19], rollout.values[:, 20])
    torch.testing.assert_close(next_values(9, 20)[0][:, -1], longer.values[:, 20])


def test_a_real_ending_is_worth_nothing_more(worker_of):
    worker = worker_of(1.6, 30)
    simulator = worker.env.simulator
    step, ended = simulator.step, simulator.outcome.ended
    # Towerfall only ever reaches its time limit, so half of its endings are renamed.
    simulator.step = lambda actions: (step(actions), ended[:4].clamp_(max=FINISHED))
    next_values = worker.play()
    assert not next_values[:4, 19].any() and next_values[4:, 19].all()


def test_advantages_stop_at_the_end_of_a_match():
    rewards, values, next_values, done = torch.tensor(
        [[0.0, 1, 0, 2], [1, 1, 1, 1], [1, 0, 1, 4], [0, 1, 0, 0]]
    ).view(4, 1, 4, 1)
    estimated = advantages(rewards, values, next_values, done.bool(), gamma=0.5, gae_lambda=0.5)
    assert estimated.flatten().tolist() == [-0.5, 0, -0.5 + 0.25 * 3, 3]


def test_opponents_get_their_shares_and_scripted_seats_teach_nothing(
    game, environment, maps, model, config
):
    values, counts = deal([2, 0, 1, 1], torch.arange(400)).unique(return_counts=True)
    assert values.tolist() == [0, 2, 3]
    assert counts.tolist() == pytest.approx([200, 100, 100], abs=2)
    worker = RolloutWorker(
        model, EnvFactory(game, environment, maps), SimulatorConfig(24, 0), config, MIX
    )
    worker.collect(None, 1, Means())
    rollout = worker.rollout
    assert not rollout.learns.all()
    assert torch.equal(rollout.counted.any(dim=3).any(dim=1), rollout.learns)


@pytest.mark.parametrize("device", DEVICES)
def test_a_frozen_opponent_plays_its_own_seats_and_teaches_nothing(
    game, environment, maps, model, config, device
):
    runner = copy.deepcopy(model.to(device))
    with torch.no_grad():
        runner.actor[-1].bias[2] = 100  # of the first head
    mix = [Opponent(ITSELF, 1), Opponent(Agent("runner", EXTERNAL, runner), 1)]
    batch, means = SimulatorConfig(24, 0, backend=Backend.on(device)), Means()
    worker = RolloutWorker(model, EnvFactory(game, environment, maps), batch, config, mix)
    worker.collect(None, 1, means)
    rollout = worker.rollout
    assert torch.equal((rollout.actions[..., 0] == 2).all(dim=1), ~rollout.learns)
    assert (~rollout.learns).sum() == 12 and "reward_vs_runner" in means.take()
    assert torch.equal(rollout.counted.any(dim=3).any(dim=1), rollout.learns)


def test_only_the_critic_learns_at_first(game, environment, maps, model, config):
    before = copy.deepcopy(model.state_dict())
    config = replace(config, value_warmup=0.3)
    stage = fine_tune(
        model, EnvFactory(game, environment, maps), SimulatorConfig(1, 0), config, pretrained=True
    )

    def changed():
        now = model.state_dict()
        return {name.split(".")[0] for name in now if not torch.equal(now[name], before[name])}

    assert next(stage).metrics["anchor_kl"] == pytest.approx(0, abs=1e-6)
    assert changed() == {"critic"}
    assert "anchor_kl" not in list(stage)[-1].metrics
    assert changed() == {"critic", "actor", "embed", "edge_trunk", "blocks", "norm", "dynamics"}


@pytest.mark.slow
def test_a_seed_repeats_bit_for_bit(game, environment, maps, model, config):
    twin = copy.deepcopy(model)
    runs = [
        list(
            fine_tune(
                each,
                EnvFactory(game, environment, maps),
                SimulatorConfig(1, 4),
                config,
                pretrained=True,
            )
        )
        for each in (model, twin)
    ]
    assert runs[0] == runs[1] and runs[0][-1].done >= config.steps
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


def test_a_resumed_run_ends_as_the_unbroken_one_does(game, environment, maps, model, config):
    config = replace(config, anchor_share=0.9, value_warmup=0.1, opponents={"self": 1, "old": 1})
    frozen, twin = {"old": Agent("old", EXTERNAL, copy.deepcopy(model))}, copy.deepcopy(model)

    def run(policy, resumed):
        stage = fine_tune(
            policy,
            EnvFactory(game, environment, maps),
            SimulatorConfig(1, 4),
            config,
            True,
            resumed,
            frozen,
        )
        return [(progress, copy.deepcopy(progress.state())) for progress in stage]

    whole = run(model, None)
    for stop in (0, 3):
        rest = run(twin, whole[stop][1])
        assert [progress for progress, _ in rest] == [progress for progress, _ in whole[stop + 1 :]]
        torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["world_model", "mlp"])
@pytest.mark.slow
def test_a_policy_learns_what_is_rewarded(game, environment, maps, model, config, kind, device):
    def simulator(*arguments):
        """The real game, but with a reward for running to the right."""
        real = game.simulator(*arguments)
        step, outcome = real.step, real.outcome
        real.step = lambda a: (step(a), outcome.rewards.copy_(outcome.players[..., VX] > 0))
        return real

    policy = model if kind == "world_model" else Mlp(game.spec, ModelConfig(32, 2))
    racing = copy.copy(game)
    racing.simulator = simulator
    config = replace(
        config, steps=20_000, matches=64, gamma=0.5, learning_rate=0.01, opponents={"random": 1}
    )
    batch = SimulatorConfig(1, 0, backend=Backend.on(device))
    stage = fine_tune(
        policy.to(device), EnvFactory(racing, environment, maps), batch, config, pretrained=False
    )
    shares = [progress.metrics["reward_vs_random"] * 0.08 / 60 for progress in stage]
    assert shares[0] < 0.4 and shares[-1] > 0.65
