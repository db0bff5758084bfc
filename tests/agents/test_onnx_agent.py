import copy
import io
import pickle
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from sparring.agents.agent import load_agent
from sparring.agents.encodings import combinations, flat_features, flat_observation
from sparring.agents.lineup import Seated
from sparring.agents.onnx_agent import load_onnx
from sparring.core.spaces import Head
from sparring.errors import SparringError
from sparring.games.interface import GameObservation
from sparring.games.registry import load_game
from sparring.model.export.onnx_graph import to_onnx
from sparring.model.export.ports import observed_inputs
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.model.weights import load_policy


def noise(spec, matches, seats):
    """A third of the edges are absent, but never a seat's own."""
    seen = spec.zeros(matches, seats, "cpu")
    for part in [*seen.values()][:3]:
        part.normal_()
    seen["edges"][..., 0].bernoulli_(0.67).diagonal(dim1=1, dim2=2).fill_(1)
    return seen


@pytest.fixture
def linear(tmp_path, game):
    """Writes `observation @ weights` as an ONNX file, as another trainer might."""

    def linear(weights, shape=None, name="observation", output="logits", **metadata):
        rows, columns = weights.shape
        graph = helper.make_graph(
            [helper.make_node("MatMul", [name, "weights"], [output])],
            "linear",
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape or ["n", rows])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, [None, columns])],
            [numpy_helper.from_array(np.float32(weights), "weights")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        helper.set_model_props(model, {f"sparring_{key}": text for key, text in metadata.items()})
        onnx.save(model, tmp_path / "bot.onnx")
        return tmp_path / "bot.onnx"

    return linear


@pytest.mark.parametrize("kind", [WorldModel, Mlp])
@pytest.mark.parametrize("bare", [False, True])
def test_an_export_is_its_policy_for_any_matches_and_seats(game, tmp_path, kind, bare):
    """A `bare` game has no projectiles and no private features."""
    spec = replace(game.spec, seen_projectiles=0, private_features=()) if bare else game.spec
    torch.manual_seed(0)
    policy = kind(spec, ModelConfig(96, 2, edge_width=12, attention_heads=3, state_size=5))
    for parameter in policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    (path := tmp_path / "bot.onnx").write_bytes(to_onnx(policy))
    onnx.checker.check_model(path, full_check=True)
    loaded = copy.deepcopy(load_onnx(path, spec))
    for matches, seats in ((1, 2), (5, 3), (2, 16)):
        seen, first = noise(spec, matches, seats), torch.ones(matches, dtype=torch.bool)
        memory, inputs = policy.initial_state(matches, seats), observed_inputs(seen, spec)
        if memory:  # `first` must wipe whatever it holds
            state = loaded.session.inputs["state"].zeros(matches, seats).normal_()
            inputs |= {"first": first, "state": state}
        found = loaded.session(inputs)
        expected = policy.assess(seen, first, memory)
        torch.testing.assert_close((found["logits"], found["value"]), expected, atol=1e-4, rtol=0)

        seats_MS = torch.ones(matches, seats, dtype=torch.bool)
        players = [Seated(each, seats_MS) for each in (policy, loaded)]
        actions = torch.zeros(2, matches, seats, len(spec.heads), dtype=torch.int32)
        for step in range(12):
            seen, first = noise(spec, matches, seats), torch.rand(matches) < 0.15
            for player, chosen in zip(players, actions, strict=True):
                if step == 8:
                    player.keep(torch.arange(matches) != 1)
                player.act(seen, first, torch.Generator().manual_seed(step), chosen)
            assert torch.equal(*actions)


def test_a_flat_network_chooses_by_heads_or_by_combinations(game, linear):
    spec, table = game.spec, combinations(game.spec)
    torch.manual_seed(0)
    seen, sizes = noise(spec, 50, 3), [head.size for head in spec.heads]
    flat = flat_observation(GameObservation(**seen), spec.public)

    def chosen(weights, **metadata):
        player = load_onnx(linear(weights.numpy(), game="towerfall", **metadata), spec)
        return player.choose(seen, None, (), torch.Generator().manual_seed(0))

    weights = torch.randn(flat.shape[2], sum(sizes))
    best = torch.stack([part.argmax(2) for part in (flat @ weights).split(sizes, 2)], 2)
    assert torch.equal(chosen(weights, play="greedy"), best)
    assert torch.equal(chosen(weights * 1e4), best)
    assert not torch.equal(chosen(weights / 100), best)
    weights = torch.randn(flat.shape[2], len(table))
    best = table[(flat @ weights).argmax(2)].long()
    assert torch.equal(chosen(weights / 100, play="greedy"), best)
    assert torch.equal(chosen(weights * 1e4), best)
    assert not torch.equal(chosen(weights / 100), best)


def test_logits_that_could_be_of_either_kind_must_say(game, linear):
    spec = replace(game.spec, heads=(Head("a", 2), Head("b", 2)))
    weights = np.zeros((len(flat_features(spec)), 4))
    with pytest.raises(SparringError, match="set its metadata sparring_action"):
        load_onnx(linear(weights), spec)
    load_onnx(linear(weights, action="discrete"), spec)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"name": "obs"},
            r"inputs obs float32\[n, 172\].* observation float32\[batch, 172\].*tokens",
        ),
        ({"rows": 414}, r"observation float32\[n, 414\]; for towerfall, expected"),
        ({"shape": [1, 172]}, r"float32\[1, 172\]; for towerfall, expected.*\[batch, 172\]"),
        ({"columns": 27}, r"expected logits float32\[batch, 35\].*float32\[batch, 1296\]"),
        ({"output": "q"}, "has the outputs q .* expected logits"),
        ({"action": "discrete"}, r"expected logits float32\[batch, 1296\]"),
        ({"game": "dogfight"}, "for the game dogfight, not towerfall"),
        ({"rules_version": "9"}, "rules_version 9"),
        ({"format": "sparring ONNX", "format_version": "2"}, "upgrade"),
        ({"inputs_and_outputs": "{"}, "other features"),
        ({"play": "best"}, "sparring_play=best is unknown"),
        ({"weight": np.nan}, "NaN"),
    ],
)
def test_another_network_is_told_what_was_expected(game, linear, change, cause):
    change = dict(change)
    shape = change.pop("rows", 172), change.pop("columns", 35)
    path = linear(np.full(shape, change.pop("weight", 0)), **change)
    with pytest.raises(SparringError, match=rf"bot\.onnx.*{cause}"):
        load_onnx(path, game.spec)


