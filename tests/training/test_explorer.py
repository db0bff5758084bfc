from types import SimpleNamespace

import torch

from sparring.core.spaces import Continuous, EnvSpec, Vector
from sparring.training.imagination.explorer import LEAST_IDLE, Explorer

SPEC = EnvSpec(name="idle", parts={"x": Vector(1)}, heads=(Continuous("a", -1, 1),))


def explored(rewards_of, decisions, episode=10**9, ours=True):
    """TM: the actions that were played, where the bot always chose 0."""
    copies = len(rewards_of(0))
    step = SimpleNamespace(observation=SPEC.zeros(copies, 1, "cpu"), rewards=torch.zeros(copies, 1))
    env, played = SimpleNamespace(spec=SPEC, latest=step), []
    explore = Explorer(env, torch.full((copies, 1), ours), torch.Generator().manual_seed(0))
    for t in range(decisions):
        step.rewards = torch.tensor(rewards_of(t))[:, None]
        step.restarted = torch.full((copies,), t % episode == 0)
        explore(actions := torch.zeros(copies, 1, 1))
        played.append(actions.flatten())
    return torch.stack(played)


def test_only_a_seat_that_is_stuck_is_moved_and_it_holds_its_action():
    stuck, gaining, varying = explored(lambda t: [-0.1, 1.0, -1.0 - t], 400).unbind(1)
    assert not gaining.any() and not varying.any() and not stuck[:LEAST_IDLE].any()
    assert 0.3 < (stuck != 0).float().mean() < 0.7
    assert len(stuck.unique()) < (stuck != 0).sum() / 4


def test_a_game_that_pays_only_at_its_end_is_left_alone_once_that_is_known():
    assert not explored(lambda _: [0.0] * 4, 1000, episode=100).any()


def test_another_players_seat_is_never_moved():
    assert not explored(lambda _: [-0.1, 1.0], 200, ours=False).any()
