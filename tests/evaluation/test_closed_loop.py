import math

import numpy as np
import pytest
import torch

from sparring.data.corpus import Corpus
from sparring.data.feed import windows
from sparring.evaluation.closed_loop import COASTING, MODEL, STILL, roll_out
from sparring.games.towerfall import state as s
from sparring.games.towerfall.simulator import TowerfallSimulator

CONTEXT = 4


@pytest.fixture(scope="module")
def segment(game, data_file):
    with Corpus([data_file], game) as corpus:
        return windows(corpus.whole(), 8, CONTEXT + 11, np.random.default_rng(0))


def test_a_rollout_is_given_nothing_of_the_future_but_its_actions(
    game, model, segment, monkeypatch
):
    monkeypatch.delattr(TowerfallSimulator, "__init__")

    def imagined(**changed):
        rollouts = roll_out(model, game, segment.maps, segment.rows | changed, CONTEXT)
        players = rollouts.errors[MODEL] + rollouts.truth[:, 1:]
        turns = players[..., :2] * math.tau / torch.tensor([880, 680])  # the same across the wrap
        return torch.cat((turns.sin(), turns.cos(), players[..., 2:]), dim=-1)

    def rolled(name, rows):
        values = segment.rows[name].clone()
        values[:, rows] = values[:, rows].roll(1, dims=0)
        return {name: values}

    future, plain = slice(CONTEXT + 1, None), imagined()
    for name in ("players", "projectiles", "private"):
        torch.testing.assert_close(imagined(**rolled(name, future)), plain, atol=1e-3, rtol=0)
    assert not torch.allclose(imagined(**rolled("actions", future)), plain, atol=1e-2)
    assert not torch.allclose(imagined(**rolled("players", slice(CONTEXT))), plain, atol=1e-3)


def test_errors_cross_the_wrap_and_end_at_a_respawn_or_a_new_match(game, model, segment):
    rows = {name: values[:3].clone() for name, values in segment.rows.items()}
    rows["players"].zero_()
    rows["players"][..., s.VX] = 300
    rows["players"][..., s.X] = ((800 + 300 * 0.0792 * torch.arange(15.0) + 40) % 880 - 40)[:, None]
    rows["players"][1, :4, 1, s.DEAD] = 1
    rows["first"][2, 7] = True
    rollouts = roll_out(model, game, segment.maps, rows, context=0)
    assert rollouts.counted.sum(dim=1).tolist() == [14, 3, 6]
    still = rollouts.by_step(rollouts.distances(STILL))
    assert still == pytest.approx([23.76 * step for step in range(1, 15)], abs=0.01)
    assert rollouts.errors[COASTING][0, :, :, s.X].abs().max() < 0.01
    assert rollouts.errors[COASTING][0, 9, 0, s.VY] == pytest.approx(400 * 0.792, abs=0.01)
    assert rollouts.mean(rollouts.distances(STILL)) == pytest.approx(23.76 * 132 / 23, abs=0.01)


def test_a_diverged_model_still_gives_finite_errors(game, model, segment):
    model.dynamics.player[-1].bias.data[:4] = torch.tensor([math.nan, math.inf, 1e30, -1e30])
    rollouts = roll_out(model, game, segment.maps, segment.rows, CONTEXT)
    assert rollouts.errors[MODEL].isfinite().all()
