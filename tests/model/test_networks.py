"""A network is its `forward`, whoever wrote it and whichever path it runs on."""

import copy
import inspect
import sys
import types
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from sparring.config.compose import load_config
from sparring.core.source import EnvFactory
from sparring.core.spaces import Head
from sparring.core.vec_env import SimulatorConfig
from sparring.errors import SparringError
from sparring.model.fused import calls, vectors
from sparring.model.layers import attention, mamba2
from sparring.model.networks import mlp, registry, world_model
from sparring.model.networks.registry import find_network, new_policy
from sparring.model.weights import load_policy, save_policy
from sparring.networks import Encoder, EntitySet, EnvSpec, Mamba2, ModelConfig, Policy, Vector
from sparring.training.ppo.trainer import fine_tune

SPEC = EnvSpec(name="toy", parts={"a": Vector(32), "b": EntitySet(3, 2)}, heads=(Head("move", 3),))
SIZE = ModelConfig(32, 1)


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    calls._say.cache_clear()


def edited(module, old, new):
    """A copy of the module, in which one line differs."""
    source, copied = inspect.getsource(module), types.ModuleType("edited")
    assert source.count(old) == 1
    exec(source.replace(old, new), vars(copied))
    return copied


def train(policy, envs, pretrained=False):
    """Two updates. Returns the last metrics."""
    config = load_config("config", []).train.rl.ppo()
    config = replace(config, steps=64 * envs.seats, matches=8, segment=4, opponents={"self": 1})
    return list(fine_tune(policy, envs, SimulatorConfig(8, 0), config, pretrained))[-1].metrics


