import copy

import pytest
import torch

from sparring.data.reader import DataSet
from sparring.errors import SparringError
from sparring.model.weights import load_policy
from sparring.progress import Progress, finish
from sparring.training.keeper import keep_weights
from sparring.training.pretraining import PretrainingConfig, pretrain, split_matches


def config(**changes):
    settings = {"epochs": 4, "lanes": 16, "segment": 16, "learning_rate": 0.01, "warmup_updates": 5}
    weights = {"state_weight": 1, "value_weight": 0.5, "validation_share": 0.1}
    return PretrainingConfig(**settings | weights | changes)


def test_imitation_and_prediction_improve_on_held_out_matches(game, data_file, model):
    with DataSet(data_file, game) as data:
        assert split_matches(data, 0.1) == (range(180), range(180, 200))
        untrained = copy.deepcopy(model)
        before = list(pretrain(untrained, game, data, config(epochs=1, learning_rate=1e-9), 0))[-1]
        after = list(pretrain(model, game, data, config(), 0))[-1]
    assert after.done == after.total == 4 * 9000
    for name in ("action_loss", "state_loss", "error_move", "error_aim"):
        assert after.metrics[f"val_{name}"] < 0.5 * before.metrics[f"val_{name}"]
    assert after.metrics["val_value_loss"] < before.metrics["val_value_loss"]


def test_a_seed_repeats_bit_for_bit(game, data_file, model):
    twin = copy.deepcopy(model)
    with DataSet(data_file, game) as data:
        reports = [list(pretrain(m, game, data, config(epochs=1), 0)) for m in (model, twin)]
    assert reports[0] == reports[1]
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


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


def test_a_finished_run_keeps_its_final_weights(game, model, provenance, tmp_path):
    finish(keep_weights(counting(model, [1, 1, 1]), model, tmp_path / "kept", provenance))
    assert load_policy(tmp_path / "kept", game.spec).norm.bias[0] == 3
