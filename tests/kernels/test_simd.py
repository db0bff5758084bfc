import numpy as np
import pytest
import torch

from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import f32, rule
from sparring.kernels.scalar import ONE, ZERO, atan2, clamp, length, wrap
from sparring.kernels.simd import among, group_size, groups, pick, put_row, take, take_row, where

TABLE, PERIOD = tuple(map(f32, (3, 5, 7))), f32(1.5)
COLUMNS = ("x", "y", "a", "b", "c")


@rule
def work(m, bodies, keys, out):
    """Works in place, which would show an element that took a row for the second time."""
    visits = 0
    for rows in groups(bodies[m]):
        x, y, a, b, c = take_row(bodies, (m, rows), COLUMNS)
        a, b = where(x < y, (TABLE[take(keys, (m, rows))], b + ONE), ZERO)
        put_row(bodies, (m, rows), (wrap(x, PERIOD), atan2(y, x), a, b, clamp(-c, ZERO, ONE)))
        for row in among(rows, y > ZERO):
            visits += 1
            out[m, row, 0], out[m, row, 1] = visits, pick(length(x, y), row)
        out[m, 0, 2] = group_size(rows)


WORK = Kernel(work)


def run(bodies, keys):
    out = torch.zeros(*keys.shape, 3)
    WORK.bind(CPU, len(bodies), bodies, keys, out)()
    return bodies.numpy(), out.numpy()


@pytest.mark.parametrize("rows", [2, 8, 9, 21])
def test_elements_give_the_bits_that_single_numbers_do(rows):
    generator = torch.Generator().manual_seed(rows)
    bodies = (torch.rand(50, rows, 6, generator=generator) - 0.5) * 8
    bodies[0], bodies[1], bodies[2] = 0.0, -0.0, -1e-9
    keys = torch.randint(3, (50, rows), generator=generator, dtype=torch.int32)
    x, y, _, b, _, beyond = bodies.clone().numpy().transpose(2, 0, 1)
    singly, single_out = run(bodies.movedim(0, -1).contiguous().movedim(-1, 0), keys)
    together, out = run(bodies, keys)
    assert (single_out[0, 0, 2], out[0, 0, 2]) == (1, 8)
    assert together.tobytes() == singly.tobytes()
    assert out[..., :2].tobytes() == single_out[..., :2].tobytes()
    np.testing.assert_array_equal(together[..., 2], np.array(TABLE)[keys] * (x < y))
    np.testing.assert_array_equal(together[..., 3], (b + 1) * (x < y))
    np.testing.assert_array_equal(together[..., 5], beyond)
    np.testing.assert_array_equal(out[..., 0], (y > 0).cumsum(axis=1) * (y > 0))
    np.testing.assert_allclose(out[..., 1], np.hypot(x, y) * (y > 0), rtol=1e-6)


@rule
def widen(m, bodies):
    for rows in groups(bodies):
        put_row(bodies, (rows,), (take(bodies, (rows, 0)) * 0.1,))


def test_elements_refuse_a_64_bit_float():
    with pytest.raises(SparringError, match=r"the rule widen .* will not compile"):
        Kernel(widen).bind(CPU, 1, torch.zeros(3, 1))()