def assert_exports(policy, noise, folder):
    pytest.importorskip("onnxruntime")
    from sparring.agents.onnx_agent import load_onnx
    from sparring.model.export.onnx_graph import to_onnx

    (folder / "bot.onnx").write_bytes(to_onnx(policy))
    player = load_onnx(folder / "bot.onnx", policy.spec)
    for matches, seats in ((1, 2), (4, 3)):
        ours, theirs = (each.initial_state(matches, seats) for each in (policy, player))
        for _ in range(4):
            seen = noise(policy.spec, matches, 1, seats).map(lambda part: part[:, 0])
            given = seen, torch.rand(matches) < 0.3
            assert_close(
                player.assess(*given, theirs), policy.assess(*given, ours), atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(
    ("module", "name", "old", "new", "lacking"),
    [
        (mlp, "Mlp", "nn.ReLU", "nn.GELU", "gelu"),
        (world_model, "WorldModel", "F.relu", "F.gelu", "gelu"),
        # Only torch's own exporter has this one.
        pytest.param(world_model, "WorldModel", "F.relu", "F.elu", "elu", marks=pytest.mark.slow),
    ],
)
def test_another_activation_in_one_line_trains_and_exports(
    module, name, old, new, lacking, game, environment, maps, noise, shaken, tmp_path, caplog
):
    policy = shaken(getattr(edited(module, old, new), name)(game.spec, SIZE))
    original = getattr(module, name)(game.spec, SIZE)
    original.load_state_dict(policy.state_dict())
    given = noise(game.spec, 2, 3, 2), torch.zeros(2, 3, dtype=torch.bool)
    ours, theirs = (p.evaluate_actions(*given, p.initial_state(2, 2)) for p in (policy, original))
    assert not torch.allclose(ours.logits, theirs.logits, atol=1e-3)

    train(policy, EnvFactory(game, environment, maps))
    assert not any(map(torch.equal, policy.hidden_matrices()[:2], original.hidden_matrices()))
    line = f"the network {policy.kind} runs as torch, since the fused CPU path has no {lacking}"
    assert caplog.messages == [line] * vectors.SUPPORTED
    assert_exports(policy, noise, tmp_path)


@pytest.mark.parametrize("public", [True, False])
def test_an_input_that_forward_zeroes_trains_nothing(game, environment, maps, public):
    network = edited(mlp, "self.layers(inputs_BTF)", "self.layers(inputs_BTF * 0)").Mlp
    for kind, learns in ((mlp.Mlp, True), (network, False)):
        policy = kind(replace(game.spec, public=public), SIZE)
        before = policy.layers[0].weight.clone()
        train(policy, EnvFactory(game, environment, maps))
        assert torch.equal(policy.layers[0].weight, before) != learns


def in_mamba2(old, new):
    def edit(policy):
        """A subclass, so that its `advance` is the leaf that both back ends know."""
        methods = vars(edited(mamba2, old, new).Mamba2)
        kept = {name: methods[name] for name in ("_project", "_output")}
        policy.layers[0].time.__class__ = type("Mine", (Mamba2,), kept)

    return edit


def with_another_layer_in_a_leaf(policy):
    layer = policy.layers[0].time
    layer.in_proj = nn.Sequential(layer.in_proj, nn.Tanh())


def with_no_gradient(policy):
    policy.embed.forward = torch.no_grad()(policy.embed.forward)


def with_relu_in_place(policy):
    policy.embed.forward = lambda x, plain=policy.embed.forward: (y := plain(x)) + F.relu(y, True)


EDITS = {
    "activation": (in_mamba2("F.softplus(", "F.sigmoid("), "gives other results"),
    "epsilon": (in_mamba2("self.norm.eps)", "1e-3)"), "gives other results"),
    "gradient": (in_mamba2("y_E, gate_E, self", "y_E, gate_E.detach(), self"), "gives other"),
    "no_grad": (with_no_gradient, "gives other results"),
    "layer": (with_another_layer_in_a_leaf, "fails on it (AttributeError)"),
    "in place": (with_relu_in_place, "has no relu"),
    "hook": (lambda p: p.norm.register_forward_hook(lambda *given: 2 * given[2]), "has no hooks"),
}


@pytest.mark.skipif(not vectors.SUPPORTED, reason="needs AVX2 and FMA")
@pytest.mark.parametrize("public", [True, False])
@pytest.mark.parametrize(("edit", "cause"), EDITS.values(), ids=EDITS)
def test_an_edit_that_no_trace_shows_runs_as_torch(edit, cause, public, game, noise, caplog):
    edit(policy := world_model.WorldModel(replace(game.spec, public=public), SIZE))
    given = noise(game.spec, 2, 3, 2), torch.zeros(2, 3, dtype=torch.bool)
    given += (policy.initial_state(2, 2),)
    assert torch.equal(policy.evaluate_actions(*given).logits, policy.run_as_torch(*given)[0][0])
    [line] = caplog.messages
    assert f"the network world_model runs as torch, since the fused CPU path {cause}" in line


def test_a_hook_is_called_whenever_it_is_added(noise):
    policy, heard = mlp.Mlp(SPEC, SIZE), []
    given = noise(SPEC, 2, 3, 1), torch.zeros(2, 3, dtype=torch.bool), ()
    policy.evaluate_actions(*given)
    with policy.layers.register_forward_hook(lambda *given: heard.append(given[2].shape)):
        policy.evaluate_actions(*given)
    policy.evaluate_actions(*given)
    assert heard == [(2, 3, 32)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["activation", "attention"])
def test_an_edit_that_no_trace_shows_is_exported(name, game, noise, tmp_path, caplog, monkeypatch):
    pytest.importorskip("sparring.model.export.onnx_graph")
    policy = world_model.WorldModel(game.spec, SIZE)
    if name in EDITS:
        EDITS[name][0](policy)
    else:
        monkeypatch.setattr(attention, "ABSENT", 0.0)
    assert_exports(policy, noise, tmp_path)
    assert "exporter, since the direct ONNX path gives other results" in caplog.messages[0]


@pytest.mark.parametrize(
    ("layer", "public"),
    [("nn.Dropout(0.1)", True), ("nn.Softmax(1)", True), ("nn.Softmax(0)", False)],
)
def test_an_edited_network_of_sparrings_is_tried_out_too(layer, public, game, monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "mlp", edited(mlp, "nn.ReLU()", layer).Mlp)
    with pytest.raises(SparringError, match=r"nor other rows, and have no dropout or batch norm$"):
        new_policy("mlp", replace(game.spec, public=public), SIZE)


@pytest.mark.parametrize("pretrained", [True, False])
def test_frozen_weights_stay_and_tied_ones_are_saved(
    pretrained, game, environment, maps, provenance, tmp_path
):
    policy, path = mlp.Mlp(game.spec, ModelConfig(32, 3)), tmp_path / "bot.safetensors"
    frozen, tied = policy.layers[0].requires_grad_(False).weight, policy.layers[2].weight
    policy.layers[4].weight, before = tied, (frozen.clone(), tied.clone())
    train(policy, EnvFactory(game, environment, maps), pretrained)
    assert torch.equal(frozen, before[0]) and not torch.equal(tied, before[1])
    save_policy(policy, path, provenance, steps=1)
    assert_close(load_policy(path, game.spec).state_dict(), policy.state_dict(), atol=0, rtol=0)


class Layered(Policy):
    """Each way in which the fused path can meet a layer, and the built-in networks do not."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.encoder, self.norm = Encoder(spec.parts), nn.LayerNorm(32, eps=0.5)
        self.twice, self.plain = nn.Linear(32, 32), nn.Linear(32, 32, bias=False)
        self.join, self.time = nn.Linear(64 + self.encoder.size, 32), Mamba2(32, state_size=3)
        self.time.norm.eps, self.state_shapes = 0.25, self.time.state_shapes

    def forward(self, seen, first, state):
        given = seen["a"].tanh()
        x = given + self.plain(self.twice(self.twice(self.norm(given)).relu()))
        y, state = self.time(x, first, state)
        return self.join(torch.cat((x, y, self.encoder(seen)), dim=-1)), state


def test_a_users_network_of_known_layers_is_fused_with_its_own_epsilons(
    noise, shaken, tmp_path, caplog
):
    policy, first = shaken(Layered(SPEC, SIZE)), torch.rand(5, 7) < 0.2
    seen, exact = noise(SPEC, 5, 7, 2), copy.deepcopy(policy).double()
    precise = seen.map(lambda part: part.double() if part.is_floating_point() else part)
    found, expected = (
        each.evaluate_actions(given, first, each.initial_state(5, 2), remember=True)
        for each, given in ((policy, seen), (exact, precise))
    )
    for each in (found, expected):
        (each.logits.sin().sum() + each.values.sin().sum()).backward()
    close = {"atol": 1e-4, "rtol": 1e-4, "check_dtype": False}
    assert_close(found[:4], expected[:4], **close)
    assert_close(*([p.grad for p in each.parameters()] for each in (policy, exact)), **close)
    assert_exports(policy, noise, tmp_path)
    assert caplog.messages == []


class Plain(Policy):
    kind = "plain"

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.encoder = Encoder(spec.parts)
        self.layer = nn.Linear(self.encoder.size, config.width)

    def forward(self, seen, first, state):
        return self.answer(self.layer(self.encoder(seen)), first, state)

    def answer(self, x, first, state):
        return x, state


@pytest.mark.skipif(not vectors.SUPPORTED, reason="needs AVX2 and FMA")
@pytest.mark.parametrize(
    ("answer", "lacking"),
    [
        (lambda self, x: x + self.layer.bias.exp(), "add"),  # which a trace would hold still
        (lambda self, x: F.linear(x, 2 * self.layer.weight[:, :32]), "linear of weights that"),
        (lambda self, x: x if x.sum() > -1e9 else -x, "control flow"),
    ],
)
def test_what_cannot_be_fused_is_named_once_and_runs_as_torch(answer, lacking, noise, caplog):
    network = type("Odd", (Plain,), {"answer": lambda self, x, *_: (answer(self, x), ())})
    given = noise(SPEC, 2, 3, 1), torch.zeros(2, 3, dtype=torch.bool), ()
    for policy in (network(SPEC, SIZE), network(SPEC, SIZE)):
        for _ in range(2):
            policy.layer.bias.data += 1
            logits = policy.evaluate_actions(*given).logits
            assert torch.equal(logits, policy.run_as_torch(*given)[0][0])
    [line] = caplog.messages
    assert line.startswith("the network plain runs as torch") and f"has no {lacking}" in line


def test_a_state_that_is_a_queue_steps_as_its_sequence_pass_does(noise):
    class Queue(Plain):
        state_shapes = ((32,), (32,))

        def answer(self, x, first, state):
            queue = [*reversed(state), *x.unbind(1)]
            return torch.stack(queue[:-2], dim=1), (queue[-1], queue[-2])

    policy, seen, first = Queue(SPEC, SIZE), noise(SPEC, 2, 5, 3), torch.zeros(2, 5).bool()
    state = policy.initial_state(2, 3)
    expected = policy.evaluate_actions(seen, first, state).logits
    for t in range(5):
        logits, _ = policy.assess(seen.map(lambda part, t=t: part[:, t]), first[:, t], state)
        assert_close(logits, expected[:, t])


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Registers a class, or the text of an entry point, as the network `mine`."""

    def install(network, package="my-networks"):
        module = types.ModuleType("my_networks")
        module.Mine = network
        monkeypatch.setitem(sys.modules, module.__name__, module)
        (info := tmp_path / f"{package.replace('-', '_')}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        value = network if isinstance(network, str) else "my_networks:Mine"
        (info / "entry_points.txt").write_text(f"[sparring.networks]\nmine = {value}")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_only_the_network_that_is_asked_for_is_imported(install):
    install("no_such_module:Mine")
    assert find_network("mlp") is mlp.Mlp
    with pytest.raises(SparringError, match=r"lstm is unknown: use one of world_model, mlp, mine$"):
        find_network("lstm")
    with pytest.raises(SparringError, match=r"my-networks, failed to load: .*'no_such_module'$"):
        find_network("mine")
    install(Plain, "other-networks")
    with pytest.raises(SparringError, match="packages my-networks and other-networks: uninstall"):
        find_network("mine")


def test_a_module_that_is_no_policy_is_refused(install):
    install(nn.Linear)
    with pytest.raises(SparringError, match=r"not a subclass of sparring\.networks\.Policy"):
        find_network("mine")


def summing(x, state, first=None):
    sums = [state[0]]
    for t in range(x.shape[1]):
        sums.append(x[:, t] + (sums[-1] if first is None else sums[-1] * ~first[:, t, None]))
    return torch.stack(sums[1:], dim=1), (sums[-1],)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda x, first, state: x, "must return its latents and a tuple"),
        (lambda x, first, state: (x[..., 1:], state), r"here \(6, 8, 32\), not .* \(6, 8, 31\)"),
        (lambda x, first, state: (x.double(), state), "not float64"),
        (lambda x, first, state: (x, ()), "its state has 0 tensors, and `state_shapes` 1"),
        (lambda x, first, state: (x, (x,)), r"state\[0\] must be .* here \(6, 32\)"),
        (lambda x, first, state: (x, (state[0].add_(1),)), "changed the state that it was given"),
        (lambda x, first, state: summing(x, state), "must forget all where `first` is true"),
        (lambda x, first, state: (summing(x, state, first)[0], (x[:, 0],)), "keep the rest in"),
        (lambda x, first, state: (x.flip(1), state), "neither later decisions"),
        (lambda x, first, state: (x - x.mean(0), state), "nor other rows"),
        (lambda x, first, state: (x @ x, state), r"RuntimeError: .*test_networks\.py, line \d+"),
    ],
)
def test_a_wrong_network_is_refused_when_it_is_built(install, answer, cause):
    class Wrong(Guessing):
        def answer(self, *given):
            return answer(*given)

    install(Wrong)
    with pytest.raises(SparringError, match=f"^the network mine cannot play toy: .*{cause}"):
        new_policy("mine", SPEC, SIZE)


