"""Data sets are made once and kept by game, and mode=clean frees only what it is told to."""

import json
import os
import shutil
from pathlib import Path

import pytest

from sparring.cli.main import run
from sparring.data.layout import data_path
from sparring.data.sources import find_data_sets
from sparring.games.simulator import KernelSimulator
from sparring.runs.journal import Journal
from sparring.runs.run_state import RunWriter, ask_to_stop

TINY = ["device=cpu", "environment.match_seconds=1", "environment.generated_maps=1"]
TINY += ["collect.rows=100", "world_model.size=tiny", "world_model.state_weight=0"]
OF_ANOTHER_PROGRAM = ("config.yaml", "checkpoints/5000.safetensors", "data-2024/labels.csv")
DEAD = 999_999_999  # above every system's largest process id


@pytest.fixture
def sparring(tmp_path):
    def sparring(*settings):
        assert run([*TINY, f"out={tmp_path}", f"report={tmp_path / 'r.json'}", *settings]) == 0
        return json.loads((tmp_path / "r.json").read_text())

    return sparring


@pytest.fixture
def collect(sparring):
    return lambda *settings: Path(sparring("mode=collect", *settings)["path"])


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * 1000)
    return path


def test_an_identical_data_set_is_reused_and_becomes_the_latest(collect, tmp_path, capsys):
    first, other, again = collect(), collect("seed=1"), collect("train.rl.clip=0.3")
    assert again != first and again.samefile(first) and not other.samefile(first)
    assert capsys.readouterr().out.count("collect: starting") == 2
    assert find_data_sets([], tmp_path, "towerfall") == [again]
    assert data_path(tmp_path).samefile(first)
    shutil.rmtree(first.parent)
    assert collect().samefile(again)


@pytest.mark.slow
def test_a_data_set_is_not_reused_if_anything_that_made_it_differs(collect, monkeypatch, capsys):
    first = collect()
    changes = ["collect.rows=101", "collect.small.matches=2", "collect.skill.lowest=0.1"]
    changes += ["train.rl.gamma=0.9", "environment.max_delay_ticks=0", "smoke_test=true"]
    for change in (*changes, "environment.generated_maps=2", "environment.match_seconds=2"):
        collect(change)
    with monkeypatch.context() as patch:
        patch.setattr(KernelSimulator, "rules_digest", "edited")
        collect()
    with first.open("r+b") as file:
        file.seek(first.stat().st_size // 2)
        file.write(b"damage")
    collect()
    assert "reusing" not in capsys.readouterr().out


@pytest.mark.slow
def test_each_game_has_its_own_latest(collect, sparring, tmp_path):
    towerfall, dogfight = collect(), collect("game=dogfight")
    collect("smoke_test=true")
    assert find_data_sets([], tmp_path, "towerfall") == [towerfall]
    assert find_data_sets([], tmp_path, "dogfight") == find_data_sets([], tmp_path) == [dogfight]
    assert "towerfall" in sparring("mode=train_wm")["weights"]


@pytest.mark.slow
def test_clean_deletes_only_the_kinds_that_are_named(collect, sparring, tmp_path, monkeypatch):
    old, needed = collect("seed=1"), collect("seed=2")
    with monkeypatch.context() as patch:
        note = Journal.note
        patch.setattr(Journal, "note", lambda j, *a, **k: (ask_to_stop(j.folder), note(j, *a, **k)))
        assert sparring("mode=train_wm")["stopped"]
    stopped, latest = max((tmp_path / "runs").iterdir()), collect("seed=3")
    running = RunWriter(tmp_path / "runs" / latest.parent.name)
    kept = [
        touch(latest.with_name(f".{latest.name}.{DEAD}.tmp")),
        touch(tmp_path / f"replays/.a.replay.{os.getpid()}.tmp"),
        touch(tmp_path / "models/towerfall/rl/bot.safetensors"),
        touch(old.with_name("notes.txt")),
        touch(old.with_name(".git") / "HEAD"),
        touch(old.with_name(f".survey.{DEAD}.tmp")),
        *(touch(tmp_path / "runs/my_llm" / name) for name in OF_ANOTHER_PROGRAM),
        touch(data_path(tmp_path, "29990101-000000-000000")),  # the newest, and damaged
        shutil.copy(old, touch(data_path(tmp_path, "9_keep"))),
        shutil.copy(old, touch(data_path(tmp_path, "mine"))),
    ]
    leftovers = [
        touch(stopped / f".run.json.{os.getpid()}.tmp"),
        touch(tmp_path / f"replays/.b.replay.{DEAD}.tmp"),
        touch(old.parent / ".aggregated_data.h5.shards/0-5.shard"),
    ]
    sizes = {path: path.stat().st_size for path in (old, old.with_name("receipt.json"))}

    listed = sparring("mode=clean")
    assert sorted(listed["deletable"]["leftovers"]) == sorted(map(str, leftovers))
    assert listed["bytes"]["old_data"] == sum(sizes.values()) and listed["freed_bytes"] == 0
    assert listed["bytes"]["latest_data"] < 1.1 * latest.stat().st_size  # `latest` is a link
    freed = sparring("mode=clean", "clean.delete=leftovers,old_data")["freed_bytes"]
    assert freed == 3000 + sum(sizes.values())
    assert not any(path.exists() for path in (old, *leftovers, leftovers[-1].parent))
    assert all(path.exists() for path in (needed, latest, *kept))

    sparring("mode=clean", "clean.delete=[latest_data,checkpoints,old_data]")
    assert not any(path.exists() for path in (needed, latest, data_path(tmp_path)))
    assert not list(stopped.glob("checkpoints/*")) and (stopped / "config.yaml").exists()
    assert all(path.exists() for path in kept)
    assert not (tmp_path / "runs/my_llm/lock").exists()
    running.close()


def test_a_new_run_removes_what_killed_ones_left_half_written(collect):
    earlier = collect()
    leftover = touch(earlier.with_name(f".{earlier.name}.{os.getpid()}.tmp"))
    collect()
    assert not leftover.exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [(["mode=clean", "clean.delete=models"], "use one of"), (["clean.delete=old_data"], "needs")],
)
def test_other_kinds_and_other_modes_are_refused(tmp_path, capsys, settings, cause):
    assert run([f"out={tmp_path}", *settings]) == 1
    assert cause in capsys.readouterr().err
