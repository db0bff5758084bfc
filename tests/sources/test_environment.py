from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.agents.agent import load_agent
from sparring.core.progress import finish
from sparring.core.source import EnvFactory, Maps
from sparring.core.spaces import Continuous, EntitySet, Head, Image, Integers, Vector
from sparring.core.vec_env import Restorable, Scored, SimulatorConfig
from sparring.errors import SparringError
from sparring.evaluation.matches import play_sides
from sparring.sources.codec import Codec, Misfit
from sparring.sources.environment import EnvironmentSource
from sparring.sources.outside import Hosting
from sparring.sources.registry import load_source
from sparring.sources.rivalry import find_teams
from sparring.sources.spaces import Role, Spaces, describe
from sparring.sources.specs import spec_of

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces

SHAPES = st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple)
LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-3, 3)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 9), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, SHAPES),
    st.builds(spaces.Box, st.sampled_from([-np.inf, -2, 0]), st.sampled_from([1, np.inf]), SHAPES),
    st.builds(spaces.Box, st.just(0), st.just(255), SHAPES, st.just(np.uint8)),
)
KEYS = st.sampled_from(["a", "b c", "b.c", "é", "masks", "state", "1", "observation"])
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(spaces.Dict)
    ),
    max_leaves=4,
)


def codec_of(observation, action, legal_masks=False):
    found = Spaces([Role("agent", describe(observation), describe(action))], legal_masks)
    codec = Codec(Spaces.read(found.text()), 0)
    codec.spec = spec_of("game", found.text())
    return codec


def count_leaves(space):
    if isinstance(space, spaces.Dict):
        return sum(map(count_leaves, space.values()))
    return sum(map(count_leaves, space)) if isinstance(space, spaces.Tuple) else 1


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SPACES, st.integers(0, 99))
def test_any_space_is_observed_whole_and_any_action_lies_in_it(space, seed):
    codec, rng = codec_of(space, space), np.random.default_rng(seed)
    space.seed(seed)
    encoded, zeros = codec.encode([space.sample()], [{}]), codec.spec.zeros(1, 1, "cpu")
    assert len(codec.spec.parts) == count_leaves(space) == len(zeros) - 1
    assert len({head.name for head in codec.spec.heads}) == len(codec.spec.heads)
    for name, like in zeros.items():
        assert name.isidentifier() and name.isascii()
        assert (encoded[name].shape, encoded[name].dtype) == (like.shape[1:], like.numpy().dtype)
    action = [
        rng.integers(h.size) if isinstance(h, Head) else rng.normal(0, 300)
        for h in codec.spec.heads
    ]
    assert space.contains(*codec.decode(np.array([action])))


def test_each_kind_of_space_becomes_its_part_or_head(toy_envs):
    spec = EnvironmentSource(toy_envs.Quiz).spec
    assert spec.parts == {
        "vector": Vector(2),
        "integer": Integers((3,)),
        "things": EntitySet(32, 2),
        "picture": Image(8, 8, 3),
    }
    assert spec.legal_masks and spec.heads[-1] == Continuous("action_1", 0, 4)
    assert [head.size for head in spec.heads] == [2, 3, 2, 2, 4, 2]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-np.inf, np.inf, (-1, 1)), (5, np.inf, (5, 7)), (-np.inf, -5, (-7, -5)), (-9, 3e38, (-1, 1))],
)
def test_a_head_with_one_bound_begins_within_it(low, high, expected):
    [head] = codec_of(spaces.Discrete(2), spaces.Box(low, high, (1,))).spec.heads
    assert (head.low, head.high) == expected


