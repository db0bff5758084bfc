"""Pretraining's modes, as a user runs them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from sparring.cli.main import run
from sparring.cli.tools.analyze_lr_test import analyze_lr_test
from sparring.config.compose import load_config
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.weights import load_policy, save_policy

TINY = ["--config-name", "config_test", "device=cpu"]


def report_of(folder, *arguments):
    assert run([*TINY, f"out={folder}", f"report={folder / 'r.json'}", *arguments]) == 0
    return json.loads((folder / "r.json").read_text())


def records(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, data_file):
    """From two files at once, in a folder whose name is also markup."""
    folder = tmp_path_factory.mktemp("wm") / "<img src=x>"
    folder.mkdir()
    shutil.copy(data_file, folder.parent / "copy.h5")
    data = f"world_model.data=[{data_file},{folder.parent}/*.h5]"
    settings = ("world_model.lanes=16", "world_model.segment=16", "world_model.learning_rate=0.01")
    report = report_of(folder, "mode=train_wm", data, *settings)
    [run_folder] = (folder / "runs").iterdir()
    return folder, Path(report["weights"]), run_folder


def test_metrics_have_their_documented_names(pretrained):
    first, *_, last = records(pretrained[2])
    heads = ("move", "vertical", "bow", "aim")
    assert {"loss", "state_loss", "action_loss", *(f"error_{h}" for h in heads)} <= set(first)
    by_head = {f"{kind}_{h}" for kind in ("val_error", "prob", "entropy") for h in heads}
    assert {"val_loss", "val_rollout_mse_state", "norm_latent", *by_head} <= set(last)
    assert last["step"] == 2 * 9700 and len(last["val_rollout_mse_step"]) == 49
    assert (pretrained[2] / "val_rollout_mse_step.png").is_file()


@pytest.fixture(scope="module")
def evaluated(pretrained):
    return report_of(pretrained[0], "mode=eval_wm", "eval_wm.windows=128")


def test_even_a_tiny_model_beats_both_baselines_at_step_5(evaluated):
    errors = evaluated["error_px_by_step"]
    assert [len(each) for each in errors.values()] == [50, 50, 50]
    assert errors["model"][4] < 0.8 * min(
        errors["standing_still"][4], errors["constant_velocity"][4]
    )
    assert min(errors["model"]) < evaluated["rollout_error_px"] < max(errors["model"])
    better = errors[evaluated["baseline"]]
    assert min(better) < evaluated["baseline_error_px"] < max(better)
    assert 128 * 25 < evaluated["rows"] <= 128 * 50


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.slow
def test_the_page_draws_in_a_browser_and_loads_nothing_else(evaluated, tab):
    address = Path(evaluated["page"]).as_uri()
    tab.context.set_offline(True)
    tab.goto(address)
    tab.wait_for_selector("#paths .js-fill")
    drawn = [tab.locator(f"#{name} .trace").count() for name in ("steps", "features", "paths")]
    text, pictures = tab.inner_text("body"), tab.locator("img").count()
    assert tab.addresses == [address]
    assert drawn == [3, 3 * 10, 6 * 8]
    assert "<img src=x>" in text and pictures == 0
    assert f"{evaluated['rollout_error_px']:.1f} px" in text


def test_an_mlp_has_no_rollouts(game, provenance, tmp_path, capsys):
    save_policy(Mlp(game.spec, ModelConfig(16, 1)), tmp_path / "mlp", provenance, steps=0)
    assert run([*TINY, "mode=eval_wm", f"out={tmp_path}", f"eval_wm.model={tmp_path}/mlp"]) == 1
    assert "is an MLP" in capsys.readouterr().err


@pytest.mark.slow
def test_a_game_with_no_transitions_has_no_rollouts(plugins, tmp_path, capsys):
    assert run(["mode=eval_wm", "game=recall", f"out={tmp_path}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "needs transitions" in line and not list(tmp_path.iterdir())


def test_a_range_test_can_be_read_and_never_becomes_the_newest_model(pretrained, data_file, capsys):
    folder, weights, _ = pretrained
    sweep = ("type=exponential_range_test", "start_lr=1e-4", "end_lr=10")
    report = report_of(
        folder,
        "mode=train_wm",
        f"world_model.data={data_file}",
        *(f"world_model.scheduler.{setting}" for setting in sweep),
    )
    assert list(weights.parent.iterdir()) == [weights]
    assert records(Path(report["run"]))[0]["learning_rate"] == pytest.approx(1e-4)
    assert run(["--latest", "--out", str(folder)], analyze_lr_test) == 0
    assert 1e-3 < float(capsys.readouterr().out.rpartition("=")[2].strip(")\n")) < 0.1


def test_a_nan_in_the_last_row_is_refused_before_training(data_file, tmp_path, capsys):
    shutil.copy(data_file, tmp_path / "bad.h5")
    with h5py.File(tmp_path / "bad.h5", "r+") as file:
        file["returns"][-1, 0] = np.nan
    assert run([*TINY, "mode=train_wm", f"out={tmp_path}", f"world_model.data={tmp_path}"]) == 1
    output = capsys.readouterr()
    assert "bad.h5: `returns` holds NaN" in output.err and "pretrain" not in output.out
    assert [path.name for path in tmp_path.iterdir()] == ["bad.h5"]


@pytest.mark.slow
def test_the_ablation_trains_every_arm_and_charges_pretraining(game, tmp_path):
    small = ("collect.rows=2000", "environment.match_seconds=2")
    small += ("ablation.steps={scratch:3000,imitation:3000,dynamics:3000,mlp:3000}",)
    report = report_of(tmp_path, "mode=ablation", "ablation.matches=4", *small)
    curves = {curve["arm"]: curve for curve in report["curves"]}
    assert list(curves) == ["scratch", "imitation", "dynamics", "mlp"]
    folder = Path(report["plot"]).parent
    for arm, curve in curves.items():
        first, *_, last = curve["points"]
        assert first["steps"] == 0 and 3000 <= last["steps"] < 6000
        assert curve["collect_seconds"] + curve["pretrain_seconds"] <= first["seconds"]
        assert (curve["collect_seconds"] > 0) == (arm in ("imitation", "dynamics"))
        [weights] = (folder / f"{arm}-0").glob("models/towerfall/rl/*")
        assert (load_policy(weights, game.spec).kind == "mlp") == (arm == "mlp")
        [own] = (folder / f"{arm}-0/runs").iterdir()
        predicts = {record["stage"] for record in records(own) if "state_loss" in record}
        assert ("pretrain" in predicts) == (arm == "dynamics")
        assert not (arm == "imitation" and predicts)
    assert Image.open(report["plot"]).width > 1000
    assert not list(tmp_path.rglob("*.h5")) and not (tmp_path / "models").exists()


@pytest.mark.parametrize("change", ["epochs=1", "epochs=3", "opponents.chaser=0.1"])
def test_each_start_has_its_own_defaults_and_a_given_setting_applies_to_all(change):
    rl = load_config("config", [f"train.rl.{change}"]).train.rl
    for recipe, start in (("scratch", "start=scratch"), ("mlp", "policy_type=mlp")):
        alone = load_config("config", [f"train.rl.{change}", f"train.rl.{start}"]).train.rl
        assert rl.following(recipe).ppo() == alone.ppo() != rl.ppo()
        assert alone.opponents["self"] != rl.opponents["self"]


def test_a_recipe_that_is_tuned_by_name_is_used_from_any_start():
    overrides = ["train.rl.start=scratch", "train.rl.tuned.world_model.steps=7"]
    assert load_config("config", overrides).train.rl.steps == 7
