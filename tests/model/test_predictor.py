import importlib
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring.config.compose import load_config
from sparring.core.progress import finish
from sparring.core.provenance import Provenance
from sparring.core.spaces import EnvSpec, Head, Image
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.model.fused import entry
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy
from sparring.model.predictor.columns import Columns
from sparring.model.predictor.file import load_predictor, save_predictor
from sparring.model.predictor.network import Predictor, PredictorConfig, obstacle
from sparring.model.predictor.parts import matched
from sparring.model.predictor.rewards import DOWN, NOTHING, UP, USUAL, Rewards
from sparring.training.imagination.env import ImaginedSource
from sparring.training.imagination.fitting import Fitter
from sparring.training.imagination.forecasts import forecast, real_steps
from sparring.training.imagination.starts import Starts
from sparring.training.ppo.rollout import ITSELF, Opponent


def steps_of(envs, decisions, copies=8, seed=0):
    torch.manual_seed(0)
    policy = new_policy("mlp", envs.spec, ModelConfig(16, 1))
    config = load_config("config", ["train.rl.rewards.team_share=0"]).train.rl.ppo()
    batch = SimulatorConfig(copies, seed)
    return finish(real_steps(policy, envs, [Opponent(ITSELF, 1)], batch, config, decisions))


def fitted(envs, decisions, updates):
    table = steps_of(envs, decisions)
    predictor = Predictor(envs.spec, envs.seats, PredictorConfig(32, 1))
    fitter = Fitter(predictor, 0.02, 0)
    list(fitter.fit(table, updates))
    source = ImaginedSource(predictor, envs)
    source.start_from(Starts.draw(table, fitter.rng))
    return source


@pytest.mark.slow
def test_chance_is_sampled_and_moves_every_kind_of_part_together(toy_envs, envs_of):
    envs = envs_of(importlib.import_module("learnable").Dice)
    source = fitted(envs, 128, 200)
    env = source.envs(SimulatorConfig(4000, 0))
    env.branch()
    before = env.latest.observation.map(torch.clone)
    actions = torch.arange(4000, dtype=torch.int32).view(-1, 1, 1) % 2
    seen, rewards, terminated, truncated, restarted, _ = env.step(actions)
    for action, share in enumerate((0.3, 0.8)):
        assert rewards[(actions[..., 0] == action) & ~truncated].mean() == pytest.approx(
            share, abs=0.07
        )
    assert (seen["lamp"].flatten(1).sum(1) == 255).all()
    assert (
        terminated.float().mean() == pytest.approx(0.1, abs=0.04)
        and truncated.float().mean() < 0.05
    )
    moved = (seen["pair"] - before["pair"])[~restarted, 0]
    grown = seen["things"][..., 1].abs().sum(2) - before["things"][..., 1].abs().sum(2)
    heads = rewards[~restarted, 0] == 1
    signs = moved[:, 0] > 0.8, moved[:, 1] < -0.8, seen["side"][~restarted, 0, 0] == 1
    for sign in (*signs, seen["lamp"][~restarted, 0, 1, 3, 0] > 0, grown[~restarted, 0] < -0.1):
        assert (sign == heads).float().mean() > 0.93
    assert (seen["things"][..., 0].sum(2) == 2).float().mean() > 0.97
    found = finish(forecast(source.predictor, steps_of(envs, 64, seed=1), 200, 3))
    assert found.error("reward", "model") < found.baseline("reward")[0]


@pytest.mark.slow
def test_seats_leave_as_they_do_in_the_game_and_each_earns_its_own_action(toy_envs, envs_of):
    env = fitted(envs_of(toy_envs.Relay), 64, 250).envs(SimulatorConfig(200, 0))
    env.reset()
    actions = torch.tensor([[1], [0]], dtype=torch.int32).expand(200, 2, 1)
    steps = [[each.float().mean(0).tolist() for each in env.step(actions)[1:3]] for _ in range(3)]
    expected = [[[1, 0], [0, 0]], [[1, 0], [1, 0]], [[0, 0], [1, 0]]]
    assert torch.allclose(torch.tensor(steps), torch.tensor(expected).float(), atol=0.06)
    assert env.latest.observation["masks"].float().mean((0, 2)).tolist()[0] < 0.05


@pytest.mark.parametrize("name", ["Quiz", "Hunt"])
def test_the_fused_path_and_a_file_give_what_torch_gives(
    name, toy_envs, envs_of, tmp_path, monkeypatch, caplog
):
    source = fitted(envs := envs_of(getattr(toy_envs, name)), 32, 3)
    source.predictor.remembers, rows = True, source.rows_P[:16]
    save_predictor(
        source.predictor, path := tmp_path / "p", Provenance(envs.spec.name, 1, 0, ""), 1
    )

    def losses(predictor):
        table, windows = source.table, source.table.windows(rows, 5)
        known = table.observed_RS[windows], table.scored_RS[windows]
        given = table.decisions(windows), predictor.initial_state(16), table.happened(windows)
        return torch.stack(predictor.losses(*given, known, torch.ones(16)))

    fused, loaded = losses(source.predictor), load_predictor(path, envs.spec, envs.seats)
    monkeypatch.setattr(entry, "SUPPORTED", False)
    assert loaded.remembers and torch.allclose(fused, losses(loaded), rtol=1e-3, atol=1e-3)
    assert "runs as torch" not in caplog.text
    with pytest.raises(SparringError, match="other seats"):
        load_predictor(path, envs.spec, envs.seats + 1)
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(SparringError, match="checksum is wrong"):
        load_predictor(path, envs.spec, envs.seats)


