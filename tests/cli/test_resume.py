"""Stopping, listing and resuming runs, through the command line."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from sparring.cli.main import run
from sparring.config.compose import load_config
from sparring.core.progress import Progress
from sparring.pipeline.context import Context
from sparring.runs.checkpoints import Checkpoints
from sparring.runs.journal import Journal
from sparring.runs.resume import differences, run_to_resume
from sparring.runs.run_state import RunWriter, ask_to_stop, read_status

TINY = [
    *("--config-name", "config_test", "device=cpu", "environment.match_seconds=1"),
    *("environment.generated_maps=1", "collect.rows=100", "checkpoints.every_seconds=0"),
    *("world_model.epochs=3", "world_model.state_weight=0", "train.validation.every_steps=0"),
    *("train.rl.policy_type=mlp", "train.rl.steps=300", "train.rl.matches=8", "train.rl.segment=8"),
    "train.evaluation.matches=2",
]


def sparring(out, *arguments):
    return run([*TINY, f"out={out}", f"report={out / 'report.json'}", *arguments])


def report(out):
    return json.loads((out / "report.json").read_text())


def outcome(out):
    """The weights and the metrics of the one run under `out`, without what depends on time."""
    [folder] = (out / "runs").iterdir()
    weights = {path.parent.name: load_file(path) for path in out.glob("models/*/*/*.safetensors")}
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    seconds = [record.pop("seconds") for record in records]
    assert seconds == sorted(seconds)
    timeless = [record | {"data_wait_share": 0} for record in records]
    return weights, timeless, (folder / "metrics.csv").read_text().count("\n")


def assert_same(found, expected):
    torch.testing.assert_close(found[0], expected[0], atol=0, rtol=0)
    assert found[1:] == expected[1:]


def broken(out, stage, action, *arguments, after=1):
    """Run until a stage has given `after` reports, and act just before the last is noted."""
    note, seen = Journal.note, []

    def noting(journal, name, progress, resumable):
        seen.append(name)
        if name == stage and seen.count(stage) == after:
            action(journal.folder)
        note(journal, name, progress, resumable)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "note", noting)
        return sparring(out, *arguments)


def crash(_folder):
    raise OSError(5, "the plug was pulled")


def ctrl_c(_folder):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert sparring(out) == 0
    return out


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped")
    assert broken(out, "pretrain", ask_to_stop, after=2) == 0
    assert report(out)["stopped"]
    return out


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A copy of a run that was stopped after two epochs of pretraining."""
    shutil.copytree(stopped_once, tmp_path / "out", copy_function=shutil.copy)
    return tmp_path / "out"


def test_a_run_broken_in_every_stage_ends_as_the_unbroken_one(unbroken, tmp_path, capsys):
    for stage, action, after, status, state in (
        ("collect", crash, 3, 1, "failed"),
        ("pretrain", ctrl_c, 2, 130, "interrupted"),
        ("ppo", crash, 2, 1, "failed"),
        ("evaluate", ask_to_stop, 1, 0, "interrupted"),
    ):
        assert broken(tmp_path, stage, action, "resume=true", after=after) == status
        [folder] = (tmp_path / "runs").iterdir()
        assert (read_status(folder).state, read_status(folder).stage) == (state, stage)
    for name in ("metrics.jsonl", "metrics.csv", ".run.json.1.tmp"):
        with (folder / name).open("a") as file:
            file.write("half a li")
    assert sparring(tmp_path, "resume=true") == 0
    assert_same(outcome(tmp_path), outcome(unbroken))
    assert report(tmp_path)["simulated"] == report(unbroken)["simulated"]
    said = capsys.readouterr().out
    assert said.count("starting afresh") == said.count("pretrain: finished") == 1
    assert [path.name for path in tmp_path.rglob(".*")] == [".lock"]  # the registry's
    assert sum(path.stat().st_size for path in folder.glob("checkpoints/*")) < 50_000


