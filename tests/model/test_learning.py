"""Networks learn, with PPO, what only memory or one kind of part can tell them."""

import functools
import statistics
from dataclasses import replace

import pytest
import torch

from sparring.agents.agent import Agent
from sparring.config.compose import load_config
from sparring.config.stages import SIZES
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation.matches import play_episodes
from sparring.evaluation.results import Returns
from sparring.model.networks.registry import new_policy
from sparring.training.ppo.config import RewardConfig
from sparring.training.ppo.trainer import fine_tune

pytestmark = pytest.mark.slow

BALANCING = {"steps": 60_000, "scale": 0.05, "learning_rate": 0.0015, "entropy_weight": 0}


def learnt(name, envs, episodes, scale=1.0, seed=0, **settings):
    """The mean return on other seeds, after PPO from scratch with the default network's size."""
    torch.manual_seed(seed)
    policy = new_policy(name, envs.spec, SIZES["small"])
    config = replace(
        load_config("config", ["train.rl.start=scratch"]).train.rl.ppo(),
        **{"matches": 32, "epochs": 2, "opponents": {"self": 1}} | settings,
        rewards=RewardConfig(weights={"game": scale}),
    )
    finish(fine_tune(policy, envs, SimulatorConfig(config.matches, 0), config, False))
    bot = Agent(name, EXTERNAL, policy)
    found = Returns.of(finish(play_episodes(envs, bot, SimulatorConfig(episodes, 1))))
    print(name, envs.spec.name, found)
    return found.mean_return


@pytest.mark.parametrize("kit", [False, True], ids=["outside", "kit"])
def test_a_cue_is_remembered_for_20_decisions_but_not_by_the_mlp(kit, toy_envs, envs_of, recall):
    envs = envs_of(toy_envs.Cue)
    if kit:
        environment = recall.RECALL.default_environment()
        envs = EnvFactory(recall.RECALL, environment, recall.RECALL.maps(environment, 0, False))
    # When a seed first finds the cue is chance, which a processor's rounding changes.
    found = [learnt("world_model", envs, 1000, seed=seed, steps=50_000) for seed in range(5)]
    assert statistics.median(found) >= 0.95
    assert learnt("mlp", envs, 1000, steps=50_000) == pytest.approx(0.5, abs=0.05)


def test_every_kind_of_part_and_of_head_is_learnt(toy_envs, envs_of):
    """Random play gets 0.43, and one question that is only guessed leaves at most 0.94."""
    assert (
        learnt("world_model", envs_of(toy_envs.Quiz), 50, steps=24_000, segment=8, gamma=0) > 0.95
    )


@pytest.mark.parametrize(
    ("name", "game", "least", "seeds", "settings"),
    [
        ("world_model", "CartPole-v1", 400, 5, BALANCING),  # a seed may lose its balance late
        ("mlp", "Pendulum-v1", -400, 1, {"steps": 150_000, "scale": 0.1, "gamma": 0.95}),
    ],
)
def test_classic_control_is_learnt(envs_of, name, game, least, seeds, settings):
    """Random play gets 22 and -1,200."""
    make = functools.partial(pytest.importorskip("gymnasium").make, game)
    found = [learnt(name, envs_of(make), 20, seed=seed, **settings) for seed in range(seeds)]
    assert statistics.median(found) > least
