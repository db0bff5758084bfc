from dataclasses import replace

import numpy as np
import pytest
import torch

from sparring.agents.agent import Agent, load_agent
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.evaluation import matches
from sparring.evaluation.matches import play_matches
from sparring.evaluation.results import MatchResult, summarize, wilson


def test_the_wilson_interval_has_its_known_values():
    assert wilson(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson(1, 45) == pytest.approx((0.9213, 1), abs=1e-4)


def test_a_draw_is_not_a_win_and_no_kills_give_no_share():
    summary = summarize([MatchResult(1, 3, 0), MatchResult(0, 1, 1), MatchResult(-1, 0, 3)] * 2)
    assert (summary.wins, summary.draws, summary.losses) == (2, 2, 2)
    assert (summary.win_rate, summary.kill_share) == (1 / 3, 0.5)
    assert str(summarize([MatchResult(0, 0, 0)])).endswith("no kills")


def test_the_kill_share_interval_covers_the_truth_although_kills_come_in_runs():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        kills = rng.binomial(10, rng.beta(1.4, 0.6, size=60))
        low, high = summarize([MatchResult(0, k, 10 - k) for k in kills]).kill_share_interval
        covered.append(low <= 0.7 <= high)
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize("maps_in_turn", [1, 2, 3, 4, 256])
def test_team1_takes_each_side_of_each_map(game, maps_in_turn):
    ours = game.team1_seats(2, torch.arange(200 * maps_in_turn)).view(200, maps_in_turn, 2)
    assert (ours.sum(dim=2) == 1).all()
    assert ((ours[..., 0].float().mean(dim=0) - 0.5).abs() < 0.2).all()


def test_results_do_not_depend_on_how_many_matches_fit_at_once(
    game, environment, maps, tmp_path, monkeypatch
):
    teams = load_agent("Scripted", game.spec, tmp_path), load_agent("beginner", game.spec, tmp_path)
    together = finish(
        play_matches(EnvFactory(game, environment, maps), teams, SimulatorConfig(50, 0))
    )
    monkeypatch.setitem(matches.SEATS_AT_ONCE, "cpu", 32)
    assert (
        finish(play_matches(EnvFactory(game, environment, maps), teams, SimulatorConfig(50, 0)))
        == together
    )
    assert all(r.result == np.sign(r.kills - r.other_kills) for r in together)


def test_either_team_may_be_neural_with_any_number_of_players(
    game, environment, maps, model, tmp_path
):
    untrained, expert = Agent("new", EXTERNAL, model), load_agent("expert", game.spec, tmp_path)
    environment = replace(environment, max_ships=3, match_seconds=12)
    first, second = (
        summarize(
            finish(play_matches(EnvFactory(game, environment, maps), teams, SimulatorConfig(40, 0)))
        )
        for teams in ((expert, untrained), (untrained, expert))
    )
    assert first.win_rate > 0.8 and second.win_rate < 0.1
