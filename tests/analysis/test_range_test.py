import json

import numpy as np
import pytest

from sparring.analysis.range_test import RangeTest, analyze, newest_range_test
from sparring.cli.main import run
from sparring.cli.tools.analyze_lr_test import analyze_lr_test

RATES = np.geomspace(1e-6, 1, 300)
EXPONENTIAL = "exponential_range_test"


def losses(seed=0):
    """Falls from 1e-4 to 1e-2, and diverges past 0.1, with noise and spikes."""
    rng = np.random.default_rng(seed)
    curve = np.interp(np.log10(RATES), [-4, -2, -1, 0], [8, 3, 3, 40])
    return curve + rng.normal(0, 0.3, len(RATES)) + 50 * (rng.random(len(RATES)) < 0.02)


def write_run(name, kind, values, out):
    folder = out / "runs" / name
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(f"world_model: {{scheduler: {{type: {kind}}}}}")
    records = (
        {"stage": "pretrain", "learning_rate": rate, "loss": loss}
        for rate, loss in zip(RATES, values, strict=False)
    )
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, records)))
    return folder


@pytest.mark.parametrize("seed", range(5))
def test_the_suggestion_withstands_noise_spikes_and_nan(seed):
    values = np.where(RATES < 0.5, losses(seed), np.nan)
    reading = analyze(RangeTest(None, EXPONENTIAL, RATES, values))
    assert 5e-4 < reading.suggestion() < 2e-3
    assert 0.08 < reading.diverged_rate < 0.15


@pytest.mark.parametrize(("last", "diverged"), [(3, None), (30, RATES[239]), (np.nan, RATES[239])])
def test_divergence_at_the_very_last_update_is_seen(last, diverged):
    values = np.append(losses()[:239], last)
    assert analyze(RangeTest(None, EXPONENTIAL, RATES[:240], values)).diverged_rate == diverged


def test_noise_alone_suggests_nothing():
    values = np.random.default_rng(0).normal(8, 0.3, len(RATES))
    assert analyze(RangeTest(None, EXPONENTIAL, RATES, values)).suggestion() is None


def test_the_tool_takes_the_newest_range_test_and_obeys_its_bound(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_run("1", EXPONENTIAL, losses(), tmp_path)
    newest = write_run("2", EXPONENTIAL, losses(), tmp_path)
    write_run("3", "warmup_constant", losses(), tmp_path)
    write_run("4", EXPONENTIAL, [], tmp_path)
    assert run(["--latest", "--max_lr", "5e-4"], analyze_lr_test) == 0
    assert capsys.readouterr().out.endswith("(use world_model.learning_rate=0.0005)\n")
    assert list(tmp_path.rglob("*.png")) == [newest / "lr_test.png"]
    assert (newest / "lr_test.png").read_bytes().startswith(b"\x89PNG")


def test_a_later_run_with_an_empty_config_does_not_hide_the_range_test(tmp_path):
    wanted = write_run("1", EXPONENTIAL, [3, 2], tmp_path)
    (write_run("2", "warmup_constant", [3], tmp_path) / "config.yaml").write_text("")
    assert newest_range_test(tmp_path / "runs") == wanted


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out nowhere", "there is no range test"),
        ("absent", "is no run"),
        ("plain", "is not a range test"),
        ("emptied", "config.yaml is damaged"),
        ("short", "has 2 updates"),
        ("runs/damaged/metrics.jsonl", "line 1: not a record"),
        ("good --latest", "not both"),
        ("good --max_lr nan", "must be above"),
        ("good --max_lr much", "invalid float"),
        ("good --output runs/good/config.yaml", "must end in .png"),
    ],
)
def test_bad_input_is_one_line(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_run("good", EXPONENTIAL, losses(), tmp_path)
    write_run("plain", "warmup_constant", [3], tmp_path)
    write_run("short", EXPONENTIAL, [3, 2], tmp_path)
    write_run("damaged", EXPONENTIAL, ["low"], tmp_path)
    (write_run("emptied", EXPONENTIAL, [3], tmp_path) / "config.yaml").write_text("")
    assert run(arguments.split(), analyze_lr_test) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
