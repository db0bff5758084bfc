from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from sparring.agents.agent import load_agent
from sparring.core.spaces import EnvSpec, Head, Vector
from sparring.errors import SparringError
from sparring.model.delay import Delayed
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel
from sparring.model.weights import load_actor, load_policy, read_header, save_policy

SPEC = EnvSpec(name="towerfall", parts={"seen": Vector(3)}, heads=(Head("move", 4),))
STARTS = 0, 7  # of the second of two matches. The first never restarts.


def logits_of(actor, seen_MT):
    """By decision. No call says that the first is the first, as on a server."""
    state, found = actor.initial_state(2, 3), []
    for at in range(12):
        first_M = torch.tensor([False, at == STARTS[1]])
        found.append(
            actor.assess(seen_MT.map(lambda p, at=at: p[:, at]), first_M, state)[0].clone()
        )
    return torch.stack(found)


@pytest.mark.parametrize("delay", [1, 3])
def test_it_plays_the_logits_of_an_earlier_decision_of_the_same_match(noise, shaken, delay):
    policy, seen_MT = shaken(WorldModel(SPEC, ModelConfig(16, 2))), noise(SPEC, 2, 12, 3)
    prompt, late = logits_of(policy, seen_MT), logits_of(Delayed(policy, delay), seen_MT)
    for at in range(12):
        assert late[at, 0].equal(prompt[max(at - delay, 0), 0])
        assert late[at, 1].equal(prompt[max(at - delay, STARTS[at >= STARTS[1]]), 1])


@pytest.mark.parametrize(("kind", "delay"), [(Mlp, 1), (WorldModel, 3)])
def test_an_onnx_graph_keeps_the_delay(noise, shaken, tmp_path, kind, delay):
    pytest.importorskip("onnxruntime")
    from sparring.model.export.delayed_graph import with_delay
    from sparring.model.export.onnx_graph import to_onnx

    policy, seen_MT = shaken(kind(SPEC, ModelConfig(16, 2))), noise(SPEC, 2, 12, 3)
    (path := tmp_path / "bot.onnx").write_bytes(with_delay(to_onnx(policy), SPEC, delay))
    exported, right = load_agent(str(path), SPEC, tmp_path).policy, Delayed(policy, delay)
    torch.testing.assert_close(
        logits_of(exported, seen_MT), logits_of(right, seen_MT), atol=1e-4, rtol=0
    )


def test_a_file_keeps_its_delay_and_nothing_reads_it_without(tmp_path, provenance):
    spec, path = replace(SPEC, rules_version=provenance.rules_version), tmp_path / "a.safetensors"
    save_policy(Delayed(Mlp(spec, ModelConfig(16, 1)), 5), path, provenance, steps=1)
    assert load_actor(path, spec).delay == 5 and read_header(path)["format_version"] == "4"
    with pytest.raises(SparringError, match="reaction delay, which would be lost"):
        load_policy(path, spec)
    header = {key: text for key, text in read_header(path).items() if key != "sha256"}
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    for wrong in ("-1", "65", "soon"):
        save_file(tensors, path, header | {"delay": wrong})
        with pytest.raises(SparringError, match="has a delay that cannot be played"):
            load_actor(path, spec)


def test_a_game_with_illegal_moves_has_no_delay():
    with pytest.raises(SparringError, match="illegal moves"):
        Delayed(Mlp(replace(SPEC, legal_masks=True), ModelConfig(16, 1)), 1)
