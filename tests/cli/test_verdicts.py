"""Worse bots never displace better ones, and a run that ruins its bot fails."""

import json
import shutil

import pytest
import torch

from sparring.agents.agent import Agent, champion_path, find_weights
from sparring.agents.ratings import Tally
from sparring.agents.registry import Registry
from sparring.cli.main import run
from sparring.core.progress import finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.data.sources import find_data_sets
from sparring.evaluation.verdicts import Referee
from sparring.model.weights import load_policy, save_policy
from sparring.runs.journal import Journal
from sparring.runs.run_state import read_status
from sparring.training.divergence import divergence

TOY = [
    *("--config-name", "config_test", "device=cpu", "train.validation.every_steps=0"),
    *("collect.rows=500", "train.rl.steps=4000", "train.evaluation.matches=4"),
]
FURTHER = ("train.run_rl=true", "train.rl.start=best")
NEW, OLD, CROWD = Agent("new", 0), Agent("old", 0), {"environment": {"max_ships": 4}}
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


@pytest.fixture
def scripted(game, environment, maps):
    """A referee that is told the scores: by opponent, and by the seats of the match."""

    class Scripted(Referee):
        def play(self, first, second, ground):
            yield from ()
            score = self.scores[first.name, second.name, ground.envs.seats]
            return Tally(first.name, second.name, *score)

    return Scripted(EnvFactory(game, environment, maps), SimulatorConfig(1, 0))


@pytest.mark.parametrize(
    ("here", "in_the_starts", "ruined"),
    [
        ((0, 388, 12), None, True),
        ((0, 397, 3), (150, 0, 250), False),
        ((40, 310, 50), (76, 69, 255), True),
        ((260, 0, 140), (76, 69, 255), False),
    ],
)
def test_far_worse_is_surely_under_a_third_of_the_decided(scripted, here, in_the_starts, ruined):
    scripted.scores = {("new", "old", 2): here, ("new", "old", 4): in_the_starts}
    assert bool(finish(scripted.ruin(NEW, OLD, CROWD))) == ruined


@pytest.mark.parametrize(
    ("in_the_bests", "against_expert", "won"),
    [((200, 0, 200), 350, True), ((150, 0, 250), 350, False), ((260, 0, 140), 290, False)],
)
def test_a_win_at_home_is_not_enough_for_a_bot_that_is_worse_elsewhere(
    scripted, in_the_bests, against_expert, won
):
    scripted.scores = {("new", "old", 2): (260, 0, 140), ("new", "old", 4): in_the_bests}
    for name, wins in (("new", against_expert), ("old", 350)):
        scripted.scores |= {(name, "expert", seats): (wins, 0, 400 - wins) for seats in (2, 4)}
    assert finish(scripted.challenge(NEW, OLD, CROWD)).won == won


@pytest.mark.slow
def test_a_challenger_must_surely_beat_the_best_in_its_own_world(game, environment, maps):
    class Watched(Referee):
        def play(self, first, second, ground):
            worlds.add((ground.envs.seats, ground.envs.maps.scenery(0).world[2:]))
            return super().play(first, second, ground)

    def challenge(bot, best, **trained_in):
        worlds.clear()
        bot = Agent("new", game.spec.scripted.index(bot))
        best = Agent("old", game.spec.scripted.index(best))
        return finish(referee.challenge(bot, best, {"environment": trained_in}))

    referee, worlds = Watched(EnvFactory(game, environment, maps), SimulatorConfig(1, 0)), set()
    elsewhere = {"max_ships": 3, "world_size": [400, 400], "maps": ["gone.json"]}
    assert challenge("advanced", "beginner", **elsewhere).won
    assert len(worlds) == len({size for _, size in worlds}) == 2
    assert "it loses to old" in challenge("chaser", "beginner").reason
    assert "does not surely beat" in challenge("advanced", "advanced", max_ships=99).reason
    assert [seats for seats, _ in worlds] == [2]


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
def test_a_better_bot_takes_the_title_and_keeps_it_while_its_files_are_away(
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
    weights = Registry(tmp_path, game.spec).path("ppo_gen_001")
    for path, start in ((weights, weak), (weights.with_suffix(".json"), strong)):
        away = path.rename(tmp_path / "away")
        train(*UNCHANGED, start)
        away.rename(path)
        assert names("best") == ["ppo_gen_001"]


@pytest.mark.slow
def test_a_run_is_judged_against_its_start_though_that_file_has_gone(
    train, tmp_path, game, monkeypatch
):
    start, note = shutil.copy(champion_path(game.spec), tmp_path / "mine.safetensors"), Journal.note
    monkeypatch.setattr(Journal, "note", lambda *a, **k: (start.unlink(True), note(*a, **k)))
    assert train(*UNCHANGED, f"train.rl.start={start}")["generation"] == "ppo_gen_000"
