"""The Mamba2 layer, with state that resets where a match begins.

Parameters have the names, shapes and default initialisation of mamba-ssm's one-group `Mamba2`.

Shapes: B batch, T time, D width, E inner width (H * P), H heads, P head size, N state size,
C convolved channels (E + 2 * N), K convolution size, J remembered inputs (K - 1), U = J + T.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, cast

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from sparring.model.layers.scan import chunked_scan, scan_step
from sparring.model.layers.triton_scan import fused_scan
from sparring.model.tracing import leaf

_DT_RANGE = (1e-3, 1e-1)
_DECAY_RATE_RANGE = (1.0, 16.0)
_STRONG_DT = 0.5  # What a position writes to the state is then not lost beside the skip.
_MIN_CHUNK_SIZE = 16  # The smallest matrix product that Triton compiles.


class StateUse(Enum):
    """What the caller of a network does with the state. Like torch's grad mode, it saves work."""

    KEEP = auto()  # it wants both the given one and the next
    DISCARD = auto()  # it has no use for the next, which comes back empty
    OVERWRITE = auto()  # it has no use for the given one, nor for gradients


_use = ContextVar("state_use", default=StateUse.KEEP)


@contextmanager
def state_use(use: StateUse) -> Iterator[None]:
    before = _use.set(use)
    try:
        yield
    finally:
        _use.reset(before)


