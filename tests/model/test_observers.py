"""A seat's outputs follow from what that seat has seen, and from nothing else."""

import copy
import operator
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from sparring.agents.encodings import flat_observation
from sparring.agents.onnx_agent import load_onnx
from sparring.core.names import LEGAL
from sparring.core.spaces import (
    PRESENT,
    Continuous,
    EntitySet,
    EnvSpec,
    Head,
    Image,
    Integers,
    Observation,
    Vector,
)
from sparring.errors import SparringError
from sparring.games.interface import GameObservation
from sparring.games.registry import load_game
from sparring.model.distribution import ActionDistribution
from sparring.model.fused import entry
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.registry import new_policy

PUBLIC = load_game("towerfall").spec
FOG = replace(PUBLIC, public=False)
OUTSIDE = EnvSpec(
    name="outside",
    parts={
        "place": Vector(3),
        "cards": Integers((3, 50)),
        "foes": EntitySet(4, 3),
        "items": EntitySet(2, 5),
        "camera": Image(13, 7, 2),
    },
    heads=(Head("move", 4), Continuous("aim", 0, 6), Head("fire", 2)),
    legal_masks=True,
)
SMALL = ModelConfig(32, 2, edge_width=12)
MATCHES, DECISIONS, SEATS = 4, 6, 3

either = pytest.mark.parametrize("spec", [FOG, OUTSIDE], ids=["fog", "outside"])
pytestmark = pytest.mark.usefixtures("gru")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def played(actor, seen, first):
    """Logits and values (M, T, S, L + 1), a decision at a time."""
    state, found = actor.initial_state(len(first), seen.batch_shape[2]), []
    for t in range(first.shape[1]):
        now = seen.map(operator.itemgetter((slice(None), t)))
        logits, values = actor.assess(now, first[:, t], state)
        found.append(torch.cat((logits, values[..., None]), dim=2))
    return torch.stack(found, dim=1)


def replayed(policy, seen, first):
    found = policy.evaluate_actions(seen, first, policy.initial_state(len(first), SEATS))
    return torch.cat((found.logits, found.values[..., None]), dim=3)


def exported(policy, folder):
    pytest.importorskip("onnxruntime")
    from sparring.model.export.onnx_graph import to_onnx

    (folder / "bot.onnx").write_bytes(to_onnx(policy))
    return load_onnx(folder / "bot.onnx", policy.spec)


def with_the_unseen_from(other, seen, seat):
    """`seen` where this seat can see it, and `other` everywhere else."""
    mixed = other.map(torch.clone)
    for name, part in seen.items():
        mixed[name][:, :, seat] = own = part[:, :, seat]
        if name in ("edges", "foes", "items"):
            absent = own[..., PRESENT] == 0
            mixed[name][:, :, seat, :, 1:][absent] = other[name][:, :, seat, :, 1:][absent]
    if "tokens" in seen:
        visible = seen["edges"][:, :, seat, :SEATS, PRESENT, None] != 0
        mixed["tokens"] = seen["tokens"].where(visible, other["tokens"])
    return mixed


def assert_blind(run, spec, noise):
    for seat in (*range(SEATS), *range(SEATS)):
        seen, other = (noise(spec, MATCHES, DECISIONS, SEATS) for _ in range(2))
        first = torch.rand(MATCHES, DECISIONS) < 0.1
        before, after = run(seen, first), run(with_the_unseen_from(other, seen, seat), first)
        assert torch.equal(before[:, :, seat], after[:, :, seat])
        assert not torch.equal(before[:, :, seat - 1], after[:, :, seat - 1])


@either
@pytest.mark.parametrize("fused", [True, False], ids=["fused", "torch"])
@pytest.mark.parametrize("name", ["world_model", "mlp", "gru"])
def test_what_a_seat_cannot_see_changes_none_of_its_outputs(
    name, fused, spec, noise, shaken, monkeypatch
):
    monkeypatch.setattr(entry, "SUPPORTED", entry.SUPPORTED and fused)
    policy = shaken(new_policy(name, spec, SMALL))
    for run in (played, replayed):
        assert_blind(lambda *given, run=run: run(policy, *given), spec, noise)


@either
@pytest.mark.parametrize(
    "name", ["world_model", "mlp", pytest.param("gru", marks=pytest.mark.slow)]
)
def test_an_export_is_as_blind_and_is_its_policy(name, spec, noise, shaken, tmp_path):
    policy = shaken(new_policy(name, spec, SMALL))
    player = exported(policy, tmp_path)
    assert_blind(lambda *given: played(player, *given), spec, noise)
    for matches, seats in ((1, 1), (5, 2), (2, 7)):
        given = noise(spec, matches, DECISIONS, seats), torch.rand(matches, DECISIONS) < 0.2
        assert_close(played(player, *given), played(policy, *given), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["world_model", "mlp"])
