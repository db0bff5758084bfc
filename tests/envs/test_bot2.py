"""The expected numbers are worked out by hand, from the tables of docs/environments.md."""

import json
import math
import warnings
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sparring.envs.bot2 import TowerfallEnv, VectorizedTowerfallEnv
from sparring.envs.bot2.observation import occupancy
from sparring.envs.bot2.options import MapEncoding
from sparring.errors import SparringError
from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map

compiles = pytest.mark.slow

LEFT, LEFT_UP, RIGHT, RIGHT_UP, JUMP, JUMP_UP, DIVE, DIVE_UP, AIM = range(9)
DRAW, RELEASE, WAIT = 24, 25, 26
PLAYERS_AT, ARROWS_AT, MAP_AT = 14, 50, 114


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """In the server's format: a floor at y = 400, and a higher one at y = 200."""
    folder = tmp_path_factory.mktemp("meta")
    for name, floor in (("default", 20), ("high", 10)):
        rows = ["B" * 40 if row == floor else "." * 40 for row in range(30)]
        (folder / f"{name}.txt").write_text("\ufeff" + "\r\n".join(rows) + "\r\n\r\n", "utf-8")
        meta = {
            "layout_file": f"{name}.txt",
            "origin_index": {"x": 1, "y": 2},
            "spawn_indices": [{"x": x, "y": floor} for x in (16, 26)],
            "view_size": {"x": 40, "y": 30},
        }
        (folder / f"{name}.json").write_text(json.dumps(meta))
    return folder


def started(folder, count=None, **arguments):
    kind = TowerfallEnv if count is None else VectorizedTowerfallEnv
    env = kind(maps=folder, **arguments, **({} if count is None else {"num_envs": count}))
    env.reset(seed=0)
    return env, env._session.rooms


def play(env, *actions):
    return [env.step(action) for action in actions][-1][0]


def put_arrow(rooms, m, *fields):
    slot = rooms.world.counters[m, s.ARROW_COUNT]
    rooms.world.arrows[m, slot], rooms.world.order[m, slot] = fields, slot
    rooms.world.counters[m, s.ARROW_COUNT] += 1


def shoot(rooms, m, victim):
    """An arrow that hits in the next tick, whichever moves first."""
    x, y = rooms.world.players[m, victim, :2]
    put_arrow(rooms, m, x, y - 30, 0, 50, s.FLYING, 1 - victim, 0)


def random_play(env, steps, seed):
    seen = [env.reset(seed=seed)[0]]
    actions = np.random.default_rng(0).integers(27, size=(steps, 64))
    return np.stack(seen + [env.step(row[: env.num_envs])[0] for row in actions])


def test_a_square_is_solid_if_any_cell_overlaps_it():
    layout = Map("m", (800, 600), (".B..." + "." * 36 + "B", "." * 42, "....B" + "." * 37), ())
    assert np.flatnonzero(occupancy(layout, MapEncoding()) == 1).tolist() == [0, 22]
    # Squares of 30 by 50: the cells span x 20 to 40 at y 0 to 20, and x 80 to 100 at y 40 to 60.
    assert occupancy(layout, MapEncoding(4, 2, 120, 100)).tolist() == [1, 1, 1, 1, -1, -1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_envs": 0}, "num_envs=0 is out of range"),
        ({"num_envs": 2.0}, "num_envs must be a whole number"),
        ({"map": "x"}, "has no map: use .*map_type"),
        ({"map_type": "arena1"}, "map_type=arena1 is unknown: use one of default, high, all"),
        ({"maps": "absent.json"}, "cannot read absent.json"),
        ({"opponent_type": "model"}, "opponent_type=model is no agent"),
        ({"max_episode_steps": 0}, "max_episode_steps=0 is out of range"),
        ({"reward_config": {"kill": 1}}, "reward_config has no kill: use kill_reward"),
        ({"reward_config": {"kill_reward": math.nan}}, "kill_reward=nan is out of range"),
        ({"termination_config": 5}, "termination_config must be bot2's own config"),
        ({"observation_config": {"max_tracked_arrows": -1}}, "max_tracked_arrows=-1 is out"),
        ({"render_mode": "ansi"}, "render_mode=ansi is unknown"),
    ],
)
def test_a_bad_argument_is_named(folder, arguments, message):
    with pytest.raises(SparringError, match=message):
        VectorizedTowerfallEnv(**{"num_envs": 2, "maps": folder} | arguments)