def test_a_mask_is_flat_or_as_gymnasium_nests_it_and_is_never_ignored():
    seen, a, b = spaces.Discrete(2), np.int8([0, 1]), (np.int8([1, 0]), np.int8([0, 0, 1]))
    parts = {"a": seen, "b": spaces.MultiDiscrete([2, 3]), "c": spaces.Box(0, 1)}
    for action, mask in (
        (spaces.Dict(parts), {"b": b, "c": None, "a": a}),
        (spaces.Tuple(parts.values()), (a, b, None)),
        (spaces.Tuple(parts.values()), [0, 1, 1, 0, 0, 0, 1]),
    ):
        legal = codec_of(seen, action, True).encode([0], [{"action_mask": mask}])["legal"][0]
        assert legal.tolist() == [0, 1, 1, 0, 0, 0, 1, 1, 1]
    with pytest.raises(Misfit, match="does not fit the action space: KeyError"):
        codec_of(seen, spaces.Dict(parts), True).encode([0], [{"action_mask": {"a": a}}])
    with pytest.raises(Misfit, match="must come with the first observation too"):
        codec_of(seen, seen).encode([0], [{"action_mask": a}])


def test_a_game_needs_no_metadata_and_ends_when_its_agents_are_gone(toy_envs, envs_of, monkeypatch):
    class Stale(toy_envs.Relay):
        def step(self, actions):
            seen, rewards, terminated, *rest = super().step(actions)
            return seen, rewards, {"runner_0": False} | terminated, *rest

    monkeypatch.delattr(toy_envs.Relay, "metadata")
    env = envs_of(Stale)(SimulatorConfig(1, 0))
    env.reset()
    ends = [bool(env.step(torch.ones(1, 2, 1, dtype=torch.int32)).restarted) for _ in range(5)]
    assert env.spec.name == "stale" and ends == [False] * 4 + [True]


def test_a_picture_is_the_same_with_its_channels_first_or_as_booleans():
    lit = np.random.default_rng(0).random((6, 7, 2)) < 0.5
    for picture in (lit, lit.astype(np.uint8) * 255, lit.transpose(2, 0, 1)):
        space = spaces.Box(0, int(picture.max()), picture.shape, picture.dtype)
        encoded = codec_of(space, spaces.Discrete(2)).encode([picture], [{}])
        assert np.array_equal(encoded["observation"][0], lit * 255)


def test_a_seat_that_leaves_waits_and_a_time_limit_keeps_the_last_observation(toy_envs, envs_of):
    env = envs_of(toy_envs.Relay)(SimulatorConfig(2, 0))
    assert not isinstance(env, Scored | Restorable) and env.reset()["masks"].all()
    found = []
    for _ in range(6):
        step = env.step(torch.ones(2, 2, 1, dtype=torch.int32))
        found.append([each[1].tolist() for each in (*step[1:5], step.observation["masks"][..., 0])])
    no, yes = False, True
    assert found == [
        [[1, 1], [no, no], [no, no], no, [yes, yes]],
        [[1, 1], [yes, no], [no, no], no, [no, yes]],
        [[0, 1], [yes, no], [no, no], no, [no, yes]],
        [[0, 1], [yes, no], [no, no], no, [no, yes]],
        [[0, 1], [yes, no], [no, yes], yes, [yes, yes]],
        [[1, 1], [no, no], [no, no], no, [yes, yes]],
    ]
    assert step.last_observation["observation"][:, 1].tolist() == [[5], [5]]


def test_a_copy_is_the_same_in_a_batch_of_any_size(toy_envs, envs_of):
    envs = envs_of(toy_envs.Quiz)
    whole, part = envs(SimulatorConfig(5, 3)), envs(SimulatorConfig(2, 3, first_match=3))
    torch.testing.assert_close(whole.reset().map(lambda each: each[3:]), part.reset())
    assert len(whole.latest.observation["vector"].unique()) == 10


def test_the_time_limit_is_the_environments_own_unless_one_is_set(envs_of):
    envs = envs_of(lambda: gymnasium.make("Pendulum-v1"))
    assert (envs.spec.name, envs.decisions, envs.has_winner) == ("pendulum-v1", 200, False)
    env = envs.changed(match_seconds=2)(SimulatorConfig(1, 0))
    env.reset()
    assert [bool(env.step(torch.zeros(1, 1, 1)).truncated) for _ in range(4)] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("seen", "reward", "cause"),
    [
        ([0, 0, 0], 0, "`observation` does not fit"),
        ([0, np.nan], 0, "NaN"),
        ([0, 0], np.inf, "reward"),
    ],
)
def test_what_does_not_fit_its_space_is_named(toy_envs, envs_of, seen, reward, cause):
    class Broken(toy_envs.Cue):
        def step(self, action):
            return np.array(seen), reward, False, False, {}

    env = envs_of(Broken)(SimulatorConfig(1, 0))
    env.reset()
    with pytest.raises(SparringError, match=f"broken, copy 0, step 1: .*{cause}"):
        env.step(torch.zeros(1, 1, 1, dtype=torch.int32))


