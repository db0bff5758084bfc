"""The compiled path, against the torch operations in float64."""

import copy
import operator
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparring.core.spaces import Head, Observation
from sparring.errors import SparringError
from sparring.games.interface import EDGE_PRESENT, GameObservation
from sparring.games.registry import load_game
from sparring.model.distribution import ActionDistribution, draw
from sparring.model.fused import entry, precision, processor, vectors
from sparring.model.networks.mlp import Mlp
from sparring.model.networks.policy import ModelConfig
from sparring.model.networks.world_model import WorldModel

pytestmark = pytest.mark.skipif(not vectors.SUPPORTED, reason="needs AVX2 and FMA, or NEON")

SMALL = ModelConfig(64, 2)


def scene(kind=WorldModel, config=SMALL, game="towerfall", matches=5, decisions=7, seats=2):
    """A model whose every parameter matters, and inputs for it."""
    torch.manual_seed(0)
    spec = load_game(game).spec
    model = kind(spec, config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    *floats, masks = spec.zeros(matches * decisions, seats, "cpu").values()
    seen = GameObservation(*map(torch.randn_like, floats), masks).named()
    seen["edges"][..., EDGE_PRESENT] = (seen["edges"][..., EDGE_PRESENT] > -0.5).float()
    seen["edges"][:, :, 0, EDGE_PRESENT] = 1
    memory = tuple(map(torch.randn_like, model.initial_state(matches, seats)))
    first = torch.rand(matches, decisions) < 0.2
    return model, seen.map(lambda part: part.unflatten(0, first.shape)), first, memory


def results(model, seen, first, memory, dtype=torch.float32):
    """Every output, and the gradients of a loss that uses them all."""
    model, spec = copy.deepcopy(model).to(dtype), model.spec
    seen = seen.map(lambda part: part.to(dtype) if part.is_floating_point() else part)
    memory = tuple(part.to(dtype) for part in memory)
    logits, values, latents, *_ = model.evaluate_actions(seen, first, memory, latents=True)
    *_, again, after, _ = model.evaluate_actions(seen, first, memory, latents=True, remember=True)
    apart = model.evaluate_actions(seen, first, memory)[:2]
    choices = ActionDistribution(logits.flatten(0, 2), spec.heads)
    actions = torch.arange(values.numel())[:, None] % torch.tensor([h.size for h in spec.heads])
    outputs = [logits, values, latents, *apart, choices.log_prob(actions), choices.entropy()]
    if isinstance(model, WorldModel):
        joined = model.dynamics.join(
            again.flatten(0, 1), actions.view(-1, *values.shape[2:], len(spec.heads))
        )
        features = joined.new_ones(*joined.shape[:2], len(spec.player_features))
        outputs.append(model.dynamics.predict_players(joined, features))
    sum((each * each.detach().cos()).mean() for each in outputs).backward()
    grads = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    return dict(enumerate(each.detach() for each in (*outputs, *after))) | grads


def latents_of(model, *inputs):
    return model.evaluate_actions(*inputs, latents=True).latents


def assert_same(found, expected, tolerance=2e-4):
    assert found.keys() == expected.keys()
    for name, each in expected.items():
        # A ReLU within rounding of zero may open on one side only, so a gradient is judged whole.
        assert (found[name] - each).norm() <= tolerance * each.norm() + 1e-9, name


sizes = st.builds(
    ModelConfig,
    width=st.sampled_from([16, 48, 80]),
    blocks=st.integers(1, 2),
    edge_width=st.sampled_from([4, 20, 72]),
    attention_heads=st.sampled_from([1, 2, 4]),
    state_size=st.sampled_from([1, 5, 17]),
)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([WorldModel, Mlp]),
    sizes,
    st.sampled_from(["towerfall", "dogfight"]),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([2, 3, 18]),
)
@example(WorldModel, SMALL, "towerfall", 35, 33, 2)  # several parts, and a tile that is not full
@example(WorldModel, ModelConfig(128, 1, 48, 16, 64), "dogfight", 1, 3, 2)
@example(Mlp, ModelConfig(128, 2), "towerfall", 35, 33, 2)
def test_outputs_memory_and_gradients_are_those_of_torch(
    kind, config, game, matches, length, seats
):
    inputs = scene(kind, config, game, matches, length, seats)
    assert_same(results(*inputs), results(*inputs, torch.float64))


