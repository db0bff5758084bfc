"""Windows refuses to change a file that another process has open. These tests bring its rule."""

import json
import threading
from pathlib import Path

import pytest

from sparring.cli.main import run
from sparring.core.files import InUse, remove, write_json
from sparring.runs.journal import Journal
from sparring.runs.metrics import MetricLog, rewind


@pytest.fixture
def held(monkeypatch):
    """The patterns of the files that are open elsewhere."""
    patterns = set()

    def refusing(name, changed):
        real = getattr(Path, name)

        def method(*arguments, **keywords):
            path = changed(*arguments, **keywords)
            if path and path.exists() and any(map(path.match, tuple(patterns))):
                raise PermissionError(13, "Access is denied", str(path))
            return real(*arguments, **keywords)

        monkeypatch.setattr(Path, name, method)

    refusing("replace", lambda _, target: target)
    refusing("unlink", lambda path, **_: path)
    refusing("open", lambda path, mode="r", *_, **__: "a" in mode and path)
    return patterns


@pytest.mark.parametrize(("change", "left"), [(lambda p: write_json(p, 2), ["2\n"]), (remove, [])])
def test_a_reader_is_waited_for_and_one_that_stays_is_named(tmp_path, held, change, left):
    write_json(path := tmp_path / "run.json", 1)
    held.add(path.name)
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(InUse, match=r"run\.json: it is open"),
    ):
        patch.setattr("sparring.core.files.IN_USE_SECONDS", 0.05)
        change(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["1\n"]
    threading.Timer(0.05, held.clear).start()
    change(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == left


def test_records_wait_for_a_spreadsheet_to_close_even_across_a_resume(tmp_path, held):
    log = MetricLog(tmp_path)
    log.write("ppo", 1, {"loss": 1})
    held.add("metrics.csv")
    log.write("ppo", 2, {"loss": 2})
    state = json.loads(json.dumps(log.state()))
    assert log.behind == [tmp_path / "metrics.csv"]
    held.clear()
    log.write("ppo", 3, {"loss": 30})
    assert rewind(tmp_path, state) == []
    MetricLog(tmp_path, resumed=state).write("ppo", 3, {"loss": 3})
    lines = (tmp_path / "metrics.csv").read_text().splitlines()
    assert [line.rpartition(",")[2] for line in lines] == ["value", "1", "2", "3"]


@pytest.mark.slow
def test_training_goes_on_while_its_files_are_open(tmp_path, held, monkeypatch):
    note = Journal.note

    def noting(journal, name, progress, resumable):
        files = ("run.json", "metrics.*", "*.safetensors") if progress.done < progress.total else ()
        held.clear(), held.update(files if name == "ppo" else ())
        note(journal, name, progress, resumable)

    monkeypatch.setattr(Journal, "note", noting)
    monkeypatch.setattr("sparring.core.files.IN_USE_SECONDS", 0)
    monkeypatch.setattr("sparring.runs.journal.STATUS_SECONDS", 0)
    settings = ("run_rl=true", "rl.policy_type=mlp", "validation.every_steps=0")
    command = ["-cn", "config_test", f"out={tmp_path}", "checkpoints.every_seconds=0"]
    assert run([*command, *(f"train.{each}" for each in settings)]) == 0
    [folder] = (tmp_path / "runs").iterdir()
    steps = [json.loads(line)["step"] for line in (folder / "metrics.jsonl").open()]
    assert len(steps) > 4 and steps == [steps[0] * n for n in range(1, len(steps) + 1)]
    assert len(list(folder.glob("checkpoints/*"))) == 2
