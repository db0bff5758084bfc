"""Each form of observation, action, reward and ending gives the right values."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from sparring.agents.encodings import flat_observation
from sparring.core.vec_env import SimulatorConfig
from sparring.envs.grid import CHANNELS, Grid
from sparring.envs.observations import Flat, MatchStates, Tokens
from sparring.envs.vector import VectorMatches
from sparring.errors import SparringError
from sparring.games.interface import GameObservation
from sparring.games.registry import load_game
from sparring.games.towerfall.controller import LIFT_DEGREES


def moment_of(simulator):
    players, projectiles, _, map_ids = simulator.snapshot
    return MatchStates(
        *(t.numpy() for t in (*simulator.observation, players, projectiles, map_ids))
    )


def played(actions, **settings):
    env = VectorMatches("towerfall", len(actions[0]), **settings)
    env.reset(seed=0)
    return [env.step(each) for each in actions]


@pytest.fixture
def choices():
    """For 50 steps of 16 matches."""
    return np.random.default_rng(0).integers([3, 3, 2, 3, 24], size=(50, 16, 5))


@pytest.mark.parametrize(("name", "seats"), [("towerfall", 2), ("towerfall", 5), ("dogfight", 4)])
def test_flat_and_token_observations_are_what_an_agent_is_given(environment, maps, name, seats):
    game, environment = load_game(name), replace(environment, max_ships=seats, match_seconds=60)
    maps = maps if name == "towerfall" else game.maps(environment, 0, False)
    simulator = game.simulator(environment, maps, SimulatorConfig(32, 0))
    simulator.drivers.fill_(game.spec.scripted.index("expert"))
    for _ in range(40 if name == "towerfall" else 300):
        simulator.step()
    seen, moment = simulator.observation, moment_of(simulator)
    assert not seen.masks.any(dim=2).all()  # somebody is out of play
    flat = Flat(game.spec)(moment, range(seats))
    assert torch.equal(torch.from_numpy(flat), flat_observation(seen, public=True))
    tokens = Tokens(game.spec, seats)(moment, [0, 1])
    turned = torch.cat((seen.edges[:, 1, :seats].roll(-1, 1), seen.edges[:, 1, seats:]), dim=1)
    assert np.array_equal(tokens["edges"][:, 1], turned)
    assert np.array_equal(tokens["tokens"][:, 1], seen.tokens.roll(-1, 1))
    assert np.array_equal(tokens["masks"][:, 1], seen.masks[:, 1])
    full = Tokens(game.spec, seats, full=True)(moment, [1])["edges"][:, 0]
    turned = torch.cat((seen.edges[:, :, :seats].roll(-1, 2), seen.edges[:, :, seats:]), dim=2)
    assert np.array_equal(full, turned.roll(-1, 1))


@pytest.mark.parametrize("seats", [1, 2, 4])
def test_changing_what_a_seat_cannot_see_changes_none_of_its_observations(seats):
    game, rng = copy.copy(load_game("dogfight")), np.random.default_rng(seats)
    game.spec = replace(game.spec, public=False)
    maps = game.maps(game.default_environment(), 0, False)
    like = GameObservation.zeros(game.spec, 64, seats, torch.device("cpu"))
    shapes = *(part.shape for part in like), (64, seats, 12), (64, 0, 5)
    one, other = (
        MatchStates(*(rng.random(s, np.float32) for s in shapes), np.zeros(64, int)) for _ in "ab"
    )
    present = rng.random(like.edges.shape[::2]) < 0.5
    present[:, 0] = True
    for moment in (one, other):
        moment.players[...] *= 1000
        moment.edges[:, 0, :, 0] = present
    one, other = (each._replace(masks=np.ones(like.masks.shape, bool)) for each in (one, other))
    other.edges[:, 0][present] = one.edges[:, 0][present]
    for name in ("tokens", "players"):
        getattr(other, name)[present[:, :seats]] = getattr(one, name)[present[:, :seats]]
    seen = GameObservation(*map(torch.from_numpy, one[:4]))
    assert np.array_equal(Flat(game.spec)(one, [0])[:, 0], flat_observation(seen)[:, 0])
    for encoder in (Flat(game.spec), Tokens(game.spec, seats), Grid(game, maps, seats, 16)):
        np.testing.assert_equal(encoder(one, [0]), encoder(other, [0]))


def test_the_grid_puts_each_thing_in_its_cell(game, environment, maps):
    layout = replace(maps.maps[0], size=(400, 400), rows=("." * 20,) * 19 + ("B" * 20,))
    layout = replace(layout, spawns=((100.0, 100.0),))
    maps = game.read_maps([layout.to_json()], "")
    moment = moment_of(
        game.simulator(replace(environment, max_ships=3), maps, SimulatorConfig(1, 0))
    )
    moment.players[0, :, :4] = [[10, 50, 300, 0], [-30, 430, 0, -100], [200, 200, 0, 0]]
    moment.masks[0] = [[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [0] * 5]
    moment.projectiles[0, 3, :4] = [130, 90, -900, 0]
    first, second = Grid(game, maps, 3, 12)(moment, [0, 1])[0]  # a cell is 40 pixels, from -40

    def cells(grid, channel):
        plane = grid[CHANNELS.index(channel)]
        return {tuple(at): plane[tuple(at)] for at in np.argwhere(plane).tolist()}

    assert cells(first, "walls") == {(10, column): 128 for column in range(1, 11)}
    assert cells(first, "own") == cells(second, "enemies") == {(2, 1): 255}
    assert cells(first, "enemies") == cells(second, "own") == {(11, 0): 255}
    assert cells(first, "projectiles") == {(3, 4): 255}
    motion = [cells(first, way) for way in ("right", "left", "down", "up")]
    assert motion == [{(2, 1): 128}, {(3, 4): 191}, {}, {(11, 0): 64}]
    assert first[len(CHANNELS) :].mean(axis=(1, 2)).tolist() == [255, 255, 0, 0, 0]


def test_the_three_forms_of_an_action_play_alike(small, choices):
    sizes, choices = (3, 3, 2, 3, 24), choices[:12]
    numbers = np.ravel_multi_index(np.moveaxis(choices, 2, 0), sizes).astype(np.uint16)
    values = (2 * choices + 1) / sizes - 1
    values[..., 4] = np.take(LIFT_DEGREES, choices[..., 4]) / 180
    rewards = []

    def run(actions, form):
        steps = played(actions, action=form, reward={"shot": 1}, **small)
        rewards.append(sum(step[1].sum() for step in steps))
        return np.array([step[0] for step in steps])

    expected = run(choices, "multi_discrete")
    assert np.array_equal(run(numbers, "discrete"), expected)
    assert np.allclose(run(values, "continuous"), expected, atol=0.01) and rewards[-1] > 16
    values[..., 4] += 1 / 180  # far less than lies between two choices of the head
    assert not np.allclose(run(values, "continuous"), expected, atol=1e-4)


def test_a_preset_its_weights_and_a_function_give_the_same_reward(small, choices):
    def dense(step):
        terms = step.terms
        assert np.array_equal(step.own["x"], step.players["x"][np.arange(16), step.seat])
        assert np.array_equal(step.reward, terms["kill"] - terms["death"])
        return step.reward - 0.02 * terms["shot"] + 0.05 * (terms["pickup"] + terms["pressure"])

    weights = {"shot": -0.02, "pickup": 0.05, "pressure": 0.05}
    preset, weighted, own, sparse = (
        np.array([step[1] for step in played(choices, reward=each, opponent="expert", **small)])
        for each in ("dense", weights, dense, "sparse")
    )
    assert np.array_equal(preset, weighted) and np.allclose(preset, own)
    assert {-1, 0} <= set(sparse.flat) <= {-1, 0, 1} and not np.allclose(preset, sparse)


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda step: 1.0, r"shape \(2,\)"), (lambda step: step.reward + np.nan, "NaN")],
)
def test_a_reward_function_must_return_a_number_for_each_seat(duel, function, words):
    env = VectorMatches("dogfight", 2, reward=function, **duel)
    env.reset(seed=0)
    with pytest.raises(SparringError, match=words):
        env.step(np.zeros((2, 3), int))
    with pytest.raises(SparringError, match="call reset"):
        env.step(np.zeros((2, 3), int))


def test_an_episode_terminates_at_its_count_of_kills(small):
    hold, shoot = ([[0, 0, bow, 0, 12]] * 64 for bow in (1, 0))
    steps = played(([hold] * 11 + [shoot]) * 4, max_kills=1, **small)
    for _, _, terminated, _, info in steps:
        assert np.array_equal(terminated, info["kills"] == 1)
    assert sum(step[2].sum() for step in steps) > 3