class Peeking(Plain):
    """It begins as if it read nothing later."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.gate = nn.Parameter(torch.zeros(()))

    def answer(self, x, first, state):
        return x + self.gate * x.flip(1), state


class Scaling(Plain):
    def forward(self, seen, first, state):
        seen["a"] /= 10
        return super().forward(seen, first, state)


@pytest.mark.parametrize(
    ("network", "cause"), [(Peeking, "neither later decisions"), (Scaling, "observation in place")]
)
def test_a_fault_that_only_training_would_show_is_refused(install, network, cause):
    install(network)
    with pytest.raises(SparringError, match=cause):
        new_policy("mine", SPEC, SIZE)


class Lstm(Plain):
    state_shapes = (32,), (32,)

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.lstm = nn.LSTM(32, 32, batch_first=True)

    def answer(self, x, first, state):
        found, state = [], [part[None] for part in state]
        for t in range(x.shape[1]):
            y, state = self.lstm(x[:, t, None], [part * ~first[:, t, None] for part in state])
            found.append(y)
        return torch.cat(found, dim=1), tuple(part[0] for part in state)


class Transformer(Plain):
    """Over the rows of a set. Its branch must go the same way in an export."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.row = nn.Linear(2, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 32, dropout=0.0, batch_first=True)

    def forward(self, seen, first, state):
        rows = self.block(self.row(seen["b"]).flatten(0, 1)).mean(dim=1).unflatten(0, first.shape)
        return rows + self.layer(self.encoder(seen)) if self.training else rows, state


