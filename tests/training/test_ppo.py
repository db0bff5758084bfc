import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from sparring.agents.agent import Agent
from sparring.config.compose import load_config
from sparring.core.devices import Backend
from sparring.games.interface import EXTERNAL, FINISHED, TIME_LIMIT, SimulatorConfig
from sparring.games.towerfall.state import VX
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.training.optimizer import Means
from sparring.training.ppo.learner import ITSELF, Learner, Opponent, deal
from sparring.training.ppo.loss import loss_terms
from sparring.training.ppo.rollout import Roller, advantages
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
    learner = Learner(model.to(device), game, environment, maps, batch, config, MIX)
    for _ in range(3):
        lesson, rows = learner.play(None, 1, Means()), learner.minibatches()[0]
        terms = loss_terms(model, None, lesson, rows, clip=0.2)
        assert terms["approx_kl"].abs() < tolerance and terms["clipped_share"] == 0
    assert lesson.rollout.first[rows, 1:].any()
    lesson.rollout.memory = model.initial_state(24, 2)
    assert loss_terms(model, None, lesson, rows, clip=0.2)["approx_kl"] > 1e-4


def test_a_time_limit_is_worth_what_the_match_would_have_been(game, environment, maps, model):
    def next_values(seconds, length):
        simulator = game.simulator(
            replace(environment, match_seconds=seconds), maps, SimulatorConfig(8, 0)
        )
        actor = Roller(model, simulator, length, seed=0)
        return actor.play(), actor.rollout

    (cut, rollout), (_, longer) = next_values(1.6, 30), next_values(9, 30)
    assert (rollout.ended[:, 19] == TIME_LIMIT).all()
    torch.testing.assert_close(cut[:, :20], longer.values[:, 1:21])
    assert not torch.allclose(cut[:, 19], rollout.values[:, 20])
    torch.testing.assert_close(next_values(9, 20)[0][:, -1], longer.values[:, 20])


def test_a_real_ending_is_worth_nothing_more(game, environment, maps, model):
    simulator = game.simulator(replace(environment, match_seconds=1.6), maps, SimulatorConfig(8, 0))
    step, ended = simulator.step, simulator.outcome.ended
    # Towerfall only ever reaches its time limit, so half of its endings are renamed.
    simulator.step = lambda actions: (step(actions), ended[:4].clamp_(max=FINISHED))
    next_values = Roller(model, simulator, 30, seed=0).play()
    assert not next_values[:4, 19].any() and next_values[4:, 19].all()


def test_advantages_stop_at_the_end_of_a_match():
    rollout = SimpleNamespace(
        rewards=torch.tensor([0.0, 1, 0, 2]).view(1, 4, 1),
        values=torch.ones(1, 4, 1),
        ended=torch.tensor([[0, FINISHED, 0, 0]]),
    )
    next_values = torch.tensor([1.0, 0, 1, 4]).view(1, 4, 1)
    estimated = advantages(rollout, next_values, gamma=0.5, decay=0.5)
    assert estimated.flatten().tolist() == [-0.5, 0, -0.5 + 0.25 * 3, 3]


def test_opponents_get_their_shares_and_scripted_seats_teach_nothing(
    game, environment, maps, model, config
):
    values, counts = deal([2, 0, 1, 1], torch.arange(400)).unique(return_counts=True)
    assert values.tolist() == [0, 2, 3]
    assert counts.tolist() == pytest.approx([200, 100, 100], abs=2)
    learner = Learner(model, game, environment, maps, SimulatorConfig(24, 0), config, MIX)
    rollout = learner.play(None, 1, Means()).rollout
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
    rollout = (
        Learner(model, game, environment, maps, batch, config, mix).play(None, 1, means).rollout
    )
    assert torch.equal((rollout.actions[..., 0] == 2).all(dim=1), ~rollout.learns)
    assert (~rollout.learns).sum() == 12 and "reward_vs_runner" in means.take()
    assert torch.equal(rollout.counted.any(dim=3).any(dim=1), rollout.learns)


def test_only_the_critic_learns_at_first(game, environment, maps, model, config):
    before = copy.deepcopy(model.state_dict())
    config = replace(config, value_warmup=0.3)
    stage = fine_tune(
        model, game, environment, maps, SimulatorConfig(1, 0), config, pretrained=True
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
            fine_tune(each, game, environment, maps, SimulatorConfig(1, 4), config, pretrained=True)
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
            policy, game, environment, maps, SimulatorConfig(1, 4), config, True, resumed, frozen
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
    racing = SimpleNamespace(
        spec=game.spec, simulator=simulator, teams=game.teams, transitions=game.transitions
    )
    config = replace(
        config, steps=20_000, matches=64, gamma=0.5, learning_rate=0.01, opponents={"random": 1}
    )
    batch = SimulatorConfig(1, 0, backend=Backend.on(device))
    stage = fine_tune(policy.to(device), racing, environment, maps, batch, config, pretrained=False)
    shares = [progress.metrics["reward_vs_random"] * 0.08 / 60 for progress in stage]
    assert shares[0] < 0.4 and shares[-1] > 0.65