def test_a_folder_of_other_files_is_refused(tmp_path):
    with pytest.raises(SparringError, match=r"has no \.json file"):
        TowerfallEnv(maps=tmp_path)
    (tmp_path / "a.json").write_text('{"layout_file": 3}')
    with pytest.raises(SparringError, match=r"a\.json is not one of go-towerfall's maps"):
        TowerfallEnv(maps=tmp_path)


def test_a_map_that_was_named_but_not_given_is_reported():
    with pytest.warns(UserWarning, match="generated maps, not on tower_1"):
        TowerfallEnv(map_type="tower_1", generated_maps=2)
    with warnings.catch_warnings(action="error"):
        TowerfallEnv(generated_maps=2)


def test_a_step_before_a_reset_is_refused(folder):
    with pytest.raises(gymnasium.error.ResetNeeded, match=r"call reset\(\) before step"):
        VectorizedTowerfallEnv(2, maps=folder).step([0, 0])


@compiles
def test_the_414_numbers_of_a_state(folder):
    env, rooms = started(folder)
    play(env, AIM + 2)
    rooms.world.players[0] = [
        [200, 300, -300, 150, 0, 0, 1, 0.5, 1, 3],
        [500, -100, 0, 0, 1, 4.25, 1, 3, 0, 4],  # dead for 0.75 s
    ]
    put_arrow(rooms, 0, 200, 700, 0, 0, s.GROUNDED, 0, 0)
    put_arrow(rooms, 0, 201, 300, 0, 0, s.GROUNDED, 0, 1)  # spent
    put_arrow(rooms, 0, 120, 360, -500, -500, s.FLYING, 1, 0)
    put_arrow(rooms, 0, 200, 700, 0, 0, s.GROUNDED, 1, 0)
    put_arrow(rooms, 0, 1100, 300, 0, 250, s.FLYING, 0, 0)
    expected = np.zeros(414)
    expected[:11] = -0.5, -0.25, -0.5, 0.25, -0.75, 1, -1, 1, 0, 0.5, -0.5
    expected[14:23] = 0.375, -0.5, 0, 0.5, 0.5, 1, 1, 0.625, 1 - math.atan(4 / 3) / math.pi
    expected[50:58] = -0.1, 0.075, -0.5, -0.5, 0.25, -1, -1, 0.125
    expected[58:66] = 0, 0.5, 0, 0, -1, 1, 1, 0.5
    expected[66:74] = 0, 0.5, 0, 0, -1, 1, -1, 0.5
    expected[74:82] = 1, 0, 0, 0.25, -0.5, -1, 1, 1
    expected[MAP_AT:] = np.repeat([1 if row == 10 else -1 for row in range(15)], 20)
    np.testing.assert_allclose(rooms.observe()[0], expected, atol=1e-6)
    assert not env.reset()[0][ARROWS_AT:MAP_AT].any()


@compiles
def test_other_sizes_of_observation(folder):
    sight = {"max_other_players": 0, "max_tracked_arrows": 1, "include_map": False}
    env, rooms = started(folder, observation_config=sight)
    rooms.world.players[0, 0, :2] = 100, 100
    for x in (500, 300):
        put_arrow(rooms, 0, x, 100, 0, 0, s.GROUNDED, 0, 0)
    assert env.observation_space.shape == (22,)
    assert rooms.observe()[0, PLAYERS_AT:].tolist() == [0.25, 0, 0, 0, -1, 1, 1, 0.25]


