import numpy as np
import torch

from sparring.core.devices import CPU
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import below, fork, uniform
from sparring.kernels.rule import rule
from sparring.kernels.scalar import atan2, cos, floor, log, sin, wrap


@rule
def evaluate(m, inputs, out):
    x, y, key = inputs[m, 0], inputs[m, 1], fork(0, m)
    out[m, 0], out[m, 1], out[m, 2], out[m, 3] = atan2(y, x), sin(x), cos(x), floor(x)
    out[m, 4], out[m, 5], out[m, 6] = uniform(key, 0), uniform(key, 1), below(key, 2, 5)
    out[m, 7], out[m, 8] = log(abs(y)), wrap(x, abs(y))


EVALUATE = Kernel(evaluate)


def run(inputs):
    out = torch.zeros(len(inputs), 9)
    EVALUATE.bind(CPU, len(inputs), inputs, out)()
    return out.numpy()


def test_trigonometry_and_floor_agree_with_numpy():
    inputs = (torch.rand(20_000, 2, generator=torch.Generator().manual_seed(0)) - 0.5) * 8
    inputs[:5] = torch.tensor([[0, 0], [-1, 0], [0, 1], [0, -1], [-2, -2]])
    x, y = inputs.double().numpy().T
    expected = np.stack([np.arctan2(y, x), np.sin(x), np.cos(x), np.floor(x)], axis=1)
    out = run(inputs)
    np.testing.assert_allclose(out[:, :4], expected, atol=1e-6)
    assert out[1, 0] == np.float32(np.pi)  # the rule for walls on the left compares with it


def test_the_logarithm_and_the_wrap_agree_with_numpy():
    generator = torch.Generator().manual_seed(0)
    inputs = (torch.rand(20_000, 2, generator=generator) - 0.5) * 8
    inputs[:, 1] = inputs[:, 1].exp()
    inputs[:3] = torch.tensor([[-1e-9, 1024], [1024, 1024], [0, 2**-24]])
    (x, y), out = inputs.double().numpy().T, run(inputs)
    np.testing.assert_allclose(out[:, 7], np.log(y), atol=1e-6, rtol=1e-7)
    np.testing.assert_allclose(out[3:, 8], (x % y)[3:], atol=1e-6)
    assert out[:3, 8].tolist() == [0, 0, 0]


def test_chance_is_even_and_its_streams_are_independent():
    first, second, whole = run(torch.zeros(50_000, 2))[:, 4:7].T
    assert first.min() >= 0 and first.max() < 1
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], 5000, rtol=0.05)
    np.testing.assert_allclose(np.bincount(whole.astype(int)), [10_000] * 5, rtol=0.04)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