ODD_SIZES = [
    (WorldModel, SMALL, "towerfall", 2, 9, 2),
    (WorldModel, ModelConfig(48, 1, 20, 4, 5), "dogfight", 7, 11, 3),  # two tiles
    (Mlp, ModelConfig(128, 2), "towerfall", 3, 11, 3),
]


@pytest.mark.parametrize("shape", ODD_SIZES)
def test_odd_sizes_give_the_results_of_torch(shape, caplog):
    inputs = scene(*shape)
    assert "Differentiable" in latents_of(*inputs).grad_fn.name()
    assert_same(results(*inputs), results(*inputs, torch.float64))
    assert "runs as torch" not in caplog.text


@pytest.mark.skipif(not processor.HAS_BFLOAT16, reason="needs AVX-512 BF16")
@pytest.mark.parametrize("shape", ODD_SIZES)
def test_bfloat16_rounds_the_gradients_a_little_and_the_outputs_not_at_all(shape):
    inputs = scene(*shape)
    exact = results(*inputs)
    with precision.gradients_in("bfloat16"):
        rounded = results(*inputs)
    assert_same(rounded, exact, 0.1)  # the worst is a head's one number, a sum that mostly cancels
    matrices = [name for name, each in exact.items() if each.ndim > 1]
    assert_same(*({name: each[name] for name in matrices} for each in (rounded, exact)), 0.02)
    changed = {name for name, each in exact.items() if not torch.equal(each, rounded[name])}
    assert changed and all(isinstance(name, str) for name in changed)  # outputs go by number
    assert all(map(torch.equal, results(*inputs).values(), exact.values()))


@pytest.mark.parametrize(
    ("has", "amd", "auto"),
    [(True, True, "bfloat16"), (True, False, "float32"), (False, True, "float32")],
)
def test_bfloat16_is_chosen_where_it_pays_and_refused_where_it_is_missing(
    monkeypatch, has, amd, auto
):
    monkeypatch.setattr(precision, "HAS_BFLOAT16", has)
    monkeypatch.setattr(precision, "IS_AMD", amd)
    assert [*map(precision.settled_precision, ("auto", "float32"))] == [auto, "float32"]
    if not has:
        with pytest.raises(SparringError, match="needs a processor with AVX-512 BF16"):
            precision.settled_precision("bfloat16")


def test_a_processor_without_the_instructions_runs_torch(monkeypatch):
    inputs = scene()
    compiled = results(*inputs)
    monkeypatch.setattr(entry, "SUPPORTED", False)
    plain = results(*inputs)
    assert_same(plain, compiled)
    assert not torch.equal(plain[0], compiled[0])


@pytest.mark.parametrize(("width", "compiled"), [(128, True), (144, False)])
def test_a_wide_network_is_left_to_torch(width, compiled):
    model, *inputs = scene(config=ModelConfig(width, 1))
    assert ("Differentiable" in latents_of(model, *inputs).grad_fn.name()) == compiled


@pytest.mark.parametrize("kind", [WorldModel, Mlp])
def test_playing_and_replaying_agree_bit_for_bit(kind):
    model, seen, first, memory = scene(kind, matches=9)
    logits, values, *_ = model.evaluate_actions(seen, first, memory, latents=False)
    after = model.evaluate_actions(seen, first, memory, remember=True).state
    for t in range(first.shape[1]):
        played = model.assess(seen.map(operator.itemgetter((slice(None), t))), first[:, t], memory)
        assert torch.equal(played[0], logits[:, t]) and torch.equal(played[1], values[:, t])
    assert all(map(torch.equal, memory, after))


