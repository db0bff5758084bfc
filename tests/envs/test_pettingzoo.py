import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

from sparring.envs import parallel_env
from sparring.errors import SparringError


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("towerfall", {}),
        ("towerfall", {"max_ships": 3, "observation": "grid", "action": "continuous"}),
        ("dogfight", {"max_ships": 4, "observation": "tokens", "action": "discrete"}),
    ],
)
def test_pettingzoos_checkers_pass(small, name, settings):
    parallel_api_test(parallel_env(name, **small, **settings))
    parallel_seed_test(lambda: parallel_env(name, **small, **settings), 10)


@pytest.mark.filterwarnings("ignore::UserWarning")  # its advice: on the kinds of spaces, for one
def test_it_converts_to_an_environment_of_turns():
    api_test(parallel_to_aec(parallel_env("dogfight", max_ships=2, match_seconds=1)), 50)


def test_settings_fill_seats_and_the_rest_are_agents():
    def agents(**settings):
        return parallel_env("dogfight", max_ships=4, **settings).possible_agents

    assert agents() == ["player_0", "player_1", "player_2", "player_3"]
    assert agents(opponent="expert") == ["player_0", "player_1"]
    assert agents(teammate="expert") == ["player_0", "player_2", "player_3"]


def test_each_agent_moves_its_own_player_and_has_its_own_reward(small):
    env = parallel_env("towerfall", reward=lambda step: step.own["vx"] + step.seat, **small)
    env.reset(seed=0)
    seen, rewards, *_ = env.step({"player_1": [2, 0, 0, 0, 0], "player_0": [1, 0, 0, 0, 0]})
    assert rewards == {"player_0": -300, "player_1": 301}
    assert (seen["player_0"][2], seen["player_1"][2]) == (-1, 1)
    assert env.state() in env.state_space
    assert np.array_equal(env.state().reshape(2, -1)[1], seen["player_1"][:51])


def test_bad_actions_are_refused_and_change_nothing():
    env, good = parallel_env("dogfight", max_ships=2, action="discrete"), {"player_0": 3}
    with pytest.raises(SparringError, match="call reset"):
        env.step(good)
    env.reset(seed=0)
    before = env.state()
    for bad, words in (
        (good, r"keys \['player_0', 'player_1'\], not \['player_0'\]"),
        ([3, 3], "must be a dict"),
        (good | {"player_1": 42}, "player_1's action must be from 0 to 41, not 42"),
    ):
        with pytest.raises(SparringError, match=words):
            env.step(bad)
    assert np.array_equal(env.state(), before)
