"""Worse bots never displace better ones, and a run that ruins its bot fails."""

import json

import pytest
import torch

from sparring.agents.agent import Agent, champion_path, find_weights
from sparring.agents.ratings import Tally
from sparring.agents.registry import Conditions, Registry
from sparring.data.sources import find_data_sets
from sparring.evaluation.verdicts import Referee, is_far_worse
from sparring.games.interface import Batch
from sparring.model.weights import load_policy, save_policy
from sparring.modes.cli import run
from sparring.progress import finish
from sparring.training.divergence import divergence
from sparring.training.run_state import read_status

TOY = [
    *("--config-name", "config_test", "device=cpu", "train.validation.every_steps=0"),
    *("collect.rows=500", "train.rl.steps=4000", "train.evaluation.matches=4"),
]
FURTHER = ("train.run_rl=true", "train.rl.start=best")
UNCHANGED = ("train.run_rl=true", "train.rl.learning_rate=1e-9", "smoke_test=false")


@pytest.fixture
def train(tmp_path):
    def train(*settings, status=0):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        assert run([*TOY, f"out={tmp_path}", f"report={report}", *settings]) == status
        return json.loads(report.read_text()) if report.exists() else None

    return train


@pytest.fixture
def names(tmp_path, game):
    return lambda *names: [find_weights(name, game.spec, tmp_path, "").stem for name in names]


@pytest.mark.parametrize(
    ("metrics", "symptom"),
    [
        ({"approx_kl": 0.02, "clipped_share": 0.3, "action_loss": 6}, None),
        ({"approx_kl": 40, "clipped_share": 0.03}, None),
        ({"approx_kl": 1.7, "clipped_share": 0.46}, "approx_kl 1.7"),
        ({"action_loss": 568}, "action_loss 568"),
        ({"value_loss": float("inf")}, "value_loss became NaN"),
    ],
)
def test_divergence_is_told_from_a_noisy_update(game, metrics, symptom):
    found = divergence(metrics, game.spec)
    assert symptom in found if symptom else found is None


@pytest.mark.parametrize(
    ("score", "far_worse"),
    [((0, 388, 12), True), ((0, 397, 3), False), ((60, 0, 340), True), ((120, 0, 280), False)],
)
def test_far_worse_is_surely_under_a_quarter_of_the_decided(score, far_worse):
    assert is_far_worse(Tally("", "start", *score)) == far_worse


@pytest.mark.slow
def test_a_challenger_must_surely_beat_the_best(game, environment, maps):
    referee = Referee(game, environment, maps, Batch(1, 0))
    levels = {name: Agent(name, driver) for driver, name in enumerate(game.spec.scripted)}
    levels["twin"] = Agent("twin", levels["advanced"].driver)
    for bot, won, reason in (
        ("advanced", True, "it beats beginner"),
        ("chaser", False, "it loses to beginner"),
    ):
        found = finish(referee.challenge(levels[bot], levels["beginner"], Conditions(3, 5)))
        assert found.won == won and reason in found.reason and "3 players, 5 s" in found.reason
    found = finish(referee.challenge(levels["twin"], levels["advanced"], Conditions(99, 5)))
    assert not found.won and "does not surely beat" in found.reason and "99" not in found.reason


@pytest.mark.parametrize(
    ("at_home", "against_expert", "won"),
    [((200, 0, 200), 350, True), ((150, 0, 250), 350, False), ((260, 0, 140), 290, False)],
)
def test_a_win_away_is_not_enough_for_a_bot_that_is_worse_elsewhere(
    game, environment, maps, at_home, against_expert, won
):
    class Scripted(Referee):
        def play(self, first, second, conditions):
            yield from ()
            if second.name == "expert":
                wins = against_expert if first.name == "new" else 350
                return Tally(first.name, "expert", wins, 0, 400 - wins)
            return Tally("new", "old", *(at_home if conditions.seats == 4 else (260, 0, 140)))

    referee = Scripted(game, environment, maps, Batch(1, 0))
    assert finish(referee.challenge(Agent("new", 0), Agent("old", 0), Conditions(4, 60))).won == won


@pytest.mark.slow
def test_smoke_tests_and_diverged_runs_displace_nothing(train, names, tmp_path, game, capsys):
    def everything():
        data = find_data_sets([], tmp_path, "towerfall")
        linked = (tmp_path / "data/bc_pretraining/latest/aggregated_data.h5").samefile(data[0])
        return names("best", "most_recent_rl", "most_recent_bc"), data, linked

    train("train.run_rl=false", "smoke_test=false")
    train(*UNCHANGED, "train.rl.start=champion", "environment.match_seconds=10")
    before = everything()
    assert before[0][:2] == ["ppo_gen_000"] * 2 and before[2]
    capsys.readouterr()

    assert train()["generation"] == "ppo_gen_001"
    said = capsys.readouterr().out
    assert "not the best: it loses to ppo_gen_000" in said and "team1=ppo_gen_001" in said
    assert train(*FURTHER)["generation"] == "ppo_gen_002"
    for wild in (
        (*FURTHER, "train.rl.learning_rate=10", "train.rl.steps=12000"),
        ("train.run_rl=true", "train.rl.policy_type=mlp", "train.rl.learning_rate=10"),
        ("mode=train_wm", "world_model.learning_rate=10", "world_model.epochs=9"),
    ):
        train(*wild, "smoke_test=false", status=1)
        [line] = capsys.readouterr().err.splitlines()
        assert "diverged" in line and "learning_rate" in line
    assert everything() == before


@pytest.mark.slow
@pytest.mark.parametrize("generations", [0, 2])
def test_a_run_that_ends_far_worse_than_it_began_fails(train, names, tmp_path, capsys, generations):
    train(*UNCHANGED, "train.rl.start=champion")
    # With one update to a rollout, no metric shows how far the policy moved.
    ruin = ("train.run_rl=true", "train.rl.start=champion", f"league.generations={generations}")
    ruin += ("train.rl.minibatches=1", "train.rl.learning_rate=1", "train.rl.value_warmup=0")
    for resume in ("false", "true"):
        report = train(*ruin, "smoke_test=false", f"resume={resume}", status=1)
        [line] = capsys.readouterr().err.splitlines()
        assert "far worse than it began" in line and report["generation"] == "ppo_gen_001"
        assert read_status(max((tmp_path / "runs").iterdir())).state == "failed"
    assert names("best", "most_recent_rl") == ["ppo_gen_000"] * 2


@pytest.mark.slow
def test_a_better_bot_takes_the_title_and_one_that_cannot_play_loses_it(
    train, names, tmp_path, game, provenance
):
    dazed = load_policy(champion_path(game.spec), game.spec)
    with torch.no_grad():
        dazed.actor[-1].weight.mul_(0.1)
    save_policy(dazed, tmp_path / "dazed.safetensors", provenance, 0)
    weak, strong = f"train.rl.start={tmp_path / 'dazed.safetensors'}", "train.rl.start=champion"
    for start, best in ((weak, 0), (strong, 1), (weak, 1)):
        train(*UNCHANGED, start)
        assert names("best") == [f"ppo_gen_00{best}"]
    Registry(tmp_path, game.spec).path("ppo_gen_001").write_bytes(b"")
    train(*UNCHANGED, weak)
    assert names("best") == ["ppo_gen_003"]
