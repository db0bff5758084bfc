import copy
import functools
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
import torch

from sparring.agents.agent import Agent
from sparring.agents.ratings import Tally
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK, Registry
from sparring.config.compose import load_config
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXTERNAL, SimulatorConfig
from sparring.games.registry import load_game
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import load_policy
from sparring.training.league.exploiters import Exploiters
from sparring.training.league.league import Findings, League, verdict_of
from sparring.training.league.pool import ExploiterConfig, choose_opponents
from sparring.training.ppo.trainer import Trainer

SETTINGS = "league.generations=4 league.pool_size=2 league.enemies=[1,3] league.matches=8"
PPO = "steps=4000 matches=12 segment=8 minibatches=2 rewards.preset=dense"
VERDICTS = [PROMOTED, KEPT, PROMOTED, ROLLED_BACK]


@pytest.fixture(scope="module")
def config():
    return load_config("config", [*SETTINGS.split(), *(f"train.rl.{e}" for e in PPO.split())])


@pytest.mark.parametrize(
    ("against_best", "against_older", "verdict"),
    [
        ((60, 100, 39), (50, 0, 50), PROMOTED),
        ((59, 0, 41), (90, 0, 10), KEPT),
        ((3, 0, 0), (9, 0, 0), KEPT),
        ((0, 400, 0), (9, 0, 0), KEPT),
        ((90, 0, 10), (39, 0, 61), KEPT),
        ((39, 0, 61), (90, 0, 10), ROLLED_BACK),
    ],
)
def test_only_a_sure_result_decides(against_best, against_older, verdict):
    results = [Tally("", "best", *against_best), Tally("", "older", *against_older)]
    assert verdict_of([*results, Tally("", "expert", 0, 0, 99)], ["older", "best"]) == verdict
    assert verdict_of(results, []) == PROMOTED


def test_opponents_are_chosen_in_turn_at_random_or_by_who_wins(config):
    pool, levels = [Agent(name, EXTERNAL) for name in "abcd"], [Agent("expert", 5)]
    rates = {"a": 0.9, "b": 0.9, "c": 0.9, "d": 0.1, "expert": 1.0}

    def chosen(selection, at_once, number):
        league = replace(config.league, selection=selection, at_once=at_once)
        mix = choose_opponents(league, levels, pool, rates, 0, number)
        return {agent.name: share for agent, share in mix}

    assert [list(chosen("in_turn", 1, number))[2:] for number in range(5)] == [[n] for n in "abcda"]
    for selection, expected in (("random", 50), ("hardest", 192)):
        counts = Counter(name for number in range(200) for name in chosen(selection, 1, number))
        assert counts["d"] == pytest.approx(expected, abs=14) and counts["expert"] == 200
    shares = chosen("hardest", 4, 0)
    assert shares["d"] == pytest.approx(0.25 * 0.811 / 0.844) and sum(
        shares.values()
    ) == pytest.approx(1)


def test_enemies_give_each_games_own_sizes(config):
    assert config.league.seats(load_game("towerfall"), 2) == [2, 3, 4]
    assert config.league.seats(load_game("dogfight"), 8) == [2, 4, 6]


@pytest.fixture
def league(game, environment, maps, provenance, config, tmp_path):
    """Runs a league whose verdicts are set, since such short training proves nothing."""
    brief, registry = replace(environment, match_seconds=1), Registry(tmp_path, game.spec)
    register = functools.partial(registry.add, provenance=provenance, run="run")

    def run(resumed=None, seats=None, **changes):
        torch.manual_seed(0)
        policy = Mlp(game.spec, ModelConfig(16, 1))
        trainer = Trainer(policy, SimulatorConfig(1, 0), config.train.rl.ppo(), True)
        arena = EnvFactory(game, brief, maps), SimulatorConfig(1, 1)
        stage = League(trainer, *arena, replace(config.league, **changes), register, None, seats)
        verdicts = VERDICTS[resumed["standing"]["number"] if resumed else 0 :]
        with mock.patch("sparring.training.league.league.verdict_of", side_effect=verdicts):
            steps = stage.run(config.train.rl.steps, resumed)
            return policy, [(p, copy.deepcopy(p.state())) for p in steps if p.state]

    return run, registry


@pytest.mark.slow
def test_a_league_keeps_its_best_and_resumes_from_anywhere(league, game):
    run, registry = league
    policy, whole = run()
    made = registry.generations()
    assert [each.verdict for each in made] == VERDICTS
    assert [each.parent for each in made] == [None, "ppo_gen_000", "ppo_gen_001", "ppo_gen_002"]
    assert [each.steps for each in made] == [p.done for p, _ in whole if p.stage == "league"]
    met = [{tally.second for tally in each.results if tally.first == each.id} for each in made]
    assert met[2:] == [{"random", "ppo_gen_000"}, {"random", "ppo_gen_000", "ppo_gen_002"}]
    best = load_policy(registry.path("ppo_gen_002"), game.spec).state_dict()
    torch.testing.assert_close(policy.state_dict(), best, atol=0, rtol=0)
    torch.testing.assert_close(whole[-1][1]["trainer"]["policy"], best, atol=0, rtol=0)

    ends = [at for at, (progress, _) in enumerate(whole) if progress.stage == "league"]
    for stop in (ends[1] - 1, ends[2], ends[2] + 1):
        again, rest = run(whole[stop][1])
        assert [progress for progress, _ in rest] == [progress for progress, _ in whole[stop + 1 :]]
        torch.testing.assert_close(again.state_dict(), best, atol=0, rtol=0)
    assert len(registry.generations()) == 4