def test_that_test_tells_a_shared_pass_in_fog(name, noise, shaken):
    policy = shaken(new_policy(name, FOG, replace(SMALL, shared_pass=True)))
    with pytest.raises(AssertionError):
        assert_blind(lambda *given: played(policy, *given), FOG, noise)


def test_a_flat_observation_shows_nothing_unseen(noise):
    def flat(seen, _first):
        rows = GameObservation(**seen.map(lambda part: part.flatten(0, 1)))
        return flat_observation(rows, FOG.public).unflatten(0, (MATCHES, DECISIONS))

    assert_blind(flat, FOG, noise)


@pytest.mark.parametrize("name", ["world_model", "mlp"])
def test_sharing_one_pass_in_a_public_game_changes_nothing(name, noise, shaken):
    policy = shaken(new_policy(name, PUBLIC, SMALL))
    assert policy.config.shared_pass
    seen, first = noise(PUBLIC, MATCHES, DECISIONS, SEATS), torch.rand(MATCHES, DECISIONS) < 0.1
    shared = played(policy, seen, first)
    for seat in range(SEATS):
        private = torch.zeros_like(seen["private"])
        private[:, :, seat] = seen["private"][:, :, seat]
        own = played(copy.deepcopy(policy), Observation(seen, private=private), first)
        assert torch.equal(own[:, :, seat], shared[:, :, seat])


@pytest.mark.parametrize("name", ["world_model", "gru"])
def test_a_private_input_is_remembered_until_the_match_ends(name, noise, shaken):
    policy, seen = shaken(new_policy(name, FOG, SMALL)), noise(FOG, 1, DECISIONS, SEATS)
    changed, first = seen.map(torch.clone), torch.arange(DECISIONS)[None] == 4
    changed["private"][:, 0] += 1
    differs = (played(policy, seen, first) != played(policy, changed, first)).any(dim=3).all(dim=2)
    assert differs[0].tolist() == [True] * 4 + [False] * 2


@either
@pytest.mark.parametrize("name", ["world_model", "mlp", "gru"])
def test_every_path_gives_the_same_outputs_and_gradients(name, spec, noise, shaken):
    policy = shaken(new_policy(name, spec, SMALL))
    seen, first = noise(spec, MATCHES, DECISIONS, SEATS), torch.rand(MATCHES, DECISIONS) < 0.2
    seen |= {LEGAL: seen[LEGAL].fill_(True)} if spec.legal_masks else {}
    exact = copy.deepcopy(policy).double()
    precise = seen.map(lambda part: part.double() if part.is_floating_point() else part)
    found, expected = replayed(policy, seen, first), replayed(exact, precise, first)
    assert policy._fused.lacking == (name == "gru" and entry.SUPPORTED)
    assert_close(played(exact, precise, first), expected)
    assert_close(played(policy, seen, first), expected.float(), atol=1e-4, rtol=0)
    assert_close(found, expected.float(), atol=1e-4, rtol=0)
    (found.sin().sum() + expected.sin().sum()).backward()
    for (key, ours), right in zip(policy.named_parameters(), exact.parameters(), strict=True):
        if not key.startswith("dynamics."):
            assert (ours.grad - right.grad).norm() <= 2e-4 * right.grad.norm() + 1e-5, key


def test_an_illegal_choice_has_no_chance_and_a_deviation_follows_no_input(noise, shaken):
    policy, seen = shaken(new_policy("mlp", OUTSIDE, SMALL)), noise(OUTSIDE, 200, 1, SEATS)
    seen[LEGAL][..., [0, 4, 5, 6]] = True
    logits = replayed(policy, seen, torch.ones(200, 1, dtype=torch.bool))[..., :-1].flatten(0, 2)
    moves = ActionDistribution(logits, OUTSIDE.heads).sample(torch.Generator())[:, :1].long()
    assert seen[LEGAL].flatten(0, 2).gather(1, moves).all() and len(moves.unique()) == 4
    assert len(logits[:, 5].unique()) == 1 < len(logits[:, 4].unique())


@pytest.mark.parametrize("part", OUTSIDE.parts)
@pytest.mark.parametrize("name", ["world_model", "mlp"])
def test_any_one_part_is_enough(name, part, noise, shaken):
    spec = replace(OUTSIDE, parts={part: OUTSIDE.parts[part]}, legal_masks=False)
    policy, first = shaken(new_policy(name, spec, SMALL)), torch.ones(2, 1, dtype=torch.bool)
    assert not torch.equal(*played(policy, noise(spec, 2, 1, 1), first))


@pytest.mark.parametrize(("name", "spec"), [("mlp", OUTSIDE), ("gru", PUBLIC)])
def test_a_pass_that_cannot_be_shared_is_refused(name, spec):
    assert not new_policy(name, spec, SMALL).config.shared_pass
    with pytest.raises(SparringError, match="shared_pass=true is for Sparring's own networks"):
        new_policy(name, spec, replace(SMALL, shared_pass=True))
