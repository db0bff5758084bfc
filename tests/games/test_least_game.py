"""Kit games with one seat or one team, no expert and no positions, wherever a game is used."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

from sparring.cli.main import run
from sparring.contract.checks import CHECKS, transitions
from sparring.contract.trial import Skipped, Trial
from sparring.core.source import EnvironmentConfig, Maps
from sparring.core.vec_env import SimulatorConfig
from sparring.envs import parallel_env
from sparring.envs.single import SingleMatch
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.open_world import OpenWorlds
from sparring.games.registry import load_game
from sparring.games.transitions import transitions_of
from sparring.replays.storage import load_replay
from sparring.viewer.hud import result_of
from sparring.viewer.screen import find_display
from sparring.viewer.spectator import spectate
from sparring.viewer.window import Window

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("plugins")]
DECISIONS = 21


def command(out, *arguments):
    assert run([f"out={out}", f"report={out / 'report.json'}", *arguments]) == 0
    return json.loads((out / "report.json").read_text())


def test_the_answer_alone_is_rewarded_and_nobody_wins():
    game = load_game("recall")
    environment = game.default_environment()
    env = game.vec_env(environment, game.maps(environment, 0, False), SimulatorConfig(64, 0))
    assert game.spec.scripted == ("random",) and not game.has_winner(1)
    assert transitions_of(env) is None
    assert replace(game, levels={"expert": 1}).spec.scripted == ("random",)
    cues = (env.reset()["private"] > 0).int()
    assert 16 < cues.sum() < 48
    for decision in range(1, DECISIONS + 1):
        step = env.step(torch.ones_like(cues))
        assert step.terminated.all() == step.restarted.any() == (decision == DECISIONS)
        assert decision == DECISIONS or not (
            step.observation["private"].any() or step.rewards.any()
        )
    assert torch.equal(step.rewards, cues[..., 0].float()) and not env.results.any()


@pytest.mark.parametrize("name", ["recall", "chorus"])
def test_it_keeps_the_contract_and_skips_what_it_lacks(name):
    game = load_game(name)
    trial = Trial(game, game.default_environment())
    for check in set(CHECKS) - {transitions}:
        check(trial)
    with pytest.raises(Skipped, match="the game has none"):
        transitions(trial)


def test_a_game_needs_only_three_methods():
    kit, world = load_game("recall"), OpenWorlds([(800, 600)])

    class Least(Game):
        spec = kit.spec

        def default_environment(self):
            return EnvironmentConfig(1, [800, 600], 3)

        def simulator(self, environment, maps, config):
            return kit.simulator(environment, world, config)

        def observe(self, snapshot, maps):
            return kit.observe(snapshot, world)

    game = Least()
    trial = Trial(game, game.default_environment())
    assert type(trial.maps) is Maps
    for check in set(CHECKS) - {transitions}:
        check(trial)
    game.spec = replace(kit.spec, player_fields=("x", "y", "vx", "vy"))
    with pytest.raises(SparringError, match="has no `maps`"):
        game.view()


@pytest.mark.parametrize("name", ["recall", "chorus"])
@pytest.mark.parametrize("observation", ["flat", "tokens", "full"])
def test_it_is_a_gymnasium_and_a_pettingzoo_environment(name, observation):
    check_env(SingleMatch(name, observation=observation), skip_render_check=True)
    parallel_api_test(parallel_env(name, observation=observation), 50)


def test_stable_baselines_is_told_of_no_success():
    sb3 = pytest.importorskip("sparring.envs.sb3", exc_type=SparringError)
    env = sb3.SparringVecEnv("recall", 8)
    cues = env.reset()[:, -1:] > 0
    for _ in range(DECISIONS):
        _, rewards, dones, infos = env.step(cues.astype(int))
    assert dones.all() and rewards.tolist() == [1] * 8
    assert set(infos[0]) == {"kills", "terminal_observation", "TimeLimit.truncated"}


def test_a_game_renders_with_a_drawing_or_without():
    env = SingleMatch("chorus", render_mode="rgb_array")
    env.reset(seed=0)
    assert env.render().shape == (600, 800, 3) and env.render().max() == 255
    plain = SingleMatch("recall", render_mode="rgb_array")
    plain.reset(seed=0)
    assert plain.render().max() > 200  # the writing of its fields
    with pytest.raises(SparringError, match="no x, y, vx and vy, which observation=grid needs"):
        SingleMatch("chorus", observation="grid")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("game=chorus mode=play replay.export=a.gif play.physics=world_model", "no transitions"),
        ("game=chorus mode=play replay.export=a.gif play.model=champion", "no transitions"),
    ],
)
def test_what_it_cannot_serve_is_refused_first(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert run(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())


def test_a_match_with_no_winner_is_recorded_and_reported_by_its_return(tmp_path):
    asked = "game=chorus", "replay.save=true", "replay.height=128"
    report = command(tmp_path, "mode=play", *asked, f"replay.export={tmp_path / 'a.gif'}")
    replay = load_replay(tmp_path / report["replays"][0])
    score = replay.moments[-1].scores.sum()
    assert (report["episodes"], report["mean_return"]) == (1, score / 2) and "wins" not in report
    assert len(replay.moments) == DECISIONS + 1 and result_of(replay)[0] == f"Score: {score}"
    assert [shape.text for shape in replay.draw(0.55)] == ["15 to go"]
    assert (tmp_path / "a.gif").stat().st_size > 1000


def test_a_person_plays_it_in_the_window(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("sparring.viewer.screen.Screen.wait", lambda _: 0.1)
    asked = "game=chorus", "human_player=true", "matches=2"
    report = command(tmp_path, "mode=play", *asked, "play.overlays=true")
    assert report["episodes"] == 2 and 0 <= report["mean_return"] <= 1


def test_a_collection_by_a_bot_can_be_watched(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("sparring.viewer.screen.Screen.wait", lambda _: 0.1)
    game, shown = load_game("chorus"), []
    environment = game.default_environment()
    env = game.vec_env(environment, game.maps(environment, 0, False), SimulatorConfig(2, 0))
    find_display()
    with closing(Window("", None, speed=8)) as window:
        after_step = spectate(window, env)
        for _ in range(DECISIONS + 1):
            env.step(None)
            after_step()
            shown.append(window.playhead.replay)
    assert shown[0] is shown[-2] and shown[0].results == [0, 0] and shown[0].names == ["bot"] * 2
    assert shown[-1].results is None
