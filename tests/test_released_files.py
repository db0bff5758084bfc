"""What the release stored still opens whole, and its seeded runs still give the same numbers."""

import gzip
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sparring.cli.main import run

RELEASED = Path(__file__).parent / "fixtures" / "released-0.1.0"
GAMES = ["towerfall", pytest.param("dogfight", marks=pytest.mark.slow)]
LOSSES = ("loss", "action_loss", "state_loss", "value_loss", "policy_loss", "entropy", "val_loss")
ROUNDING = {"rel": 2e-3, "abs": 2e-4}  # processors differ in it, and the updates compound it


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(RELEASED / name, tmp_path / name)


def only(folder, pattern):
    [path] = folder.glob(pattern)
    return path


def sparring(out, *settings, like=None):
    """With the settings of the run under `like`, which by default is `out`."""
    config, report = only(like or out, "runs/*/config.yaml"), out / "report.json"
    assert run(["-cn", str(config), f"out={out}", f"report={report}", *settings]) == 0
    return json.loads(report.read_text())


def losses(out):
    lines = only(out, "runs/*/metrics.jsonl").read_text().splitlines()
    records = map(json.loads, lines)
    return {(r["stage"], r["step"], name): r[name] for r in records for name in LOSSES if name in r}


@pytest.mark.parametrize("name", [*GAMES, "league"])
def test_seeded_updates_give_the_stored_losses(name, tmp_path):
    sparring(tmp_path, like=RELEASED / name)
    expected = losses(RELEASED / name)
    assert len({step for stage, step, _ in expected if stage == "ppo"}) >= 4
    assert losses(tmp_path) == pytest.approx(expected, **ROUNDING)
    if name != "league":  # and the rules give the stored rows
        paths = (only(out, "data/*/2*/*.h5") for out in (RELEASED / name, tmp_path))
        with h5py.File(next(paths)) as then, h5py.File(next(paths)) as now:
            for field in then:
                np.testing.assert_array_equal(now[field][()], then[field][()], field)


def test_a_stopped_run_resumes_to_the_weights_of_the_unbroken_one(stored):
    out, unbroken = stored("league-stopped"), RELEASED / "league"
    assert sparring(out, "mode=runs")["runs"][0]["state"] == "interrupted"
    sparring(out, "resume=true")
    assert losses(out) == pytest.approx(losses(unbroken), **ROUNDING)
    ends = (load_file(only(each, "models/*/*/ppo_gen_001.safetensors")) for each in (out, unbroken))
    torch.testing.assert_close(*ends, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", GAMES)
def test_a_finished_run_its_generation_and_its_weights_open(name, stored):
    out = stored(name)
    summary = json.loads(only(out, "runs/*/summary.json").read_text())
    resumed = sparring(out, "resume=true")
    assert resumed["simulated"] == summary["simulated"]
    assert resumed["weights"] == str(only(out, "models/*/rl/*"))

    listed = sparring(out, "mode=models")
    assert (listed["best"], listed["damaged"]) == ("ppo_gen_000", {})
    for weights in ("best", "most_recent_rl", resumed["weights"]):
        played = sparring(out, "mode=evaluate", f"team1={weights}", "matches=4")
        assert summary["simulated"]["expert"].items() <= played.items()
    assert sparring(out, "mode=evaluate", "team1=most_recent_bc", "matches=1")["matches"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_a_data_set_pretrains_to_the_stored_loss_and_its_run_has_a_dashboard(name, stored):
    out = stored(name)
    assert sparring(out, "mode=dashboard")["problems"] == []
    expected = json.loads(only(out, "runs/*/summary.json").read_text())["val_loss"]
    assert sparring(out, "mode=train_wm")["val_loss"] == pytest.approx(expected, **ROUNDING)


@pytest.mark.parametrize("name", ["towerfall", "dogfight"])
def test_a_replay_opens_with_every_moment(name, stored):
    out = stored(name)
    original, copy = only(out, "replays/*"), out / "copy.replay"
    sparring(out, "mode=replay", f"replay.export={copy}")
    then, now = (gzip.decompress(path.read_bytes()).split(b"\n", 1) for path in (original, copy))
    assert json.loads(then[0]).items() <= json.loads(now[0]).items() and then[1] == now[1]


def test_an_export_plays_as_its_weights_do(stored):
    pytest.importorskip("onnxruntime")
    out = stored("towerfall")
    folder, kept = out / "export", ("wins", "draws", "losses", "kills", "other_kills")
    onnx, weights = (
        sparring(out, "mode=evaluate", f"team1={agent}", "matches=4")
        for agent in (folder, folder / "model.safetensors")
    )
    assert [onnx[key] for key in kept] == [weights[key] for key in kept]


@pytest.mark.slow
def test_an_export_config_and_a_bench_report_keep_their_fields(stored):
    pytest.importorskip("onnxruntime")
    out = stored("towerfall")
    then = json.loads((out / "export/config.json").read_text())
    sparring(out, "mode=export", "matches=1", f"export.folder={out / 'export'}")
    assert then.items() <= json.loads((out / "export/config.json").read_text()).items()

    then = json.loads((out / "bench.json").read_text())
    now = sparring(
        out, "mode=bench", "bench.parts=simulator", "bench.matches=64", "bench.threads=1"
    )
    assert then.keys() <= now.keys() and then["cases"][0].keys() <= now["cases"][0].keys()
    assert then["format_version"] == now["format_version"]