@compiles
def test_keys_are_events(folder):
    env, _ = started(folder, opponent_type="none")
    speeds = [
        play(env, key)[2] for key in (LEFT, WAIT, RIGHT_UP, LEFT_UP, RIGHT, LEFT_UP, RIGHT_UP)
    ]
    assert speeds == [-0.5, -0.5, -0.5, 0, 0.5, 0.5, 0]
    for key, speed, jumps in (
        (JUMP, -400, 0),
        (JUMP_UP, -390, 0),
        (DIVE_UP, -380, 0),
        (DIVE, 400, 1),
    ):
        seen = play(env, key)
        assert (seen[3] * 600, seen[8]) == (pytest.approx(speed, abs=10), jumps)
    assert not seen[PLAYERS_AT:MAP_AT].any()


@compiles
@pytest.mark.parametrize("at_origin", [False, True])
def test_an_arrow_flies_where_it_is_aimed(folder, at_origin):
    env, rooms = started(folder, 16, opponent_type="none", release_at_origin=at_origin)
    play(env, AIM + np.arange(16), *[[DRAW] * 16] * 20)
    rooms.world.players[:, 0, :4] = 200, 200, 0, 0
    seen = play(env, [RELEASE] * 16)
    angles = np.full(16, 1.25 * math.pi) if at_origin else np.arange(16) * math.pi / 8
    speed = 20 * math.sqrt(2000 * 0.4 / 2)  # after 20 steps of 20 ms
    expected = speed * np.stack((np.cos(angles), np.sin(angles)), axis=1)
    np.testing.assert_allclose(seen[:, ARROWS_AT + 2 : ARROWS_AT + 4] * 1000, expected, atol=20)
    assert (seen[:, 9] == 0.5).all()


@compiles
def test_the_dead_cannot_aim_and_come_back_aiming_up(folder):
    env, rooms = started(folder, ticks_per_step=10)
    play(env, AIM + 4)
    shoot(rooms, 0, victim=0)
    steps = [env.step(action)[0] for action in (WAIT, *[AIM] * 23, WAIT, WAIT, WAIT)]
    assert {(seen[6], seen[4]) for seen in steps[:24]} == {(1, -0.5)}
    assert (steps[-1][6], steps[-1][4]) == (-1, 0.5)


@compiles
@pytest.mark.parametrize(
    ("endings", "victim", "reason"),
    [
        ({"max_deaths": 1}, 0, "max_deaths"),
        ({"max_opponent_deaths": 1, "target_kills": 1}, 1, "opponent_deaths"),
        ({"target_kills": 1}, 1, "target_kills"),
        ({"target_score_diff": 1}, 0, "score_diff"),
    ],
)
def test_an_episode_ends_and_restarts_in_one_step(folder, endings, victim, reason):
    weights = SimpleNamespace(kill_reward=2, death_penalty=-3, timestep_penalty=-0.25)
    env, rooms = started(folder, 2, termination_config=endings, reward_config=weights)
    rooms.world.players[1, :, s.X] = 100, 700
    before = env.step([WAIT, AIM])[4]
    shoot(rooms, 1, victim)
    seen, rewards, terminated, truncated, infos = env.step([WAIT, WAIT])
    assert rewards.tolist() == [-0.25, 1.75 if victim else -3.25]
    assert (terminated.tolist(), truncated.tolist()) == ([False, True], [False, False])
    running, ended = infos["env_infos"]
    assert (running["termination_reason"], ended["termination_reason"]) == (None, reason)
    assert infos["_episode"] == [None, {"r": 1 if victim else -1, "l": 2, "t": 2}]
    stats = ended["stats"][ended["reset_player_id"]]
    assert (stats.player_name, stats.kills, stats.deaths) == ("MLBot_1", victim, 1 - victim)
    last = ended["terminal_observation"]
    assert last is infos["_terminal_observation"][1] is infos["final_obs"][1]
    assert (last[4], last[PLAYERS_AT + 5 if victim else 6]) == (-1, 1)
    assert (seen[1, 4], seen[1, 6], seen[1, PLAYERS_AT + 5]) == (0.5, -1, -1)
    after = env.step([WAIT, WAIT])[4]
    counts = [
        (i["episode_step"], i["episode_kills"], i["episode_deaths"]) for i in after["env_infos"]
    ]
    assert counts == [(3, 0, 0), (1, 0, 0)]
    assert before["env_infos"][1]["episode_step"] == 1


