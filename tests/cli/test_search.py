"""mode=sweep."""

import json
from dataclasses import asdict
from pathlib import Path

import pytest

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.config.space import Choices, Span
from sparring.pipeline.search.ledger import FINISHED, Trial
from sparring.runs.journal import Journal
from sparring.runs.resume import differences
from sparring.runs.run_state import ask_to_stop, run_folders, saved_config

pytest.importorskip("optuna")
from sparring.pipeline.search.study import Study

RATE = "train.rl.learning_rate"
BRIEF = [
    *("mode=sweep", "game=gym:CartPole-v1", "device=cpu", "train.rl.policy_type=mlp"),
    *("train.rl={matches:8,segment:32,mlp_width:16,source:real}", "environment.workers=0"),
    *("train.evaluation.matches=8", "environment.match_seconds=100"),
]


def sweep(folder, *arguments, status=0):
    assert run([*BRIEF, f"out={folder}", f"report={folder / 'r.json'}", *arguments]) == status
    return json.loads((folder / "r.json").read_text())


@pytest.mark.parametrize("sign", [1, -1])
def test_the_study_closes_in_on_the_best(sign):
    trials = []
    study = Study({"x": Span(0, 1, log=False, whole=False)}, trials, sign, seed=0)
    for number in range(30):
        settings = study.propose()
        trials.append(Trial(number, settings, FINISHED, -sign * abs(float(settings["x"]) - 0.8)))
    assert sum(abs(trial.score) < 0.15 for trial in trials[15:]) >= 9  # chance gives 4 or 5


def test_no_settings_are_tried_twice_and_only_a_laggard_is_pruned():
    trials = []
    study = Study({"x": Choices(("a", "b", "c", "d"))}, trials, -1, seed=0)
    while settings := study.propose():
        curve = {str(look): len(trials) for look in (1, 2, 3)}
        trials.append(Trial(len(trials), settings, FINISHED, 0.0, curve))
    assert sorted(trial.settings["x"] for trial in trials) == list("abcd")
    assert study.is_behind(Trial(4, {}, curve={"1": 1, "2": 1, "3": 1}))
    assert not study.is_behind(Trial(4, {}, curve={"1": 1, "2": 1, "3": 2}))
    assert not study.is_behind(Trial(4, {}, curve={"1": 0, "2": 0}))


@pytest.mark.slow
def test_a_sweep_prunes_and_resumes_and_its_best_can_be_run(tmp_path, monkeypatch, capsys):
    search = "train.rl.steps=5120", f"sweep.space.{RATE}=choice(1e-9,1e-8,0.001,0.003)"
    note = Journal.note

    def stopping(self, stage, progress, resumable):
        if stage == "ppo" and progress.done == 1280 and len(run_folders(tmp_path)) == 2:
            ask_to_stop(self.folder)
        note(self, stage, progress, resumable)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "note", stopping)
        first, stopped = sweep(tmp_path, *search)["trials"]
    assert stopped["state"] == "running" and len(stopped["curve"]) == 2
    found = sweep(tmp_path, *search, "resume=true")
    trials, best = found["trials"], found["best"]
    assert "all of sweep.space has been tried" in capsys.readouterr().out
    assert trials[0] == first and trials[1]["runs"] == stopped["runs"]
    assert trials[1]["curve"].items() > stopped["curve"].items()
    assert len(trials) == len(run_folders(tmp_path)) == 5
    assert any(t["state"] == "pruned" and float(t["settings"][RATE]) < 1e-6 for t in trials)
    assert best["score"] == max(each["score"] or 0 for each in trials)
    assert float(best["settings"][RATE]) > 1e-6 and Path(best["weights"]).is_file()
    saved = saved_config(tmp_path / "runs" / best["runs"][0])
    assert saved["group"] == found["group"]
    for config in (load_config(best["config"], []), load_config("config", best["arguments"])):
        assert config.mode == "train" and differences(saved, asdict(config)) == []
    sweep(tmp_path, *search, "train.rl.clip=0.1", "resume=true", status=1)
    assert "train.rl.clip was 0.2 and is now 0.1" in capsys.readouterr().err


@pytest.mark.slow
def test_the_default_space_with_seeds_and_a_budget_of_time(tmp_path):
    brief = "train.rl.steps=256", "sweep.seeds=[3,4]"
    first, second = sweep(tmp_path, *brief, "sweep.trials=2")["trials"]
    saved = [saved_config(tmp_path / "runs" / name) for name in second["runs"]]
    assert [each["seed"] for each in saved] == [3, 4] and first["settings"][RATE] == "0.002"
    assert saved[1]["train"]["rl"]["learning_rate"] == float(second["settings"][RATE]) != 0.002
    paths = (tmp_path / "runs" / name / "summary.json" for name in second["runs"])
    scores = [json.loads(path.read_text()) for path in paths]
    assert second["score"] == pytest.approx(sum(each["mean_return"] for each in scores) / 2)
    spent = f"sweep.seconds={max(1, first['seconds'])}"
    assert len(sweep(tmp_path, *brief, spent, "resume=true")["trials"]) < 4


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("sweep.space.train.rl.gamma=interval(0.5,2)", "sweep.space has train.rl.gamma=2"),
        ("resume=nothing", "no such sweep"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_trial(tmp_path, capsys, argument, said):
    assert run([*BRIEF, f"out={tmp_path}", argument]) == 1
    assert said in capsys.readouterr().err and not list(tmp_path.iterdir())