@pytest.mark.slow
def test_a_level_joins_once_the_one_before_is_beaten(league):
    run, _ = league
    for advance_at, expected in ((1.0, {"chaser"}), (0.0, {"chaser", "expert"})):
        _, whole = run(
            generations=1,
            curriculum=["chaser", "expert"],
            advance_at=advance_at,
            selection="in_turn",
        )
        names = (name for name in whole[0][0].metrics if name.startswith("reward_vs_"))
        assert {name.removeprefix("reward_vs_") for name in names} == expected


@pytest.mark.slow
def test_exploiters_share_the_steps_join_the_pool_and_resume_from_anywhere(league, config):
    run, registry = league
    exploiters = ExploiterConfig(step_share=0.25, match_share=1, lifetime=2)
    settings = {"seats": [2, 4, 8], "exploiters": exploiters, "try_likeliest": True}
    policy, whole = run(**settings)
    steps, own, behind = 0, Counter(), []
    for progress, _ in whole:
        own[progress.stage], steps = own[progress.stage] + progress.done - steps, progress.done
        behind += [own[None]] * (progress.stage == "league")
    assert 1000 <= own["exploiter"] < 1000 + 4 * 12 * 8 and own[None] >= 3000 and not own["league"]
    assert [each.steps for each in registry.generations()] == behind

    def met(stage):
        names = (n for p, _ in whole if p.stage == stage for n in p.metrics if "reward_vs_" in n)
        return {name.removeprefix("reward_vs_") for name in names}

    assert met("exploiter") == {"main"}
    assert {"exploiter_000", "exploiter_001", "exploiter_002"} < met(None)
    assert [name for name, _ in whole[-1][1]["exploiters"]["pool"]] == [
        "exploiter_002",
        "exploiter_003",
    ]
    assert not any("exploiter" in tally.second for tally in registry.tallies())
    for line in (progress for progress, _ in whole if progress.stage == "league"):
        assert {"win_rate_with_4_seats", "win_rate_with_8_seats"} < line.metrics.keys()
        assert "its exploiter" in line.note

    # The main agent stands still while an exploiter learns.
    first = next(at for at, (progress, _) in enumerate(whole) if progress.stage == "exploiter")
    before, during = whole[first - 1][1]["trainer"]["policy"], whole[first + 1][1]
    torch.testing.assert_close(during["trainer"]["policy"], before, atol=0, rtol=0)
    assert not all(map(torch.equal, during["exploiter"]["policy"].values(), before.values()))

    ends = [at for at, (progress, _) in enumerate(whole) if progress.stage == "league"]
    for stop in (ends[0] + 1, ends[1] - 2, ends[2] - 1, ends[2]):
        again, rest = run(whole[stop][1], **settings)
        assert [progress for progress, _ in rest] == [progress for progress, _ in whole[stop + 1 :]]
        torch.testing.assert_close(again.state_dict(), policy.state_dict(), atol=0, rtol=0)
        ours, theirs = (each[-1][1]["exploiters"]["pool"][-1][1] for each in (rest, whole))
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_an_exploiter_is_reset_at_the_end_of_its_life_or_once_it_wins(
    game, environment, maps, config
):
    ppo = replace(config.train.rl.ppo(), learning_rate=1e-9)
    main = Trainer(Mlp(game.spec, ModelConfig(16, 1)), SimulatorConfig(1, 0), ppo, True)
    exploiters, origins = Exploiters(ExploiterConfig(0.2, lifetime=3), 6, 2), []
    for number, won in enumerate((False, False, False, False, True, False)):
        main.policy.critic.bias.data.fill_(number)
        agent = finish(exploiters.train(main, EnvFactory(game, environment, maps), number, 1, None))
        origins.append(round(agent.policy.critic.bias.item()))
        exploiters.add(agent, won)
    assert origins == [0, 0, 0, 3, 3, 5]


def test_exploitability_is_the_exploiters_share_of_the_decided_matches():
    found, drawn = Findings(), Findings()
    found.add_exploitability(Tally("", "exploiter_000", 30, 300, 70))
    drawn.add_exploitability(Tally("", "exploiter_000", 0, 400, 0))
    assert list(found.metrics.values()) == pytest.approx([0.7, 0.604, 0.781], abs=1e-3)
    assert found.notes == ["its exploiter wins 70% of 100 decided"] and not drawn.metrics