@compiles
def test_the_time_limit_truncates_even_a_last_death(folder):
    env, rooms = started(folder, termination_config={"max_timesteps": 1, "max_deaths": 1})
    shoot(rooms, 0, victim=0)
    _, reward, terminated, truncated, info = env.step(WAIT)
    assert (reward, terminated, truncated) == (-1.001, False, True)
    assert info["termination_reason"] == "max_timesteps"
    with pytest.raises(gymnasium.error.ResetNeeded, match="has ended"):
        env.step(WAIT)


@compiles
def test_each_episode_shows_its_own_map(folder):
    env, _ = started(folder, 16, map_type="all", max_episode_steps=1)
    for _ in range(3):
        seen = play(env, [WAIT] * 16)
        floors = seen[:, MAP_AT:].argmax(axis=1) // 20
        assert set(floors) == {5, 10}
        np.testing.assert_allclose((seen[:, 1] + 1) * 400, 40 * floors - 40, atol=1e-3)
    assert (env.reset(options={"map_type": "high"})[0][:, MAP_AT + 100] == 1).all()


@compiles
@pytest.mark.parametrize("opponent", ["rule_based", "expert", "champion"])
def test_an_opponent_kills_a_learner_that_stands_still(folder, opponent):
    env, rooms = started(folder, 8, opponent_type=opponent, ticks_per_step=50)
    rooms.world.players[:, :, s.X] = 300, 500
    assert sum(env.step([WAIT] * 8)[1].sum() for _ in range(10)) < -4


@compiles
def test_a_seed_gives_the_same_matches_in_a_batch_of_any_size():
    few, many = (
        VectorizedTowerfallEnv(count, generated_maps=2, max_episode_steps=150) for count in (3, 64)
    )
    seen = random_play(many, 400, seed=5)
    assert np.abs(seen).max() <= 1
    assert np.array_equal(seen[:, :3], random_play(few, 400, seed=5))
    assert not np.array_equal(seen[:, :3], random_play(few, 400, seed=6))


@compiles
def test_a_bad_action_changes_nothing(folder):
    (env, _), (twin, _) = started(folder, 2), started(folder, 2)
    first = play(env, [RIGHT, JUMP])
    for actions in ([0], [[0, 0]], [0, 27], [-1, 0], [0, 2**32], [0.0, 1.0], ["a", "b"], None):
        with pytest.raises(ValueError, match="the action"):
            env.step(actions)
    assert np.array_equal(first, play(twin, [RIGHT, JUMP]))
    assert np.array_equal(play(env, [DRAW, LEFT]), play(twin, [DRAW, LEFT]))
    assert first[0, 7] == -1  # the later step drew the bow, but not in this array


@compiles
def test_gymnasium_makes_checks_and_renders_them(folder):
    server = {"http_url": "unused", "ws_url": "unused", "tick_rate_multiplier": 10.0}
    env = gymnasium.make("sparring/Bot2-v0", maps=folder, render_mode="rgb_array", **server)
    check_env(env.unwrapped)
    batch = gymnasium.make_vec("sparring/Bot2-v0", 2, maps=folder, render_mode="rgb_array")
    assert isinstance(batch, VectorizedTowerfallEnv)
    assert batch.single_observation_space == gymnasium.spaces.Box(-1, 1, (414,))
    assert batch.single_action_space == gymnasium.spaces.Discrete(27)
    batch.reset(seed=0)
    before = batch.render()
    play(batch, *[[JUMP, JUMP]] * 10)
    assert [np.array_equal(*pair) for pair in zip(before, batch.render(), strict=True)] == [
        False
    ] * 2