def test_gradients_do_not_depend_on_the_threads():
    model, seen, first, memory = scene(matches=50, decisions=32)
    found, threads = [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            logits, _, *_ = model.evaluate_actions(seen, first, memory, latents=False)
            found.append(torch.autograd.grad(logits, model.edge_trunk.weight, logits.detach())[0])
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*found)


def test_changed_and_replaced_weights_are_used_at_once():
    model, *inputs = scene()
    latents_of(model, *inputs)
    model.norm.weight.data.zero_()
    model.norm.bias = torch.nn.Parameter(torch.full((64,), 3.0))
    assert (latents_of(model, *inputs) == 3).all()


@pytest.mark.parametrize("name", ["embed.0.weight", "blocks.0.time.A_log", "edge_trunk.bias"])
def test_a_nan_reaches_the_entropy(name):
    model, seen, first, memory = scene()
    model.get_parameter(name).data.view(-1)[0] = torch.nan
    logits, _, *_ = model.evaluate_actions(seen, first, memory, latents=False)
    assert ActionDistribution(logits.flatten(0, 2), model.spec.heads).entropy().isnan().all()


def test_denormals_work_again_after_a_call():
    results(*scene())
    assert sys.float_info.min / len("four") > 0


def test_no_matches_give_no_rows():
    model, seen, first, _ = scene()
    none = seen.map(lambda part: part[:0]), first[:0], model.initial_state(0, 2)
    assert model.evaluate_actions(*none, latents=False)[0].shape == (0, 7, 2, 35)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda seen, first, memory: (
            Observation(seen, tokens=seen["tokens"][..., 1:]),
            first,
            memory,
        ),
        lambda seen, first, memory: (Observation(seen, edges=seen["edges"][:, 1:]), first, memory),
        lambda seen, first, memory: (Observation(seen, edges=seen["edges"].half()), first, memory),
        lambda seen, first, memory: (
            Observation(seen, private=seen["private"][:, 1:]),
            first,
            memory,
        ),
        lambda seen, first, memory: (seen, first[1:], memory),
        lambda seen, first, memory: (seen, first[:, 1:], memory),
        lambda seen, first, memory: (seen, first, tuple(part[:, 1:] for part in memory)),
        lambda seen, first, memory: (seen, first, tuple(part[:, :, 1:] for part in memory)),
    ],
)
def test_inputs_that_do_not_fit_are_refused_before_any_is_read(spoil):
    model, *inputs = scene()
    with pytest.raises(ValueError):
        model.evaluate_actions(*spoil(*inputs), latents=False)


@pytest.mark.parametrize("scale", [0.1, 5, 300])
def test_a_draw_is_the_one_that_torch_makes(scale):
    heads = [Head("one", 1), Head("few", 3), Head("many", 37)]
    logits = scale * torch.randn(7, 143, 41, generator=torch.Generator().manual_seed(1))
    actions, log_probs = draw(logits, heads, torch.Generator().manual_seed(2))
    expected = draw(logits.double(), heads, torch.Generator().manual_seed(2))
    assert torch.equal(actions, expected[0])
    torch.testing.assert_close(log_probs, expected[1].float(), atol=2e-6, rtol=2e-6)


def test_a_draw_does_not_follow_the_default_dtype():
    logits, heads = torch.zeros(100, 4), [Head("even", 4)]
    expected, _ = draw(logits, heads, torch.Generator().manual_seed(2))
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(draw(logits, heads, torch.Generator().manual_seed(2))[0], expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
@pytest.mark.skipif(vectors.ELEMENTS != 16, reason="needs a processor that has more")
def test_all_of_it_with_avx2_alone():
    older = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "-rs", __file__]
    command += ["-k", "not bfloat16_rounds"]
    done = subprocess.run(command, env=older, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
