import copy
from dataclasses import replace

import pytest
import torch

from sparring.config.compose import load_config
from sparring.core.progress import Progress, finish
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.data.corpus import Corpus
from sparring.errors import SparringError
from sparring.model.weights import load_policy
from sparring.runs.checkpoints import load_checkpoint, save_checkpoint
from sparring.training.collect.collection import SkillConfig, collect
from sparring.training.keeper import keep_weights
from sparring.training.muon import orthogonalised
from sparring.training.pretrain.schedule import SchedulerConfig
from sparring.training.pretrain.trainer import pretrain


@pytest.fixture(scope="module")
def train(game, data_file):
    settings = {"lanes": 16, "segment": 15, "learning_rate": 0.01, "warmup_updates": 5}
    config = replace(load_config("config", []).world_model, validation_share=0.1, **settings)

    def reports(model, **changes):
        with Corpus([data_file], game) as corpus:
            return list(pretrain(model, game, corpus, replace(config, **changes), 0))

    return reports


@pytest.mark.slow
def test_imitation_and_prediction_improve_on_held_out_matches(game, train, model):
    before = train(copy.deepcopy(model), learning_rate=1e-9, lanes=128)[-1]
    epochs = [report for report in train(model, epochs=3) if "epoch" in report.metrics]
    after = epochs[-1]
    assert [report.done for report in epochs] == [9000, 18000, after.total]
    for name in ("action_loss", "state_loss", "error_move", "error_aim"):
        assert after.metrics[f"val_{name}"] < 0.6 * before.metrics[f"val_{name}"]
    for name in ("rollout_mse_state", "rollout_error_px", "action_error_on_change"):
        assert after.metrics[f"val_{name}"] < before.metrics[f"val_{name}"]
    # Twenty short matches hold too few kills to judge the value head by.
    assert after.metrics["value_loss"] < epochs[0].metrics["value_loss"]
    # An untrained model chooses evenly, and its latents are layer-normalised.
    assert before.metrics["prob_aim"] == pytest.approx(1 / 24, rel=0.1)
    assert before.metrics["entropy_move"] == pytest.approx(1.0986, rel=0.01)
    assert before.metrics["norm_latent"] == pytest.approx(32**0.5, rel=0.01)
    assert after.metrics["prob_move"] > 0.5 and after.metrics["entropy_move"] < 0.8
    curve = after.curves["val_rollout_mse_step"]
    assert len(curve) == 49 and curve[0] < curve[9] < curve[-1]


@pytest.mark.slow
def test_a_seed_repeats_bit_for_bit(train, model):
    twin = copy.deepcopy(model)
    runs = [train(each, lanes=64) for each in (model, twin)]
    for report in (*runs[0], *runs[1]):
        assert 0 <= report.metrics.pop("data_wait_share") < 1
    assert runs[0] == runs[1]
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


@pytest.fixture(scope="module")
def three_matches(tmp_path_factory, game, environment, maps, provenance):
    path, skill = tmp_path_factory.mktemp("data") / "data.h5", SkillConfig(0.5, 0.3)
    finish(
        collect(
            EnvFactory(game, environment, maps),
            SimulatorConfig(3, 3),
            150,
            skill,
            0.9,
            path,
            provenance,
        )
    )
    return path


@pytest.mark.parametrize("schedule", ["warmup_constant", "exponential_range_test"])
def test_a_resumed_stage_repeats_the_unbroken_one(
    game, three_matches, model, provenance, tmp_path, monkeypatch, schedule
):
    monkeypatch.setattr("sparring.training.pretrain.trainer.UPDATES_PER_REPORT", 2)
    settings = ["lanes=3", "segment=6", "epochs=2", f"scheduler.type={schedule}", "state_weight=0"]
    config = load_config("config", [f"world_model.{each}" for each in settings]).world_model

    def reports(model, resumed=None):
        with Corpus([three_matches], game) as corpus:
            stage = pretrain(model, game, corpus, config, 0, resumed)
            for report in keep_weights(stage, model, tmp_path / "kept", provenance, 0, resumed):
                report.metrics.pop("data_wait_share")
                if report.state and not resumed:
                    save_checkpoint(tmp_path / str(report.done), report.state(), provenance)
                yield report

    twin, unbroken = copy.deepcopy(model), list(reports(model))
    assert len(unbroken) >= 6 and unbroken[-1].state is None
    for at in (0, len(unbroken) // 2 - 1, len(unbroken) // 2, len(unbroken) - 2):
        state, _ = load_checkpoint(tmp_path / str(unbroken[at].done), provenance)
        assert list(reports(twin, state)) == unbroken[at + 1 :]
        torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_imitation_alone_leaves_the_next_state_heads_alone(train, model):
    before = copy.deepcopy(model)
    metrics = train(model, lanes=128, state_weight=0)[-1].metrics
    assert "val_loss" in metrics and not any("state" in name for name in metrics)
    torch.testing.assert_close(model.dynamics.state_dict(), before.dynamics.state_dict())
    assert not torch.equal(model.embed[0].weight, before.embed[0].weight)


def test_a_range_test_reports_every_update_and_ends_when_it_diverges(train, model):
    reports = train(model, scheduler=SchedulerConfig("exponential_range_test", 1e-3, 1e6))
    rates = [report.metrics["learning_rate"] for report in reports]
    assert rates == pytest.approx([1e-3 * 1e9 ** (n / 37) for n in range(len(rates))])
    assert reports[-1].done < reports[-1].total
    assert not reports[-1].metrics["loss"] < 4 * reports[0].metrics["loss"]


def test_muons_update_keeps_the_directions_and_evens_their_sizes():
    matrix = torch.randn(16, 40, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    uneven = left * torch.logspace(0, -2, 16) @ right
    evened = left.T @ orthogonalised(uneven[None])[0] @ right.T
    torch.testing.assert_close(evened, torch.eye(16), atol=0.35, rtol=0)


def counting(model, losses):
    """A stage whose weights say how many updates it has made."""
    for step, loss in enumerate(losses, 1):
        if loss is KeyboardInterrupt:
            raise KeyboardInterrupt
        model.norm.bias.data.fill_(step)
        yield Progress(step, 100, {"loss": loss})


@pytest.mark.parametrize(
    ("last", "raised"), [(float("nan"), SparringError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_a_stopped_run_keeps_the_last_weights_that_gave_a_finite_loss(
    game, model, provenance, tmp_path, last, raised
):
    path = tmp_path / "kept.safetensors"
    with pytest.raises(raised):
        finish(keep_weights(counting(model, [1, 1, 1, last]), model, path, provenance))
    assert load_policy(path, game.spec).norm.bias[0] == 2


def test_a_resumed_run_still_has_its_last_good_weights(game, model, provenance, tmp_path):
    path = tmp_path / "kept.safetensors"
    stage = (replace(report, state=dict) for report in counting(model, [1, 1, 1]))
    *_, state = (
        copy.deepcopy(each.state()) for each in keep_weights(stage, model, path, provenance)
    )
    with pytest.raises(SparringError, match="last good weights"):
        finish(keep_weights(counting(model, [float("nan")]), model, path, provenance, 0, state))
    assert load_policy(path, game.spec).norm.bias[0] == 2


def test_a_finished_run_keeps_its_final_weights(game, model, provenance, tmp_path):
    finish(keep_weights(counting(model, [1, 1, 1]), model, tmp_path / "kept", provenance))
    assert load_policy(tmp_path / "kept", game.spec).norm.bias[0] == 3
