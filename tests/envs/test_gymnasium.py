import re
import subprocess
import sys

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import NormalizeObservation, RecordEpisodeStatistics

import sparring.envs  # noqa: F401
from sparring.errors import SparringError

TOWERFALL, DOGFIGHT = "sparring/Towerfall-v0", "sparring/Dogfight-v0"
FORMS = [("flat", "multi_discrete"), ("tokens", "discrete"), ("grid", "continuous")]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def play(env, steps, seed=0):
    env.action_space.seed(seed)
    return [env.step(env.action_space.sample()) for _ in range(steps)]


def same(one, other):
    return data_equivalence(one, other, exact=True)


@pytest.mark.parametrize(("observation", "action"), FORMS)
@pytest.mark.parametrize("name", [TOWERFALL, DOGFIGHT])
def test_gymnasiums_checker_passes(small, name, observation, action):
    env = gymnasium.make(name, observation=observation, action=action, **small).unwrapped
    once = observation == "flat"  # these checks make the environment again
    check_env(env, skip_render_check=not once, skip_close_check=not once)


@pytest.mark.parametrize(
    "observation", ["flat", *(pytest.param(o, marks=pytest.mark.slow) for o in ("tokens", "grid"))]
)
def test_the_batch_plays_as_gymnasiums_own_loop_over_single_matches_does(small, observation):
    settings = small | {"max_deaths": 1, "opponent": "expert", "observation": observation}
    mode = {"autoreset_mode": AutoresetMode.SAME_STEP}
    ours = gymnasium.make_vec(TOWERFALL, 4, **mode, **settings)
    theirs = gymnasium.make_vec(TOWERFALL, 4, "sync", vector_kwargs=mode, **settings)
    assert ours.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
    assert same(ours.reset(seed=3), theirs.reset(seed=3))
    # Nothing is compared until the end, so an array that a later step overwrote would differ.
    played, expected = play(ours, 110), play(theirs, 110)
    for (seen, *numbers, info), (their_seen, *their_numbers, their_info) in zip(
        played, expected, strict=True
    ):
        assert seen in ours.observation_space
        np.testing.assert_equal([seen, numbers], [their_seen, their_numbers])
        assert same(info.pop("final_obs", None), their_info.pop("final_obs", None))
        np.testing.assert_equal({key: info[key] for key in their_info}, their_info)
    assert np.any([step[2] for step in played]) and np.any([step[3] for step in played])


def test_by_default_the_step_after_an_ending_restarts_the_match(small):
    env = gymnasium.make_vec(TOWERFALL, 32, opponent="expert", max_deaths=1, **small)
    assert env.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    env.reset(seed=0)
    alive, arrows, ended, ages = 4, 9, np.zeros(32, bool), np.zeros(32)
    for seen, rewards, terminated, truncated, info in play(env, 120):
        ages = np.where(ended, 0, ages + 1)
        assert (seen[ended][:, [alive, arrows]] == [1, 2]).all() and not rewards[ended].any()
        assert same(terminated, seen[:, alive] == 0) and same(info["_kills"], ~ended)
        assert same(truncated, (ages == 50) & ~terminated) and same(info["deaths"] > 0, terminated)
        ended = terminated | truncated


def test_gymnasiums_vector_wrappers_accept_it(small):
    env = NormalizeObservation(RecordEpisodeStatistics(gymnasium.make_vec(TOWERFALL, 2, **small)))
    env.reset(seed=0)
    steps = play(env, 101)
    assert steps[49][-1]["episode"]["l"].tolist() == steps[100][-1]["episode"]["l"].tolist()
    assert steps[49][-1]["episode"]["l"].tolist() == [50, 50]


def test_with_autoreset_disabled_an_ended_match_waits_for_its_reset(small):
    env = gymnasium.make_vec(TOWERFALL, 3, autoreset_mode="Disabled", **small)
    env.reset(seed=0)
    before, mask = play(env, 10)[-1][0], np.array([False, True, False])
    after, _ = env.reset(options={"reset_mask": mask})
    assert same((before != after).any(axis=1), mask)
    assert same(play(env, 40)[-1][3], ~mask)
    with pytest.raises(gymnasium.error.ResetNeeded, match="reset_mask"):
        play(env, 1)
    env.reset(options={"reset_mask": ~mask})
    assert same(play(env, 10)[-1][3], mask)


def test_a_match_that_the_game_ends_terminates_with_its_own_last_observation(duel):
    env = gymnasium.make(DOGFIGHT, observation="tokens", **duel)
    env.reset(seed=1)
    terminated = truncated = False
    while not (terminated or truncated):
        seen, reward, terminated, truncated, info = env.step([0, 1, 0])
    assert (terminated, truncated, reward) == (True, False, -1)
    assert info == {"kills": 0, "deaths": 1, "result": -1}
    assert seen["tokens"][:, 0].tolist() == [0, 1]
    with pytest.raises(gymnasium.error.ResetNeeded, match="has ended"):
        env.step([0, 1, 0])
    assert env.reset()[0]["tokens"][:, :2].tolist() == [[1, 1], [1, 1]]


def test_seeds_repeat_and_episodes_do_not(small):
    env = gymnasium.make_vec(TOWERFALL, 2, **small)
    first, second, third = (env.reset(seed=seed)[0] for seed in (7, None, None))
    assert same(env.reset(seed=[7, 8])[0], first) and same(env.reset()[0], second)
    assert not same(first, second) and not same(second, third)
    assert env.reset(seed=2**70)[0] in env.observation_space
    for seed in ([1, 5], [1], -1, "7"):
        with pytest.raises(SparringError, match="seed"):
            env.reset(seed=seed)


