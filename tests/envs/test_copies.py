import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from pettingzoo import ParallelEnv

from sparring.agents.agent import champion_path
from sparring.envs import parallel_env
from sparring.envs.bot2 import TowerfallEnv, VectorizedTowerfallEnv
from sparring.envs.sb3 import SparringVecEnv
from sparring.model.export.onnx_graph import to_onnx
from sparring.model.weights import load_policy

TOWERFALL, DOGFIGHT = "sparring/Towerfall-v0", "sparring/Dogfight-v0"
NEURAL = {"opponent": "champion", "match_seconds": 2, "render_mode": "rgb_array"}
MAPPED = NEURAL | {"generated_maps": 2}
BOT2 = {"generated_maps": 2, "max_episode_steps": 40, "ticks_per_step": 3}


def through_a_pipe(env):
    return pickle.loads(ForkingPickler.dumps(env))


def play(env, steps):
    """All that it returns, with random actions, through the ends of episodes."""
    told = []
    for _ in range(steps):
        if isinstance(env, ParallelEnv):
            told.append(env.step({name: env.action_space(name).sample() for name in env.agents}))
            ended = not env.agents
        elif isinstance(env, SparringVecEnv):
            told.append(env.step(np.array([env.action_space.sample() for _ in range(2)])))
            ended = False
        else:
            told.append(env.step(env.action_space.sample()))
            ended = isinstance(env, gymnasium.Env) and any(told[-1][2:4])
        if ended:
            told.append(env.reset())
    return told


def start(env):
    if isinstance(env, SparringVecEnv):
        env.seed(1), env.reset()
    else:
        env.reset(seed=1)
    many = isinstance(env, ParallelEnv)
    for space in env.action_spaces.values() if many else [env.action_space]:
        space.seed(2)
    return play(env, 13)


def plain(value):
    """Gymnasium keeps last observations in arrays of objects, which numpy cannot compare."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.tobytes()
    return list(map(plain, value)) if isinstance(value, list | tuple | np.ndarray) else value


def check_copies(env):
    start(env)
    if env.render_mode:
        env.render()
    copies = [copy.deepcopy(env), through_a_pipe(env), copy.deepcopy(copy.deepcopy(env))]
    first = plain(play(copies.pop(), 45))  # which must leave the others where they were
    for each in (env, *copies):
        assert plain(play(each, 45)) == first
        if env.render_mode:
            assert np.array_equal(each.render(), env.render())


def test_a_copy_carries_on_as_the_original_does(small):
    check_copies(gymnasium.make(TOWERFALL, **small | {"opponent": "expert", "max_deaths": 1}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make(TOWERFALL, observation="grid", action="continuous", **MAPPED),
        lambda: gymnasium.make(DOGFIGHT, teammate="random", reward="dense", **NEURAL),
        lambda: gymnasium.make("sparring/Bot2-v0", opponent_type="expert", **BOT2),
        lambda: gymnasium.make_vec(TOWERFALL, 3, max_deaths=1, **MAPPED),
        lambda: gymnasium.make_vec(DOGFIGHT, 3, autoreset_mode=AutoresetMode.SAME_STEP, **NEURAL),
        lambda: parallel_env("dogfight", observation="tokens", **NEURAL),
        lambda: parallel_env("sumo", match_seconds=1),
        lambda: SparringVecEnv("towerfall", 2, **MAPPED),
        lambda: TowerfallEnv(opponent_type="champion", render_mode="rgb_array", **BOT2),
        lambda: TowerfallEnv(opponent_type="none", **BOT2),
        lambda: VectorizedTowerfallEnv(3, opponent_type="champion", **BOT2),
    ],
)
def test_every_kind_of_environment_is_copied(maps, plugins, make):
    check_copies(make())


def test_a_copy_may_be_made_before_the_first_reset(duel):
    env = gymnasium.make(DOGFIGHT, **duel)
    other = through_a_pipe(env)
    assert plain(start(other)) == plain(start(env))


@pytest.mark.slow
def test_a_pickle_outlives_the_files_of_its_maps_and_its_opponent(tmp_path, game, maps):
    bot, layout = tmp_path / "bot.onnx", tmp_path / "map.json"
    bot.write_bytes(to_onnx(load_policy(champion_path(game.spec), game.spec)))
    layout.write_text(maps.documents()[0])
    env = gymnasium.make(TOWERFALL, opponent=bot, maps=layout)
    start(env)
    pickled = pickle.dumps(env)
    bot.write_text("another"), layout.unlink()
    assert plain(play(pickle.loads(pickled), 40)) == plain(play(env, 40))