class Mamba2(nn.Module):
    """A causal sequence layer that runs over whole sequences or one position at a time.

    The sequence pass scans with mamba-ssm's Triton kernels on CUDA and in plain torch elsewhere.
    `chunk_size` changes speed and memory, never the result.
    """

    def __init__(
        self,
        width: int,
        *,
        expand: int = 1,
        state_size: int = 16,
        head_size: int = 32,
        conv_size: int = 4,
        chunk_size: int = 32,
        horizons: tuple[float, float] | None = None,
    ) -> None:
        """With `horizons`, the heads begin by remembering from so many positions to so many."""
        super().__init__()
        inner = expand * width
        if inner % head_size:
            raise ValueError(
                f"width * expand = {inner} does not split into heads of {head_size}: "
                "choose a head_size that divides it"
            )
        if chunk_size < _MIN_CHUNK_SIZE or chunk_size.bit_count() != 1:
            raise ValueError(
                f"chunk_size={chunk_size} would not run on the CUDA kernels: "
                f"choose a power of two, {_MIN_CHUNK_SIZE} or more"
            )
        self.inner, self.heads, self.head_size = inner, inner // head_size, head_size
        self.state_size, self.channels = state_size, inner + 2 * state_size
        self.conv_size, self.chunk_size = conv_size, chunk_size
        # The convolution's last inputs, oldest first, and the scan's state.
        self.state_shapes = (conv_size - 1, self.channels), (state_size, self.heads, head_size)

        self.in_proj = nn.Linear(width, inner + self.channels + self.heads, bias=False)
        self.conv1d = nn.Conv1d(self.channels, self.channels, conv_size, groups=self.channels)
        dt_H = torch.empty(self.heads).uniform_(*map(math.log, _DT_RANGE)).exp()
        rate_H = torch.empty(self.heads).uniform_(*_DECAY_RATE_RANGE)
        if horizons:
            shortest, longest = map(math.log10, horizons)
            rate_H = torch.logspace(-longest, -shortest, self.heads) / dt_H.fill_(_STRONG_DT)
        self.dt_bias = nn.Parameter(dt_H.expm1().log())  # The inverse of softplus.
        self.A_log = nn.Parameter(rate_H.log())
        self.D = nn.Parameter(torch.ones(self.heads))
        self.norm = nn.RMSNorm(inner, eps=1e-5)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(
        self, x_TD: Tensor, first_T: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The outputs, and the state after the last position, for any leading dimensions.

        `first_T` is true where a match begins: nothing earlier, `state` included, reaches that
        position or any after it.
        """
        found = self.advance(x_TD, first_T, *state)
        return found[0], (found[1], found[2])

    @leaf
    def advance(
        self, x_TD: Tensor, first_T: Tensor, conv_JC: Tensor, ssm_NHP: Tensor
    ) -> tuple[Tensor, ...]:
        rows, length, use = x_TD.shape[:-2], x_TD.shape[-2], _use.get()
        if length == 0 or first_T.shape != x_TD.shape[:-1] or first_T.dtype != torch.bool:
            raise ValueError(
                f"first is {first_T.dtype} {tuple(first_T.shape)} for x {tuple(x_TD.shape)}: "
                "pass one bool per position, and at least one position"
            )
        conv_JC, ssm_NHP = conv_JC.contiguous(), ssm_NHP.contiguous()  # so that these are views
        conv_BJC, ssm_BNHP = conv_JC.flatten(0, -3), ssm_NHP.flatten(0, -4)
        if use is StateUse.OVERWRITE and length == 1:
            out_BD = self._step(x_TD.flatten(0, -2), first_T.flatten(), conv_BJC, ssm_BNHP)
            return out_BD.view(x_TD.shape), conv_JC, ssm_NHP
        inputs = x_TD.flatten(0, -3), first_T.flatten(0, -2), conv_BJC, ssm_BNHP
        found = self._scan(*inputs, remember=use is not StateUse.DISCARD)
        return tuple(torch.unflatten(each, 0, rows) for each in found)

    def _scan(
        self, x_BTD: Tensor, first_BT: Tensor, conv_BJC: Tensor, ssm_BNHP: Tensor, remember: bool
    ) -> list[Tensor]:
        gate_BTE, xbc_BTC, dt_BTH = self._project(x_BTD)

        padded_BUC = torch.cat([conv_BJC.to(xbc_BTC.dtype), xbc_BTC], dim=1)
        reach_KBT1 = _reach(first_BT, self.conv_size).to(xbc_BTC.dtype)
        taps_KC = self._taps().to(xbc_BTC.dtype)
        mixed_BTC = _ResettingConv.apply(padded_BUC, reach_KBT1, taps_KC, self.conv1d.bias)
        x_BTHP, b_BTN, c_BTN = self._scan_inputs(mixed_BTC)

        scan = fused_scan if x_BTD.is_cuda else chunked_scan
        inputs = x_BTHP, dt_BTH, -self.A_log.exp(), b_BTN, c_BTN, self.D, first_BT, ssm_BNHP
        y_BTHP, final_BNHP = scan(*inputs, chunk_size=self.chunk_size, return_state=remember)
        out_BTD = self._output(y_BTHP.flatten(2), gate_BTE)
        if final_BNHP is None:
            return [out_BTD, conv_BJC[:, :0], ssm_BNHP[:, :0]]
        conv_BJC = padded_BUC[:, x_BTD.shape[1] :] * reach_KBT1[1:, :, -1].transpose(0, 1)
        return [out_BTD, conv_BJC.to(self.D.dtype), final_BNHP.to(self.D.dtype)]

    @torch.no_grad()
    def _step(self, x_BD: Tensor, first_B: Tensor, conv_BJC: Tensor, ssm_BNHP: Tensor) -> Tensor:
        """One position, in place."""
        gate_BE, xbc_BC, dt_BH = self._project(x_BD)

        window = [*conv_BJC.mul_(~first_B[:, None, None]).unbind(dim=1), xbc_BC]
        mixed_BC = cast(Tensor, self.conv1d.bias).expand_as(xbc_BC).clone()
        for input_BC, tap_C in zip(window, self._taps(), strict=True):
            mixed_BC.addcmul_(input_BC, tap_C)
        for older_BC, newer_BC in itertools.pairwise(window):
            older_BC.copy_(newer_BC)
        x_BHP, b_BN, c_BN = self._scan_inputs(mixed_BC)

        step = scan_step
        if x_BD.is_cuda:  # a CPU needs no Triton
            from sparring.model.layers.step_kernel import fused_step as step
        y_BHP = step(x_BHP, dt_BH, -self.A_log.exp(), b_BN, c_BN, self.D, first_B, ssm_BNHP)
        return self._output(y_BHP.flatten(1), gate_BE)

    # The methods below take any leading dimensions, so the two passes share them.

    def _project(self, x_D: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gate_E, xbc_C, dt_H = self.in_proj(x_D).split([self.inner, self.channels, self.heads], -1)
        return gate_E, xbc_C, F.softplus(dt_H + self.dt_bias)

    def _taps(self) -> Tensor:
        return rearrange(self.conv1d.weight, "c 1 k -> k c").contiguous()

    def _scan_inputs(self, mixed_C: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = [self.inner, self.state_size, self.state_size]
        x_E, b_N, c_N = torch.split(F.silu(mixed_C), sizes, dim=-1)
        return torch.unflatten(x_E, -1, (self.heads, self.head_size)), b_N, c_N

    def _output(self, y_E: Tensor, gate_E: Tensor) -> Tensor:
        # Scaling the projection's columns by the norm's weight is cheaper than scaling every token.
        normed_E = _GatedNorm.apply(y_E, gate_E, self.norm.eps)
        return F.linear(normed_E, self.out_proj.weight * self.norm.weight)


def _reach(first_BT: Tensor, taps: int) -> Tensor:
    """Return KBT1: whether each tap, oldest first, reads from its output's own match."""
    match_BU = F.pad(first_BT.cumsum(dim=1), (taps - 1, 0))
    match_KBT = rearrange(match_BU.unfold(1, first_BT.shape[1], 1), "b k t -> k b t")
    return (match_KBT == match_KBT[-1])[..., None]


class _ResettingConv(torch.autograd.Function):
    """A depthwise causal convolution whose taps do not reach back into an earlier match.

    `conv1d` has no resets, and on a CPU its backward pass is slower than these multiply-adds.
    Autograd would give every shifted slice a zero-filled gradient of its own.
    """

    @staticmethod
    def forward(
        ctx: Any, padded_BUC: Tensor, reach_KBT1: Tensor, taps_KC: Tensor, bias_C: Tensor
    ) -> Tensor:
        ctx.save_for_backward(padded_BUC, reach_KBT1, taps_KC)
        length = reach_KBT1.shape[2]
        out_BTC = (padded_BUC[:, -length:] * taps_KC[-1]).add_(bias_C)
        masked_BTC = torch.empty_like(out_BTC)
        for k in range(len(taps_KC) - 1):
            torch.mul(padded_BUC[:, k : k + length], reach_KBT1[k], out=masked_BTC)
            out_BTC.addcmul_(masked_BTC, taps_KC[k])
        return out_BTC

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout_BTC: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        padded_BUC, reach_KBT1, taps_KC = ctx.saved_tensors
        length = reach_KBT1.shape[2]
        dpadded_BUC = torch.zeros_like(padded_BUC)
        dtaps_KC = torch.empty_like(taps_KC)
        masked_BTC = torch.empty_like(dout_BTC)
        for k in range(len(taps_KC)):
            torch.mul(dout_BTC, reach_KBT1[k], out=masked_BTC)
            dpadded_BUC[:, k : k + length].addcmul_(masked_BTC, taps_KC[k])
            dtaps_KC[k] = masked_BTC.mul_(padded_BUC[:, k : k + length]).sum(dim=(0, 1))
        return dpadded_BUC, None, dtaps_KC, dout_BTC.sum(dim=(0, 1))


class _GatedNorm(torch.autograd.Function):
    """`rms_norm(y * silu(gate))` with no weight, in fewer passes over memory than autograd's."""

    @staticmethod
    def forward(ctx: Any, y_E: Tensor, gate_E: Tensor, eps: float) -> Tensor:
        silu_E = F.silu(gate_E)
        out_E = silu_E * y_E
        precise = torch.promote_types(out_E.dtype, torch.float32)
        norm_1 = torch.linalg.vector_norm(out_E, dim=-1, keepdim=True, dtype=precise)
        scale_1 = (norm_1.square() / out_E.shape[-1] + eps).rsqrt()
        ctx.save_for_backward(y_E, gate_E, silu_E, scale_1, out_E.mul_(scale_1))
        return out_E

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout_E: Tensor) -> tuple[Tensor, Tensor, None]:
        y_E, gate_E, silu_E, scale_1, out_E = ctx.saved_tensors
        grad_E = dout_E * out_E
        along_1 = grad_E.mean(dim=-1, keepdim=True)
        torch.addcmul(dout_E, out_E, along_1, value=-1.0, out=grad_E).mul_(scale_1)
        dy_E = grad_E * silu_E
        return dy_E, torch.ops.aten.silu_backward(grad_E.mul_(y_E), gate_E), None