@pytest.mark.slow
@pytest.mark.parametrize("network", [Lstm, Transformer])
def test_torchs_own_layers_are_taken_and_exported(install, network, noise, tmp_path):
    install(network)
    assert_exports(policy := new_policy("mine", SPEC, SIZE), noise, tmp_path)
    assert policy.training


class Guessing(Plain):
    """It also learns to tell from its latents what it did."""

    state_shapes = ((32,),)

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.guess = nn.Linear(config.width, 1)

    def answer(self, x, first, state):
        return summing(x, state, first)

    def losses(self, latents, seen, first, actions):
        return {"guess": (self.guess(latents)[..., 0] - actions[..., 0]).square()}


def test_a_networks_own_loss_is_learnt_and_its_weights_need_it(
    install, game, environment, maps, provenance, tmp_path, monkeypatch
):
    install(Guessing)
    policy, path = new_policy("mine", game.spec, SIZE), tmp_path / "bot.safetensors"
    before = policy.guess.weight.clone()
    assert train(policy, EnvFactory(game, environment, maps))["loss_guess"] > 0
    assert not torch.equal(policy.guess.weight, before)
    save_policy(policy, path, provenance, steps=1)
    assert_close(load_policy(path, game.spec).state_dict(), policy.state_dict(), atol=0, rtol=0)
    monkeypatch.undo()
    with pytest.raises(SparringError, match=r"bot\.safetensors needs the network mine: install"):
        load_policy(path, game.spec)


def test_a_loss_of_the_wrong_shape_is_refused(install):
    install(type("Wrong", (Plain,), {"losses": lambda self, latents, *_: {"mean": latents.mean()}}))
    with pytest.raises(SparringError, match=r"the loss mean must be .* \(batch, time\)"):
        new_policy("mine", SPEC, SIZE)
