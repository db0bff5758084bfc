"""Mamba2's selective scan in plain torch, a chunk of time at once.

For each head, with the state zeroed wherever a match begins:

    state[t] = exp(dt[t] * a) * state[t - 1] + dt[t] * outer(b[t], x[t])
    y[t] = c[t] @ state[t] + d * x[t]

Within a chunk this unrolls into one lower-triangular matrix per head, so the work is matrix
products and only the chunks are visited in order.

Shapes: B batch, T time, H heads, P head size, E = H * P, N state size, L time within a chunk.
"""

import math
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

# Decays are powers of two, because exp2 costs half of exp on a CPU. The floor is far below float32
# resolution, yet keeps decays and their gradients clear of denormals, which are very slow.
_LOG2_E = math.log2(math.e)
_MIN_LOG2_DECAY = -48.0


def chunked_scan(
    x_BTHP: Tensor,
    dt_BTH: Tensor,
    a_H: Tensor,
    b_BTN: Tensor,
    c_BTN: Tensor,
    d_H: Tensor,
    first_BT: Tensor,
    state_BNHP: Tensor,
    *,
    chunk_size: int,
    return_state: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Return `y_BTHP` and, if asked for, the state after the last position.

    `dt_BTH` is positive and `a_H` negative.
    """
    # Log decays are subtracted from each other, which half precision cannot bear.
    x_BTHP, dt_BTH, b_BTN, c_BTN = (t.to(a_H.dtype) for t in (x_BTHP, dt_BTH, b_BTN, c_BTN))
    last = (first_BT.shape[1] - 1) // chunk_size
    # Splitting copies every gradient, even when there is only one piece.
    inputs = (x_BTHP, dt_BTH, b_BTN, c_BTN, first_BT)
    chunks = zip(*(torch.split(t, chunk_size, 1) if last else (t,) for t in inputs), strict=True)
    outputs = []
    with torch.autocast(x_BTHP.device.type, enabled=False):
        for index, (x_BLHP, dt_BLH, b_BLN, c_BLN, first_BL) in enumerate(chunks):
            needed = return_state or index < last
            y_BLHP, final_BNHP = _scan_chunk(
                x_BLHP, dt_BLH, a_H, b_BLN, c_BLN, d_H, first_BL, state_BNHP, return_state=needed
            )
            outputs.append(y_BLHP)
            state_BNHP = state_BNHP if final_BNHP is None else final_BNHP
    return torch.cat(outputs, dim=1) if last else outputs[0], final_BNHP


def scan_step(
    x_BHP: Tensor,
    dt_BH: Tensor,
    a_H: Tensor,
    b_BN: Tensor,
    c_BN: Tensor,
    d_H: Tensor,
    first_B: Tensor,
    state_BNHP: Tensor,
) -> Tensor:
    """Advance `state_BNHP` by one position, in place, and return `y_BHP`."""
    decay_BH = _decay(dt_BH * (a_H * _LOG2_E)).masked_fill_(first_B[:, None], 0.0)
    # With the decay spelled out per channel, the update runs over rows of E values, not P.
    state_BNHP.mul_(decay_BH[..., None].expand_as(x_BHP).contiguous()[:, None])
    state_BNHP.addcmul_(b_BN[..., None, None], (x_BHP * dt_BH[..., None])[:, None])
    y_BHP = torch.bmm(c_BN[:, None], state_BNHP.flatten(2)).view(x_BHP.shape)
    return y_BHP.addcmul_(x_BHP, d_H[:, None])


def _decay(log2_decay: Tensor) -> Tensor:
    return log2_decay.clamp(_MIN_LOG2_DECAY, 0.0).exp2()


def _scan_chunk(
    x_BLHP: Tensor,
    dt_BLH: Tensor,
    a_H: Tensor,
    b_BLN: Tensor,
    c_BLN: Tensor,
    d_H: Tensor,
    first_BL: Tensor,
    state_BNHP: Tensor,
    *,
    return_state: bool,
) -> tuple[Tensor, Tensor | None]:
    # visible[b, l, s] is 1 where s is not after l and belongs to the same match. Float arithmetic
    # builds it several times faster than comparisons and a cast.
    match_BL = first_BL.cumsum(dim=1, dtype=dt_BLH.dtype)
    causal_LL = dt_BLH.new_ones(first_BL.shape[1], first_BL.shape[1]).tril_()
    visible_BLL = (causal_LL - match_BL[:, :, None]).add_(match_BL[:, None, :])
    visible_BLL.clamp_min_(0.0).mul_(causal_LL)

    dt_BHL = rearrange(dt_BLH, "b l h -> b h l").contiguous()
    # Unlike a cumsum, this sum restarts with each match: not even rounding error crosses a reset.
    log_decay_BHL = torch.bmm(dt_BHL * (a_H[:, None] * _LOG2_E), visible_BLL.mT)
    score_BLL = torch.bmm(c_BLN, b_BLN.mT) * visible_BLL
    y_BLHP: Tensor = _MixWithinChunk.apply(x_BLHP, score_BLL, log_decay_BHL, dt_BHL, d_H)

    carry_BLH = (_decay(log_decay_BHL) * (match_BL == 0)[:, None]).mT.contiguous()
    read_BLHP = torch.bmm(c_BLN, state_BNHP.flatten(2)).view(x_BLHP.shape)
    y_BLHP = (read_BLHP * carry_BLH[..., None]).add_(y_BLHP)
    if not return_state:
        return y_BLHP, None

    weight_BHL = _decay(log_decay_BHL[..., -1:] - log_decay_BHL) * dt_BHL * visible_BLL[:, -1:]
    weighted_BLE = (x_BLHP * weight_BHL.mT.contiguous()[..., None]).flatten(2)
    final_BNHP = torch.unflatten(torch.bmm(b_BLN.mT, weighted_BLE), 2, x_BLHP.shape[2:])
    return y_BLHP, final_BNHP + state_BNHP * carry_BLH[:, -1:, :, None]


class _MixWithinChunk(torch.autograd.Function):
    """y[l] = d * x[l] + sum_s score[l, s] * 2^(log_decay[l] - log_decay[s]) * dt[s] * x[s].

    The L x L matrices are the scan's largest tensors. Autograd would allocate a new one for every
    factor, in both directions; written out, they are updated in place.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x_BLHP: Tensor,
        score_BLL: Tensor,
        log_decay_BHL: Tensor,
        dt_BHL: Tensor,
        d_H: Tensor,
    ) -> Tensor:
        x_BHLP = x_BLHP.transpose(1, 2).contiguous()
        decay_BHLL = log_decay_BHL[..., :, None] - log_decay_BHL[..., None, :]
        decay_BHLL.clamp_(_MIN_LOG2_DECAY, 0.0).exp2_()
        mix_BHLL = (decay_BHLL * score_BLL[:, None]).mul_(dt_BHL[..., None, :])
        mix_BHLL.diagonal(dim1=2, dim2=3).add_(d_H[:, None])
        ctx.save_for_backward(x_BHLP, score_BLL, dt_BHL, decay_BHLL, mix_BHLL)
        return (mix_BHLL @ x_BHLP).transpose(1, 2).contiguous()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy_BLHP: Tensor) -> tuple[Tensor, ...]:
        x_BHLP, score_BLL, dt_BHL, decay_BHLL, mix_BHLL = ctx.saved_tensors
        dy_BHLP = dy_BLHP.transpose(1, 2).contiguous()
        dx_BLHP = (mix_BHLL.mT @ dy_BHLP).transpose(1, 2)

        grad_BHLL = dy_BHLP @ x_BHLP.mT
        dd_H = grad_BHLL.diagonal(dim1=2, dim2=3).sum(dim=(0, 2))
        grad_BHLL.mul_(decay_BHLL)
        dscore_BLL = torch.zeros_like(score_BLL)
        for grad_BLL, dt_BL in zip(grad_BHLL.unbind(1), dt_BHL.unbind(1), strict=True):
            dscore_BLL.addcmul_(grad_BLL, dt_BL[:, None, :])
        ddt_BHL = grad_BHLL.mul_(score_BLL[:, None]).sum(dim=2)
        # A position's log decay adds to the exponents in its row and subtracts from its column's.
        row_BHL = grad_BHLL.mul_(dt_BHL[..., None, :]).sum(dim=3)
        dlog_decay_BHL = (row_BHL - ddt_BHL * dt_BHL) / _LOG2_E
        return dx_BLHP, dscore_BLL, dlog_decay_BHL, ddt_BHL, dd_H
