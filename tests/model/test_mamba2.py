"""The Mamba2 layer against its definition, written as a loop over time."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sparring.model.layers.mamba2 import Mamba2, StateUse, state_use
from sparring.model.layers.scan import chunked_scan

WIDTH = 16
CHUNK = 16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def make_layer(dtype=torch.float64, **options):
    """A small layer with no parameter left at a value, like 1, that could hide a mistake."""
    options = {"expand": 2, "state_size": 5, "head_size": 8, "chunk_size": CHUNK} | options
    layer = Mamba2(WIDTH, **options).to(dtype)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return layer


def make_resets(length):
    """Rows with no reset, one at the start, at chunk edges, at the end, everywhere, at random."""
    first = torch.zeros(6, length, dtype=torch.bool)
    first[1, 0] = True
    first[2, CHUNK - 1 : CHUNK + 1] = True
    first[3, -1] = True
    first[4] = True
    first[5] = torch.rand(length) < 0.2
    return first


def make_inputs(layer, length):
    first = make_resets(length)
    x = torch.randn(len(first), length, WIDTH, dtype=layer.D.dtype, requires_grad=True)
    state = (torch.randn(len(x), *shape, dtype=x.dtype) for shape in layer.state_shapes)
    return x, first, tuple(part.requires_grad_() for part in state)


def naive_scan(x, dt, a, b, c, d, first, state):
    outputs = []
    for t in range(x.shape[1]):
        decay = (dt[:, t] * a).exp() * ~first[:, t, None]
        written = torch.einsum("bh,bn,bhp->bnhp", dt[:, t], b[:, t], x[:, t])
        state = state * decay[:, None, :, None] + written
        outputs.append(torch.einsum("bn,bnhp->bhp", c[:, t], state) + d[:, None] * x[:, t])
    return torch.stack(outputs, dim=1), state


def naive_layer(layer, x, first, state):
    gate, xbc, dt = layer.in_proj(x).split([layer.inner, layer.channels, layer.heads], dim=-1)
    history, mixed = state[0], []
    for t in range(x.shape[1]):
        window = torch.cat([history * ~first[:, t, None, None], xbc[:, t, None]], dim=1)
        mixed.append(layer.conv1d(window.mT)[..., 0])
        history = window[:, 1:]
    sizes = [layer.inner, layer.state_size, layer.state_size]
    inner, b, c = F.silu(torch.stack(mixed, dim=1)).split(sizes, dim=-1)
    inner = inner.unflatten(-1, (layer.heads, -1))
    dt = F.softplus(dt + layer.dt_bias)
    y, ssm = naive_scan(inner, dt, -layer.A_log.exp(), b, c, layer.D, first, state[1])
    return layer.out_proj(layer.norm(y.flatten(2) * F.silu(gate))), (history, ssm)


def gradients(outputs, inputs):
    """Gradients of a random linear loss, which is the same loss for the same output shapes."""
    generator = torch.Generator().manual_seed(1)
    loss = sum((t * torch.randn(t.shape, generator=generator).to(t)).sum() for t in outputs)
    return torch.autograd.grad(loss, inputs)


def run_steps(layer, x, first, state):
    state = tuple(t.detach().clone() for t in state)
    outputs = []
    for t in range(x.shape[1]):
        with state_use(StateUse.OVERWRITE):
            out, state = layer(x[:, t, None], first[:, t, None], state)
        outputs.append(out)
    return torch.cat(outputs, dim=1), state


@pytest.mark.parametrize("length", [1, 16, 37])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-3)])
@pytest.mark.parametrize("dt_scale", [0.05, 5.0], ids=["long memory", "decay underflows"])
def test_scan_equals_the_recurrence(length, dtype, tolerance, dt_scale):
    first = make_resets(length)
    x, b, c = torch.randn(6, length, 3, 4), torch.randn(6, length, 5), torch.randn(6, length, 5)
    dt, a = dt_scale * torch.rand(6, length, 3), torch.tensor([-0.5, -2.0, -16.0])
    inputs = [x, dt, a, b, c, torch.randn(3), torch.randn(6, 5, 3, 4)]
    inputs = [t.to(dtype).requires_grad_() for t in inputs]

    actual = chunked_scan(*inputs[:-1], first, inputs[-1], chunk_size=CHUNK)
    expected = naive_scan(*inputs[:-1], first, inputs[-1])

    close = {"atol": tolerance, "rtol": tolerance}
    assert_close(actual, expected, **close)
    assert_close(gradients(actual, inputs), gradients(expected, inputs), **close)


@pytest.mark.parametrize("length", [1, 2, 16, 37])
@pytest.mark.parametrize("conv_size", [1, 2, 4])
def test_layer_equals_its_definition(length, conv_size):
    layer = make_layer(conv_size=conv_size)
    x, first, state = make_inputs(layer, length)
    inputs = [x, *state, *layer.parameters()]

    out, final = layer(x, first, state)
    expected, expected_final = naive_layer(layer, x, first, state)

    assert_close((out, final), (expected, expected_final))
    assert_close(gradients([out, *final], inputs), gradients([expected, *expected_final], inputs))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("conv_size", [1, 4])
def test_stepping_equals_the_sequence_pass(dtype, conv_size):
    layer = make_layer(dtype, conv_size=conv_size)
    x, first, state = make_inputs(layer, 37)
    assert_close(run_steps(layer, x, first, state), layer(x, first, state), atol=2e-5, rtol=1e-5)


def test_the_given_state_is_overwritten_only_on_request():
    layer = make_layer()
    x, first, state = make_inputs(layer, 5)
    state = tuple(t.detach() for t in state)
    before = copy.deepcopy(state)

    layer(x, first, state), layer(x[:, :1], first[:, :1], state)
    assert_close(state, before, atol=0, rtol=0)

    with state_use(StateUse.OVERWRITE):
        out, _ = layer(x[:, :1], first[:, :1], state)
    assert not out.requires_grad
    assert_close(state, layer(x[:, :1], first[:, :1], before)[1])


def test_splitting_anywhere_equals_one_pass():
    layer = make_layer()
    x, first, state = make_inputs(layer, 35)
    whole = layer(x, first, state)
    for cut in range(1, 35):
        head, carried = layer(x[:, :cut], first[:, :cut], state)
        tail, final = layer(x[:, cut:], first[:, cut:], carried)
        assert_close((torch.cat([head, tail], dim=1), final), whole)


@pytest.mark.parametrize("length", [16, 37])
def test_skipping_the_final_state_keeps_the_output(length):
    layer = make_layer()
    x, first, state = make_inputs(layer, length)
    with state_use(StateUse.DISCARD):
        out, final = layer(x, first, state)
    assert not any(part.numel() for part in final)
    assert torch.equal(out, layer(x, first, state)[0])


@pytest.mark.parametrize(("start", "stop"), [(0, 9), (2, 20), (15, 17), (16, 32), (21, 37)])
def test_nothing_leaks_from_the_future_or_across_a_reset(start, stop):
    layer = make_layer(torch.float32)
    x, first, state = make_inputs(layer, 37)
    first[:] = False
    first[:, start] = True
    outside = torch.ones(37, dtype=torch.bool)
    outside[start:stop] = False

    out = layer(x, first, state)[0][:, start:stop]
    other_x = torch.where(outside[:, None], 30 * torch.randn_like(x), x)
    other_state = tuple(30 * torch.randn_like(t) for t in state)
    assert torch.equal(out, layer(other_x, first, other_state)[0][:, start:stop])

    dx, dconv, dssm = gradients([out], [x, *state])
    assert dx[:, ~outside].all()
    assert not dx[:, outside].any()
    assert not dconv.any()
    assert not dssm.any()


def test_autocast_stays_close_to_float32():
    layer = make_layer(torch.float32)
    x, first, state = make_inputs(layer, 20)
    expected, _ = layer(x, first, state)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        out, final = layer(x, first, state)
        stepped, _ = run_steps(layer, x, first, state)

    assert all(t.dtype == torch.float32 for t in final)
    pairs = [(out, expected), (stepped, expected), gradients([out], x) + gradients([expected], x)]
    for actual, exact in pairs:
        assert (actual - exact).norm() < 0.05 * exact.norm()


def test_parameters_are_those_of_mamba_ssm():
    layer = Mamba2(64, expand=2, state_size=16, head_size=2)
    assert {name: tuple(t.shape) for name, t in layer.state_dict().items()} == {
        "in_proj.weight": (352, 64),
        "conv1d.weight": (160, 1, 4),
        "conv1d.bias": (160,),
        "dt_bias": (64,),
        "A_log": (64,),
        "D": (64,),
        "norm.weight": (128,),
        "out_proj.weight": (64, 128),
    }
    dt, rate = F.softplus(layer.dt_bias), layer.A_log.exp()
    assert 0.001 <= dt.min() < 0.002 and 0.05 < dt.max() <= 0.1
    assert 1 <= rate.min() < 3 and 14 < rate.max() <= 16


@pytest.mark.parametrize(
    ("name", "value"), [("head_size", 24), ("chunk_size", 24), ("chunk_size", 8)]
)
def test_bad_sizes_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        Mamba2(64, **{name: value})


@pytest.mark.parametrize("first", [torch.zeros(2, 3), torch.zeros(2, 1, dtype=torch.bool)])
def test_bad_resets_are_refused(first):
    with pytest.raises(ValueError, match="one bool per position"):
        Mamba2(32)(torch.zeros(2, 3, 32), first, (torch.zeros(2, 3, 64), torch.zeros(2, 16, 1, 32)))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("length", [1, 32, 75])
def test_cuda_equals_the_cpu(length):
    layer = make_layer(torch.float32, expand=4, state_size=16, head_size=32, chunk_size=32)
    x, first, state = make_inputs(layer, length)

    def run(device):
        moved = copy.deepcopy(layer).to(device)
        inputs = x.to(device), first.to(device), tuple(t.to(device) for t in state)
        out, final = moved(*inputs)
        stepped, stepped_final = run_steps(moved, *inputs)
        grads = gradients([out, *final], [x, *state, *moved.parameters()])
        return [out, *final, stepped, *stepped_final, *grads]

    # Triton multiplies float32 matrices in TF32, which keeps 10 bits of mantissa.
    for actual, expected in zip(run("cuda"), run("cpu"), strict=True):
        assert (actual.cpu() - expected).norm() <= 1e-2 * expected.norm()