def test_a_finished_run_trains_nothing_and_reports_the_same(unbroken, capsys):
    before, [folder] = (report(unbroken), outcome(unbroken)), (unbroken / "runs").iterdir()
    (unbroken / "report.json").unlink()
    assert run(["--config-name", str(folder / "config.yaml"), f"resume={folder}"]) == 0
    said = capsys.readouterr().out
    assert "already finished" in said and "starting" not in said
    assert report(unbroken) == before[0] and read_status(folder).state == "finished"
    assert_same(outcome(unbroken), before[1])


def test_a_finished_run_reports_where_its_files_are_now(unbroken, tmp_path, capsys):
    moved = shutil.copytree(unbroken, tmp_path / "moved")
    assert sparring(moved, "mode=collect", "seed=1") == sparring(moved, "resume=true") == 0
    before, after = report(unbroken), report(moved)
    for key in ("weights", "path"):
        assert after.pop(key) == before.pop(key).replace(str(unbroken), str(moved))
    assert after == before and "latest" not in Path(report(moved)["path"]).parts

    Path(report(moved)["weights"]).unlink()
    assert sparring(moved, "resume=true") == 1
    assert "is gone" in capsys.readouterr().err
    assert read_status(min((moved / "runs").iterdir())).state == "finished"


def test_a_finished_run_is_judged_anew_against_other_opponents(unbroken, tmp_path, capsys):
    out = shutil.copytree(unbroken, tmp_path / "out")
    others = ("train.evaluation.opponents=[random]", "train.evaluation.matches=5")
    for said in ("played anew", "already finished"):
        assert sparring(out, "resume=true", *others) == 0
        assert said in capsys.readouterr().out
        [(opponent, results)] = report(out)["simulated"].items()
        assert (opponent, results["matches"]) == ("random", 5)
    assert_same(outcome(out), outcome(unbroken))


@pytest.mark.parametrize("left", [b"", b"mode: train\ngame: tow", None])
def test_a_run_resumes_from_its_checkpoints_whatever_is_left_of_its_config(stopped, left, capsys):
    [path] = stopped.glob("runs/*/config.yaml")
    whole = path.read_bytes()
    path.unlink() if left is None else path.write_bytes(left)
    assert broken(stopped, "pretrain", crash, "resume=true") == 1
    assert f"resuming {path.parent.name} in pretrain" in capsys.readouterr().out
    assert list((stopped / "runs").iterdir()) == [path.parent]
    assert path.read_bytes() == (left or whole)


@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back_and_says_so(unbroken, stopped, capsys):
    newest = max(stopped.glob("runs/*/checkpoints/*"))
    newest.write_bytes(newest.read_bytes()[:-1] + b"\xff")
    free = ("checkpoints.keep=5", "train.evaluation.matches=4", "team2=random", "device=auto")
    assert sparring(stopped, "resume=true", *free[: 3 if torch.cuda.is_available() else 4]) == 0
    assert f"{newest} is damaged" in capsys.readouterr().out
    assert_same(outcome(stopped), outcome(unbroken))


