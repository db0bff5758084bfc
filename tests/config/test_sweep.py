"""--multirun: which jobs a command means, and the runs that they make."""

import itertools
import json
import random

import pytest

from sparring.cli.main import run
from sparring.config.sweep import _overrides, load_jobs
from sparring.errors import SparringError
from sparring.runs.journal import Journal
from sparring.runs.run_state import ask_to_stop, run_folders, saved_config

BRIEF = [
    *("-m", "game=gym:CartPole-v1", "device=cpu", "train.rl.policy_type=mlp"),
    *("train.rl={steps:256,matches:4,segment:16,mlp_width:16}", "train.evaluation.matches=3"),
]


def test_jobs_are_every_combination_and_a_list_is_one_value():
    jobs = load_jobs("config", ["seed=range(0,4,2)", "agents=[a,b]", "environment.maps=[a],[b,c]"])
    found = [(job.config.seed, job.config.environment.maps) for job in jobs.values()]
    assert found == list(itertools.product([0, 2], [["a"], ["b", "c"]]))
    assert next(iter(jobs)) == "seed=0 environment.maps=[a]"
    assert all(job.config.agents == ["a", "b"] for job in jobs.values())


def test_any_values_come_apart_as_they_were_joined():
    rng = random.Random(0)
    pieces = ["1", "3e-4", "[a,b]", "'x,y'", "{self:1,'a,b':2}", "C:\\bots\\a", "lr=3/x", "[[1],2]"]
    for _ in range(200):
        values = rng.choices(pieces, k=rng.randint(1, 4))
        text = rng.choice(["{}", "choice({})"]).format(rng.choice([",", ", "]).join(values))
        assert _overrides(f"team1={text}") == [f"team1={value}" for value in values]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("seed=range(0,1000000000000)", "over 256 jobs"),
        ("seed=range(0,20) matches=range(1,20)", "over 256 jobs"),
        ("seed=range(a)", "is not range(start,stop)"),
        ("seed=range(0,3,0)", "is not range(start,stop)"),
        ("seed=range(3,0)", "lacks a value"),
        ("seed=1,", "lacks a value"),
        ("seed=1,1.0", "seed=1.0 twice"),
        ("seed=0,1 seed=2", "given again"),
        ("seed=0,-1", "seed=-1 is out of range"),
        ("out=a,b", "out cannot be swept"),
        ("mode=serve seed=0,1", "mode=serve cannot be swept"),
    ],
)
def test_a_sweep_that_cannot_be_meant_is_refused(arguments, said):
    with pytest.raises(SparringError) as caught:
        load_jobs("config", arguments.split())
    assert said in str(caught.value)


@pytest.mark.slow
def test_a_stopped_sweep_carries_on_in_its_group_and_sums_up(tmp_path, capsys, monkeypatch):
    def noting(journal, *given, **named):
        if len(run_folders(tmp_path)) == 2:
            ask_to_stop(journal.folder)
        note(journal, *given, **named)

    pytest.importorskip("pettingzoo")
    note, path = Journal.note, tmp_path / "report.json"
    command = [*BRIEF, "train.rl.clip=0.1,0.3", "seed=0,1", f"out={tmp_path}", f"report={path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "note", noting)
        assert run(command) == 0
    before = json.loads(path.read_text())
    assert [each["report"].get("stopped") for each in before["runs"]] == [None, True]

    assert run([*command, "resume=true"]) == 0
    after, folders = json.loads(path.read_text()), run_folders(tmp_path)[::-1]
    assert [each["run"] for each in after["runs"]] == [folder.name for folder in folders]
    assert {saved_config(folder)["group"] for folder in folders} == {before["group"]}
    assert after["runs"][0] == before["runs"][0] and len(folders) == 4
    assert after["differing_settings"] == ["train.rl.clip"]
    returns = [each["report"]["mean_return"] for each in after["runs"]]
    means = [each["results"]["mean_return"]["mean"] for each in after["over_seeds"]]
    assert means == pytest.approx([sum(returns[:2]) / 2, sum(returns[2:]) / 2])
    assert "mean over seeds" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.slow
def test_a_job_that_fails_fails_the_sweep_only_at_its_end(tmp_path, capsys):
    pytest.importorskip("pettingzoo")
    path = tmp_path / "report.json"
    rates = "train.rl.learning_rate=1e9,1e-3"
    assert run([*BRIEF, rates, f"out={tmp_path}", f"report={path}"]) == 1
    assert "1 of 2 jobs failed" in capsys.readouterr().err
    failed, sound = json.loads(path.read_text())["runs"]
    assert "training stopped" in failed["error"] and sound["report"]["episodes"] == 3


@pytest.mark.slow
def test_a_swept_key_that_leaves_the_weights_alone_still_gets_its_rows(tmp_path):
    pytest.importorskip("pettingzoo")
    key, path = "train.evaluation.matches", tmp_path / "report.json"
    assert run([*BRIEF[:-1], f"{key}=2,3", f"out={tmp_path}", f"report={path}"]) == 0
    rows = json.loads(path.read_text())["over_seeds"]
    assert [each["settings"] for each in rows] == [{key: 2}, {key: 3}]
