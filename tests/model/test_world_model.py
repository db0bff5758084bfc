import operator
from dataclasses import replace

import pytest
import torch

from sparring.core.spaces import Observation
from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import GameObservation
from sparring.model.distribution import ActionDistribution, effective
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig


def record(game, environment, maps, seats=2, steps=40):
    """Observations (M, T) of real play, and marks where matches begin."""
    environment = replace(environment, max_ships=seats, match_seconds=2)
    simulator = game.simulator(environment, maps, SimulatorConfig(6, 0, stagger=True))
    simulator.drivers.fill_(game.spec.scripted.index("beginner"))
    seen, first = [], []
    for _ in range(steps):
        simulator.step()
        seen.append(simulator.observation.map(torch.clone))
        first.append(simulator.outcome.ended != 0)
    parts = (torch.stack(part, dim=1) for part in zip(*seen, strict=True))
    return GameObservation(*parts).named(), torch.stack(first, dim=1)


def latents(model, seen, first):
    state = model.initial_state(len(first), seen["tokens"].shape[2])
    return model.evaluate_actions(seen, first, state, latents=True).latents


@pytest.mark.parametrize("seats", [2, 5])
@pytest.mark.parametrize("kind", ["world_model", "mlp"])
def test_stepping_equals_the_sequence_pass(game, environment, maps, model, kind, seats):
    model = model if kind == "world_model" else Mlp(game.spec, ModelConfig(32, 2))
    seen, first = record(game, environment, maps, seats)
    assert first.any()
    memory = model.initial_state(6, seats)
    *_, expected, remembered, _ = model.evaluate_actions(
        seen, first, memory, latents=True, remember=True
    )
    for t in range(40):
        now = seen.map(operator.itemgetter((slice(None), t)))
        stepped = model.step(now, first[:, t], memory, latents=True).latents
        torch.testing.assert_close(stepped, expected[:, t], atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(memory, remembered, atol=2e-5, rtol=1e-4)


def test_a_decision_depends_on_its_own_matchs_past_and_on_nothing_else(
    game, environment, maps, model
):
    seen, first = record(game, environment, maps)
    first[:] = False
    first[2, 10] = True
    seen["tokens"].requires_grad_(), seen["edges"].requires_grad_()
    output = latents(model, seen, first)[2, 20, 0, :5].sum()
    expected = torch.zeros_like(first)
    expected[2, 10:21] = True
    for gradient in torch.autograd.grad(output, (seen["tokens"], seen["edges"])):
        assert torch.equal(gradient.flatten(2).ne(0).any(dim=2), expected)


def test_one_seats_private_inputs_leave_the_other_seats_alone(game, environment, maps, model):
    seen, first = record(game, environment, maps, seats=3)
    changed = Observation(seen, private=seen["private"].clone())
    changed["private"][:, :, 0] += 1
    before, after = (
        model.evaluate_actions(o, first, model.initial_state(6, 3)).logits for o in (seen, changed)
    )
    assert torch.equal(before[:, :, 1:], after[:, :, 1:])
    assert not torch.allclose(before[:, :, 0], after[:, :, 0])


def test_seats_have_no_order(game, environment, maps, model):
    seen, first = record(game, environment, maps, seats=3)
    order = [2, 0, 1]
    moved = seen.map(lambda part: part[:, :, order])
    moved = Observation(moved, edges=moved["edges"][:, :, :, [*order, 3, 4, 5]])
    expected = latents(model, seen, first)[:, :, order]
    torch.testing.assert_close(latents(model, moved, first), expected, atol=2e-5, rtol=1e-4)


def test_an_absent_projectile_is_not_attended_to(game, environment, maps, model):
    seen, first = record(game, environment, maps)
    edges, absent = seen["edges"].clone(), seen["edges"][..., 0] == 0
    edges[..., 1:][absent] = 1
    assert absent.any()
    assert torch.equal(
        latents(model, Observation(seen, edges=edges), first), latents(model, seen, first)
    )


def test_choices_agree_with_torchs_categorical(game):
    heads, generator = game.spec.heads, torch.Generator().manual_seed(0)
    logits, other = torch.randn(2, 1, 35, generator=generator).expand(2, 40_000, 35)
    choices = ActionDistribution(logits, heads)
    actions = choices.sample(generator)
    sizes = [head.size for head in heads]
    for index, size in enumerate(sizes):
        ours, reference = (
            torch.distributions.Categorical(logits=each.split(sizes, dim=1)[index])
            for each in (logits, other)
        )
        seen = actions[:, index].bincount(minlength=size) / len(actions)
        torch.testing.assert_close(seen, ours.probs[0], atol=0.01, rtol=0)
        torch.testing.assert_close(
            choices.log_prob(actions)[:, index], ours.log_prob(actions[:, index])
        )
        torch.testing.assert_close(choices.entropy()[:, index], ours.entropy())
        divergence = choices.divergence_from(ActionDistribution(other, heads))[:, index]
        torch.testing.assert_close(divergence, torch.distributions.kl_divergence(reference, ours))


def test_an_aim_counts_only_on_a_release(game):
    actions = torch.tensor([[0, 0, 1, 0, 5], [0, 0, 0, 0, 5]])
    counted = effective(game.spec.heads, torch.ones(2, 5, dtype=torch.bool), actions)
    assert counted.tolist() == [[True, True, True, False, False], [True] * 5]
