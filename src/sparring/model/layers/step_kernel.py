"""One position of Mamba2's scan as a Triton kernel, which reads and writes the state once.

mamba-ssm's own has no resets, and wants the state in another layout.

Shapes: B batch, H heads, P head size, E = H * P, N state size.
"""

import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048  # entries of the state, at most, in one program


def fused_step(
    x_BHP: Tensor,
    dt_BH: Tensor,
    a_H: Tensor,
    b_BN: Tensor,
    c_BN: Tensor,
    d_H: Tensor,
    first_B: Tensor,
    state_BNHP: Tensor,
) -> Tensor:
    """Do what `sparring.model.layers.scan.scan_step` does."""
    batch, state_size, heads, head_size = state_BNHP.shape
    inner, rows = heads * head_size, triton.next_power_of_2(state_size)
    columns = min(triton.next_power_of_2(inner), _TILE // rows)
    x_BE, state_BX = x_BHP.flatten(1), state_BNHP.view(batch, state_size * inner)
    y_BE = x_BE.new_empty(batch, inner)
    by_row = x_BE, dt_BH, b_BN, c_BN, state_BX
    if any(each.stride(1) != 1 and each.shape[1] > 1 for each in by_row):
        raise ValueError("the entries of each row must lie together")
    _step[batch, triton.cdiv(inner, columns)](
        *by_row,
        *(each.stride(0) for each in by_row),
        *(a_H, d_H, first_B.contiguous(), y_BE),
        *(state_size, inner, head_size, rows, columns),
        num_warps=max(1, rows * columns // 512),
    )
    return y_BE.view(x_BHP.shape)


@triton.jit  # type: ignore[untyped-decorator]
def _step(  # type: ignore[no-untyped-def]
    x_BE,
    dt_BH,
    b_BN,
    c_BN,
    state_BNE,
    x_stride,
    dt_stride,
    b_stride,
    c_stride,
    state_stride,
    a_H,
    d_H,
    first_B,
    y_BE,
    N: tl.constexpr,
    E: tl.constexpr,
    P: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    n_N, e_E = tl.arange(0, ROWS), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    real_N, real_E = n_N < N, e_E < E
    x_E = tl.load(x_BE + row * x_stride + e_E, real_E, 0.0)
    dt_E = tl.load(dt_BH + row * dt_stride + e_E // P, real_E, 0.0)
    b_N = tl.load(b_BN + row * b_stride + n_N, real_N, 0.0)
    c_N = tl.load(c_BN + row * c_stride + n_N, real_N, 0.0)
    decay_E = tl.exp(dt_E * tl.load(a_H + e_E // P, real_E, 0.0))
    decay_E = tl.where(tl.load(first_B + row), 0.0, decay_E)

    at_NE = state_BNE + row * state_stride + n_N[:, None] * E + e_E[None, :]
    real_NE = real_N[:, None] & real_E[None, :]
    state_NE = tl.load(at_NE, real_NE, 0.0) * decay_E[None, :]
    state_NE += b_N[:, None] * (x_E * dt_E)[None, :]
    tl.store(at_NE, state_NE, real_NE)
    y_E = tl.sum(state_NE * c_N[:, None], 0) + x_E * tl.load(d_H + e_E // P, real_E, 0.0)
    tl.store(y_BE + row * E + e_E, y_E, real_E)