@pytest.mark.slow
def test_other_settings_other_data_and_a_second_writer_are_refused(stopped, capsys):
    def refusal(*arguments, status=1):
        assert sparring(stopped, *arguments) == status
        [line] = capsys.readouterr().err.splitlines()
        return line

    [folder], [data] = (stopped / "runs").iterdir(), stopped.glob("data/*/2*/*.h5")
    line = refusal("resume=true", "seed=4", "train.rl.clip=0.3", "collect.small.matches=3")
    assert "seed was 0 and is now 4; train.rl.clip was 0.2 and is now 0.3. " in line
    assert "mode was train and is now train_wm" in refusal(f"resume={folder.name}", "mode=train_wm")
    assert "no such run" in refusal("resume=yesterday")
    assert "does not apply to mode=evaluate" in refusal("resume=true", "mode=evaluate")
    assert read_status(folder).state == "interrupted"

    writer = RunWriter(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparring.runs.run_state.WRITER_WAIT_SECONDS", 0.05)
        assert "already running" in refusal("resume=true", status=75)
    writer.close()

    with data.open("ab") as file:
        file.write(b"\0")
    assert f"{data} has changed" in refusal("resume=true")
    assert "has changed" in read_status(folder).error


@pytest.mark.slow
def test_of_several_runs_the_one_with_these_settings_goes_on_with_its_own_data(stopped, capsys):
    assert broken(stopped, "pretrain", crash, "mode=train_wm") == 1
    assert broken(stopped, "pretrain", crash, "seed=1") == 1  # which makes another `latest`
    first, second, _ = sorted((stopped / "runs").iterdir())
    assert (
        sparring(stopped, "resume=true") == sparring(stopped, "resume=true", "mode=train_wm") == 0
    )
    trained = [
        stopped / f"models/towerfall/world_model/{f.name}.safetensors" for f in (first, second)
    ]
    torch.testing.assert_close(*map(load_file, trained), atol=0, rtol=0)
    assert sparring(stopped, "mode=runs", "device=cuda:63") == 0
    assert [(r["mode"], r["seed"], r["state"]) for r in report(stopped)["runs"]] == [
        ("train", 0, "finished"),
        ("train_wm", 0, "finished"),
        ("train", 1, "failed"),
    ]
    assert "the plug was pulled" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.slow
def test_a_run_that_trains_the_newest_bot_further_does_not_resume_from_itself(unbroken, tmp_path):
    further = ("train.run_rl=true", "train.rl.start=most_recent_rl", "resume=true")
    for name in ("whole", "broken"):
        shutil.copytree(unbroken / "models", tmp_path / name / "models")
    assert broken(
        tmp_path / "broken", "ppo", crash, *further, "checkpoints.every_seconds=99", after=3
    )
    assert len(list(tmp_path.glob("broken/models/*/rl/*"))) == 2
    assert sparring(tmp_path / "whole", *further) == sparring(tmp_path / "broken", *further) == 0
    ends = (load_file(report(tmp_path / name)["weights"]) for name in ("whole", "broken"))
    torch.testing.assert_close(*ends, atol=0, rtol=0)


@pytest.mark.slow
def test_a_run_stops_when_another_command_asks_it_to(tmp_path, capsys):
    def endless():
        while not over.wait(0.01):
            yield Progress(1, 4, state=dict if gives_state.is_set() else None)
            started.set()

    def train():
        with context:
            context.journal.once("ppo", lambda: context.follow("ppo", "steps", endless()))

    context = Context(load_config("config", [f"out={tmp_path}", "device=cpu", "name=long"]))
    started, gives_state, over = threading.Event(), threading.Event(), threading.Event()
    (thread := threading.Thread(target=train)).start()
    try:
        assert started.wait(30)
        assert sparring(tmp_path, "mode=runs", "runs.stop=latest", "runs.wait_seconds=0.1") == 1
        assert "the request stands" in capsys.readouterr().err
        threading.Timer(1, gives_state.set).start()
        assert sparring(tmp_path, "mode=runs", "runs.stop=long") == 0
    finally:
        over.set()
        thread.join()
    [listed] = report(tmp_path)["runs"]
    assert (listed["state"], listed["stage"], listed["progress"]) == ("interrupted", "ppo", 0.25)
    assert sparring(tmp_path, "mode=runs", "runs.stop=latest") == 1


def test_a_killed_writer_is_interrupted_and_frees_its_lock_whatever_its_children_do(tmp_path):
    program = (
        "import pathlib, subprocess, sys; from sparring.runs.run_state import RunWriter;"
        "writer = RunWriter(pathlib.Path(sys.argv[1])); writer.record();"
        "subprocess.run([sys.executable, '-c', 'print(flush=True); input()'], close_fds=False)"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as process:
        process.stdout.readline()
        assert read_status(tmp_path).state == "running"
        process.kill()
        process.wait()
        assert read_status(tmp_path).state == "interrupted"
        RunWriter(tmp_path).close()


def test_resume_finds_a_run_by_its_name_and_takes_no_other_names_run(tmp_path, provenance):
    base = load_config("config", [])
    stored = {"1": {}, "2": {"name": "a"}, "3": {"name": "a", "seed": 1}, "4": {"name": "b"}}
    for number, changes in stored.items():
        config, folder = asdict(replace(base, **changes)), tmp_path / "runs" / number
        Checkpoints(folder).save({}, replace(provenance, config=json.dumps(config)), 1)
        (folder / "config.yaml").write_text(yaml.safe_dump(config))

    def resumed(resume=True, **changes):
        folder = run_to_resume(asdict(replace(base, resume=resume, **changes)), tmp_path)
        return folder and folder.name

    assert [resumed("a", seed=seed) for seed in (0, 1, 2)] == ["2", "3", "3"]
    assert [resumed(name="a", seed=seed) for seed in (0, 1, 2)] == ["2", "3", "3"]
    assert (resumed(), resumed("1", name="a")) == ("4", "1")
    assert (resumed(name="c"), resumed(name="c", seed=1)) == ("1", None)


def test_a_key_that_a_run_lacks_differs_only_if_it_would_do_otherwise():
    config = load_config("config", [])
    saved = asdict(config)
    del saved["world_model"]["shared_pass"], saved["world_model"]["width"]
    del saved["train"]["rl"]["rewards"]["presets"]["dense"]  # which it did not use
    for config.world_model.shared_pass in (None, True):
        assert differences(saved, asdict(config)) == []
    config.world_model.shared_pass, config.world_model.width = False, 32
    assert differences(saved, asdict(config)) == [
        "world_model.width was not set and is now 32",
        "world_model.shared_pass was true and is now false",
    ]
    saved, rl = asdict(config), config.train.rl
    rl.opponents = dict(reversed(rl.opponents.items()))
    [line] = differences(saved, asdict(config))
    assert line.startswith("train.rl.opponents was {self:0.5,") and line.endswith("self:0.5}")


def test_damaged_runs_are_listed(tmp_path, capsys):
    for name, files in {
        "20250101-000000-000000": {"config.yaml": "mode: train"},
        "renamed\x1b[31m": {"config.yaml": "[", "run.json": "[]"},
    }.items():
        (tmp_path / "runs" / name).mkdir(parents=True)
        for file, text in files.items():
            (tmp_path / "runs" / name / file).write_text(text)
    assert sparring(tmp_path, "mode=runs") == 0
    old, odd = report(tmp_path)["runs"]
    assert (old["mode"], old["state"], odd["state"]) == ("train", "unknown", "unknown")
    assert "\x1b" not in capsys.readouterr().out
    assert sparring(tmp_path, f"resume={old['name']}") == 1
    assert "no sound checkpoint" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("bash"), reason="runs the manual's loop")
@pytest.mark.parametrize(("statuses", "tries"), [("137 75 130 70 0 9", 5), ("75 1 9", 2)])
def test_the_manuals_loop_tries_again_only_while_that_may_help(statuses, tries):
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text(encoding="utf-8")
    [loop] = (line for line in manual.splitlines() if line.startswith("for try"))
    program = f"ends=({statuses}); sleep() {{ :; }}; uv() {{ echo; return ${{ends[try-1]}}; }}"
    done = subprocess.run(["bash", "-c", f"{program}; {loop}"], capture_output=True, text=True)
    assert done.stdout == "\n" * tries


def test_a_crash_does_not_exit_as_a_lasting_error():
    program = "from sparring.cli.main import main; main(lambda _: 1 / 0)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 70 and "ZeroDivisionError" in done.stderr