def test_new_weights_read_the_last_decision_again(toy_envs, envs_of):
    source = fitted(envs_of(toy_envs.Hunt), 32, 1)
    predictor, table, rows = source.predictor, source.table, source.rows_P[:4]
    past = table.decisions(table.windows(rows, 1))
    stale = predictor.recall(past, predictor.initial_state(4))
    with torch.no_grad():
        for each in predictor.parts.parameters():
            each.add_(0.1)
    fresh = predictor.recall(past, predictor.initial_state(4))[-1]
    assert not torch.allclose(stale[-1], fresh)
    assert torch.allclose(predictor.renewed(stale, table.decisions(rows))[-1], fresh)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(0, 6), st.integers(0, 6))
def test_entities_keep_their_rows_in_any_order_and_none_is_lost(seed, kept, born):
    rng = torch.Generator().manual_seed(seed)
    now, then = torch.zeros(2, 1, 12, 2)
    rows = torch.randperm(12, generator=rng)[:kept]
    now[0, rows] = torch.stack((torch.ones(kept), torch.arange(kept) * 10.0), 1)
    then[0, :kept], then[0, kept : kept + born] = now[0, rows], torch.tensor([1.0, 500])
    then[0, :kept, 1] += 1
    found = matched(now, then[:, torch.randperm(12, generator=rng)], torch.ones(2))[0]
    assert found[rows, 1].tolist() == (now[0, rows, 1] + 1).tolist()
    free = [row for row in range(12) if row not in rows]
    assert found[free, 1].tolist() == [500] * born + [0] * (12 - kept - born)


@pytest.mark.parametrize("output", [1e30, -1e30, float("nan")])
def test_no_output_takes_a_number_far_beyond_what_was_seen(output):
    columns, rng = Columns(3), torch.Generator().manual_seed(0)
    values = torch.tensor([[0.0, 2, 7], [10, 3, 7], [5, 3, 7]])
    columns.calibrate(values, values.diff(dim=0), True)
    outputs = torch.tensor([[99.0] * 3, [output] * 3, [output] * 3]).expand(3, 3, 3)
    found = columns.sample(outputs, values, rng)
    assert ((found[:, 0] >= -1) & (found[:, 0] <= 11)).all()
    assert found[:, 1:].tolist() == [[3, 7], [2, 7], [2, 7]]


def test_a_large_picture_is_named_as_the_obstacle():
    spec = EnvSpec(name="big", parts={"screen": Image(64, 64, 3)}, heads=(Head("a", 2),))
    assert obstacle(spec) is None
    assert "`screen` has 65 by 64" in obstacle(replace(spec, parts={"screen": Image(65, 64, 3)}))


@pytest.mark.parametrize("output", [1e30, -1e30, 0.0])
def test_a_rare_large_reward_is_never_predicted_larger_than_it_was(output):
    rewards, rng = Rewards(), torch.Generator().manual_seed(0)
    seen = torch.cat((torch.linspace(-0.2, 0.2, 200), torch.tensor([0, -10, -10, 7, 9])))
    rewards.calibrate(seen, True)
    kinds = rewards.kinds(torch.tensor([0, 0.1, -10, 8]))
    assert kinds.tolist() == [NOTHING, USUAL, DOWN, UP]
    nothing, usual, down, up = rewards.sample(torch.full((4, 3), output), kinds, rng)
    assert nothing == 0 and abs(usual) < 0.25 and down == -10
    assert up == {1e30: 9, -1e30: 7, 0.0: 8}[output]


def test_a_kind_of_reward_that_was_never_seen_is_as_good_as_impossible():
    rewards = Rewards()
    rewards.calibrate(torch.tensor([0.0, 1, 1, 1]), True)
    odds = rewards.log_odds(torch.zeros(1, 4)).exp()[0]
    assert odds.tolist() == pytest.approx([0.25, 0.75, 0, 0], abs=1e-6)


def test_a_pixel_that_fails_to_leave_also_fails_to_arrive():
    columns, rng = Columns(1), torch.Generator().manual_seed(0)
    columns.calibrate(torch.tensor([[0.0], [1]]), torch.ones(1, 1), True)
    now = torch.tensor([[1.0], [0]]).expand(4000, 2, 1)
    found = columns.sample(torch.ones(4000, 2, 1, 1), now, rng, together=True)
    assert (found.sum(dim=1) == 1).all()
    assert found[:, 1].mean() == pytest.approx(0.731, abs=0.03)


@pytest.mark.slow
def test_a_hidden_speed_is_known_from_the_last_change(toy_envs, envs_of):
    envs = envs_of(importlib.import_module("learnable").Coast)
    predictor = fitted(envs, 256, 150).predictor
    table, errors = steps_of(envs, 64, seed=1), []
    for remembers in (False, True):
        predictor.remembers = remembers
        errors.append(finish(forecast(predictor, table, 200, 1)).error("observation", "model"))
    assert errors[1] < 0.7 * errors[0]