@pytest.mark.slow
def test_a_network_can_be_the_opponent(small):
    def outcome(opponent):
        env = gymnasium.make_vec(TOWERFALL, 16, opponent=opponent, **small)
        env.reset(seed=0)
        return play(env, 50)[-1]

    last = outcome("champion")
    assert same(last, outcome("champion"))
    assert last[-1]["deaths"].sum() > 2 * outcome("random")[-1]["deaths"].sum() + 3


def test_a_picture_shows_its_own_match(small):
    env = gymnasium.make_vec(TOWERFALL, 2, render_mode="rgb_array", **small)
    alone = gymnasium.make(TOWERFALL, render_mode="rgb_array", **small)
    env.reset(seed=4), alone.reset(seed=5)
    first, second = env.render()
    assert first.dtype == np.uint8 and first.shape[2] == 3
    assert same(second, alone.render()) and not same(first, second)
    play(env, 5)
    assert not same(env.render()[0], first)


@pytest.mark.parametrize(
    ("form", "bad", "words"),
    [
        ("multi_discrete", np.zeros((2, 4), int), "must have the shape (2, 5), not (2, 4)"),
        ("multi_discrete", np.zeros(5, int), "must have the shape (2, 5), not (5,)"),
        ("multi_discrete", np.zeros((2, 5)), "must be of whole numbers, not float64"),
        ("multi_discrete", [[0] * 5, [0, 0, 0, 0, 24]], "at [1, 4] must be from 0 to 23, not 24"),
        ("multi_discrete", np.full((2, 5), 2**32), "must be from 0 to 2, not 4294967296"),
        ("multi_discrete", [[0] * 5, [0]], "must be an array of numbers"),
        ("discrete", [0, -1], "at [1] must be from 0 to 1295, not -1"),
        ("discrete", [True, False], "must be of whole numbers, not bool"),
        ("discrete", None, "must be of whole numbers, not NoneType"),
        ("continuous", np.full((2, 5), np.nan), "must be from -1.0 to 1.0, not nan"),
        ("continuous", np.full((2, 5), 1.5), "must be from -1.0 to 1.0, not 1.5"),
        ("continuous", "left", "must be of real numbers, not str"),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(form, bad, words, small):
    env = gymnasium.make_vec(TOWERFALL, 2, action=form, **small)
    env.reset(seed=0)
    expected = play(env, 3)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=re.escape(words)):
        env.step(bad)
    assert same(play(env, 3), expected)


def test_a_step_or_a_picture_needs_a_reset_first(duel):
    single = gymnasium.make(DOGFIGHT, render_mode="rgb_array", **duel).unwrapped
    for env in (single, gymnasium.make_vec(DOGFIGHT, 2, render_mode="rgb_array", **duel)):
        with pytest.raises(SparringError, match=r"call reset\(\) before render"):
            env.render()
        with pytest.raises(SparringError, match=r"call reset\(\) before step"):
            play(env, 1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"observation": "pixels"},
            "observation=pixels is unknown: use one of flat, tokens, full, grid",
        ),
        ({"oponent": "expert"}, "oponent is not a setting"),
        ({"opponent": "nobody"}, "opponent=nobody is no agent"),
        ({"max_kills": 0}, "max_kills=0 is out of range"),
        ({"max_kills": 1.5}, "max_kills must be a whole number, not 1.5"),
        ({"max_ships": 99}, "max_ships=99 is out of range"),
        ({"match_seconds": "60"}, "match_seconds must be a number"),
        ({"reward": "rich"}, "reward=rich is unknown: use one of sparse, dense"),
        ({"reward": {"kil": 1}}, "reward=kil is unknown"),
        ({"reward": {"kill": np.nan}}, "out of range"),
        ({"num_envs": 0}, "num_envs=0 is out of range"),
        ({"num_envs": 65536, "observation": "grid", "grid_size": 256, "max_ships": 64}, "memory"),
        ({"autoreset_mode": "never"}, "autoreset_mode=never is unknown"),
        ({"render_mode": "ansi"}, "render_mode=ansi is unknown"),
    ],
)
def test_a_bad_setting_is_named(settings, words, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=16 << 30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(SparringError, match=re.escape(words)):
        gymnasium.make_vec(DOGFIGHT, **settings)


PLUG_IN = """
import sys, gymnasium, sparring.envs
from gymnasium.utils.env_checker import check_env

assert {"sparring/Sumo-v0", "sparring/Dodgeball-v0"} <= set(gymnasium.registry)
assert not {"sumo", "dodgeball", "sparring.games.towerfall"} & set(sys.modules)
for observation in ("flat", "tokens", "grid"):
    check_env(gymnasium.make("sparring/Sumo-v0", observation=observation).unwrapped)
settings = {"max_ships": 3, "max_kills": 1, "opponent": "random", "autoreset_mode": "SameStep"}
env = gymnasium.make_vec("sparring/Sumo-v0", 8, **settings)
env.reset(seed=0)
env.action_space.seed(0)
infos = [env.step(env.action_space.sample())[-1] for _ in range(300)]
assert max(info["kills"].max() for info in infos) == 0
assert sum(info["final_info"]["kills"].sum() for info in infos if "final_info" in info) > 0
gymnasium.make("sparring/Sumo-v0", max_deaths=1)
"""


@pytest.mark.slow
def test_a_plug_in_is_registered_unloaded_and_plays(plugins):
    done = subprocess.run([sys.executable, "-c", PLUG_IN], capture_output=True, text=True)
    assert done.stderr.endswith("max_deaths needs the reward term death, which sumo lacks\n")
