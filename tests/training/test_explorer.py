from dataclasses import replace
from types import SimpleNamespace

import gymnasium
import torch

from sparring.config.compose import load_config
from sparring.core.spaces import Continuous, EnvSpec, Vector
from sparring.core.vec_env import SimulatorConfig
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy
from sparring.training.imagination.explorer import LEAST_IDLE, Explorer
from sparring.training.optimizer import Means
from sparring.training.ppo.rollout import RolloutWorker

SPEC = EnvSpec(name="idle", parts={"x": Vector(1)}, heads=(Continuous("a", -1, 1),))


def explored(rewards_of, decisions, episode=10**9, ours=True):
    """TM: the actions that were played, where the bot always chose 0. And who is still judged."""
    copies = len(rewards_of(0))
    step = SimpleNamespace(observation=SPEC.zeros(copies, 1, "cpu"), rewards=torch.zeros(copies, 1))
    env, played = SimpleNamespace(spec=SPEC, latest=step), []
    judged, rng = torch.ones(copies, dtype=torch.bool), torch.Generator().manual_seed(0)
    explore = Explorer(env, torch.full((copies, 1), ours), judged, rng)
    for t in range(decisions):
        step.rewards = torch.tensor(rewards_of(t))[:, None]
        step.restarted = torch.full((copies,), t % episode == 0)
        explore(actions := torch.zeros(copies, 1, 1))
        played.append(actions.flatten())
    return torch.stack(played), judged


def test_only_a_seat_that_is_stuck_is_moved_and_it_holds_its_action():
    played, judged = explored(lambda t: [-0.1, -0.1, 1.0, -1.0 - t], 400)
    left_alone, stuck, gaining, varying = played.unbind(1)
    assert judged.tolist() == [True, False, True, True] and not left_alone.any()
    assert not gaining.any() and not varying.any() and not stuck[:LEAST_IDLE].any()
    assert 0.3 < (stuck != 0).float().mean() < 0.7
    assert len(stuck.unique()) < (stuck != 0).sum() / 4


def test_a_game_that_pays_only_at_its_end_is_left_alone_once_that_is_known():
    assert not explored(lambda _: [0.0] * 4, 1000, episode=100)[0].any()


def test_another_players_seat_is_never_moved():
    assert not explored(lambda _: [1.0, -0.1], 200, ours=False)[0].any()


def test_the_episodes_of_a_copy_that_was_moved_do_not_judge_the_bot(envs_of):
    envs = envs_of(lambda: gymnasium.make("CartPole-v1", max_episode_steps=4))
    config = replace(load_config("config", []).train.rl.ppo(), segment=9, patience=1)
    policy = new_policy("mlp", envs.spec, ModelConfig(16, 1))
    worker = RolloutWorker(policy, envs, SimulatorConfig(3, 0), config)
    worker.judged_M[1:] = False
    worker.refill(1.0, Means())
    worker.env.close()
    assert worker.returns == [4, 4] and worker.under_way() == 1