def test_one_object_cannot_be_every_copy(toy_envs):
    cue, relay = toy_envs.Cue(), toy_envs.Relay()
    for make in (lambda: cue, lambda: gymnasium.Wrapper(cue), lambda: relay):
        with pytest.raises(SparringError, match="make a new one in each call"):
            EnvironmentSource(make)


def test_a_game_does_not_take_the_name_of_an_installed_one(toy_envs):
    assert EnvironmentSource(type("Towerfall", (toy_envs.Cue,), {})).spec.name == "towerfall-env"


def test_what_is_no_environment_is_refused():
    with pytest.raises(SparringError, match="dict is no Gymnasium"):
        EnvironmentSource(dict)
    with pytest.raises(SparringError, match=r"Graph.* is not supported: use Box"):
        describe(spaces.Graph(spaces.Discrete(2), None))


def test_an_agent_that_comes_back_is_marked_as_new(toy_envs, envs_of):
    env = envs_of(toy_envs.Latecomer)(SimulatorConfig(1, 0))
    env.reset()
    found = []
    for _ in range(4):
        seen = env.step(torch.ones(1, 2, 1, dtype=torch.int32)).observation
        found.append((bool(seen["masks"][0, 0]), bool(seen["joined"][0, 0])))
    assert found == [(True, False), (False, False), (True, True), (True, False)]


def test_agents_with_other_spaces_have_roles_and_rivals_have_teams(toy_envs):
    hunt, relay = EnvironmentSource(toy_envs.Hunt), EnvironmentSource(toy_envs.Relay)
    assert [role.name for role in hunt.spec.roles] == ["fox", "hare"] and not relay.spec.roles
    assert (hunt.teams(2), relay.teams(2)) == ([0, 1], [0, 0])
    assert EnvironmentSource(toy_envs.Hunt, hosting=Hosting(teams=[7, 7])).teams(2) == [0, 0]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 1), min_size=2, max_size=6), st.integers(0, 99))
def test_teams_are_found_from_who_loses_when_another_gains(teams, seed):
    rng, sides = np.random.default_rng(seed), np.array(teams) == teams[0]
    goals = rng.choice([-1, 0, 0, 0, 1], (200, 1))
    assert find_teams(goals * np.where(sides, 1, -2)) == (~sides).astype(int).tolist()
    assert set(find_teams(rng.normal(size=(200, len(teams))))) == {0}


def test_a_games_own_vector_form_is_used_in_training_and_loses_no_reward(new_children):
    source = load_source("gym:CartPole-v1")
    envs = EnvFactory(source, source.default_environment(), Maps())
    env, rewards, decisions = envs(SimulatorConfig(4, 0, stagger=True)), 0, 0
    seen = env.reset()
    assert not new_children()
    for _ in range(50):
        decisions += int(seen["masks"].sum())
        rewards += float(env.step(torch.ones(4, 1, 1, dtype=torch.int32)).rewards.sum())
    assert 150 < rewards == decisions < 200


@pytest.mark.parametrize("copies", [1, 3, 16])
def test_each_side_is_played_as_often_by_any_number_of_copies(toy_envs, copies):
    source = EnvironmentSource(toy_envs.Hunt, hosting=Hosting(copies=copies, teams=[0, 1]))
    envs = EnvFactory(source, source.default_environment(), Maps())
    bot = load_agent("random", source.spec, Path())
    sides = finish(play_sides(envs, (bot, bot), SimulatorConfig(50, 0)))
    assert [len(sides[team]) for team in range(2)] == [25, 25]