def test_a_folder_plays_but_does_not_train(game, model, tmp_path):
    with pytest.raises(SparringError, match=r"a folder with model\.onnx in it"):
        load_agent(str(tmp_path), game.spec, tmp_path)
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(model))
    assert load_agent(str(tmp_path), game.spec, tmp_path).weights == path
    with pytest.raises(SparringError, match="is ONNX, which can only play"):
        load_policy(path, game.spec)
    with pytest.raises(SparringError, match="for the game towerfall, not dogfight"):
        load_agent(str(path), load_game("dogfight").spec, tmp_path)


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_file_that_is_cut_short_is_one_line(game, model, tmp_path, capfd, kept):
    (path := tmp_path / "bot.onnx").write_bytes(to_onnx(model)[:kept])
    with pytest.raises(SparringError, match=r"bot\.onnx is not a whole ONNX file"):
        load_onnx(path, game.spec)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["bot.pt", "bot.zip", "bot.safetensors", "bot.onnx"])
def test_a_pickle_is_refused_unread(game, tmp_path, name):
    class Loud:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    torch.save(Loud(), zipped := io.BytesIO())
    for content in (pickle.dumps(Loud()), zipped.getvalue()):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(SparringError, match=r"a pickle .* never read"):
            load_agent(str(tmp_path / name), game.spec, tmp_path)
    assert not (tmp_path / "unpickled").exists()


def test_a_network_of_combinations_tells_each_head_its_own_probabilities(game, linear):
    spec, told, table = game.spec, [], torch.as_tensor(combinations(game.spec))
    torch.manual_seed(0)
    seen, weights = noise(spec, 1, 2), 0.1 * torch.randn(len(flat_features(spec)), len(table))
    player = load_onnx(linear(weights.numpy()), spec)
    player.listener = lambda *both: told.extend(both)
    player.choose(seen, torch.tensor([True]), (), torch.Generator())
    shares = (flat_observation(GameObservation(**seen), spec.public)[0, 1] @ weights).softmax(0)
    by_head = told[0][0, 1].split([head.size for head in spec.heads])
    for logits, choices in zip(by_head, table.long().t(), strict=True):
        torch.testing.assert_close(logits.softmax(0), choices.bincount(shares), atol=1e-4, rtol=0)
    assert told[1] is None
