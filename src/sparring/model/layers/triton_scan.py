"""Mamba2's selective scan on mamba-ssm's Triton kernels, which are imported on first use.

Shapes: B batch, T time, H heads, P head size, N state size.
"""

import functools
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from sparring.errors import SparringError

_PACKAGE = "mamba_ssm"
_KERNELS = "mamba_ssm.ops.triton.ssd_combined"
_DETERMINISM = "mamba_ssm.utils.determinism"

MAX_CHUNKS = 65_535  # of one launch: the kernels spread them over a grid's second axis
_MAX_ELEMENTS = 2**31 - 1  # their offsets are 32 bits wide

PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32}
_precision = "float32"


def set_precision(name: str) -> None:
    """Of x, B and C, for the whole process. Steps, decays, sums and the state stay in float32."""
    global _precision
    _precision = name


def precision() -> str:
    return _precision


def fused_scan(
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
    """Compute what `sparring.model.layers.scan.chunked_scan` does, from the same arguments."""
    batch, length, heads, head_size = x_BTHP.shape
    chunks = -(-length // chunk_size)
    widest = max(x_BTHP.stride(0), chunks * heads * head_size * max(b_BTN.shape[2], chunk_size))
    rows = max(1, min(MAX_CHUNKS // chunks, _MAX_ELEMENTS // widest))
    if batch > rows:
        inputs = x_BTHP, dt_BTH, b_BTN, c_BTN, first_BT, state_BNHP
        scan = functools.partial(fused_scan, chunk_size=chunk_size, return_state=return_state)
        parts = [
            scan(x, dt, a_H, b, c, d_H, first, state)
            for x, dt, b, c, first, state in zip(
                *(each.split(rows) for each in inputs), strict=True
            )
        ]
        outputs, finals = zip(*parts, strict=True)
        return torch.cat(outputs), torch.cat(finals) if return_state else None

    kernel = load_kernel()
    # The kernels take the initial state to belong to sequence 0, so every row counts from 0 and
    # a match that begins at position 0 has its state zeroed here.
    seq_idx_BT = first_BT.cumsum(dim=1, dtype=torch.int32) - first_BT[:, :1].int()
    state_BNHP = state_BNHP.masked_fill(first_BT[:, 0, None, None, None], 0.0)
    initial_BHPN = rearrange(state_BNHP, "b n h p -> b h p n").contiguous()

    narrow = PRECISIONS[_precision]
    result = kernel(
        x_BTHP.to(narrow),
        dt_BTH,
        a_H,
        rearrange(b_BTN.to(narrow), "b t n -> b t 1 n"),
        rearrange(c_BTN.to(narrow), "b t n -> b t 1 n"),
        chunk_size,
        initial_states=initial_BHPN,
        seq_idx=seq_idx_BT,
        return_final_states=return_state,
    )
    y_BTHP, final_BHPN = result if return_state else (result, None)
    # The skip is most of the output, so it is added here, where it is not rounded.
    y_BTHP = torch.addcmul(y_BTHP, x_BTHP, d_H[:, None])
    if final_BHPN is None:
        return y_BTHP, None
    return y_BTHP, rearrange(final_BHPN, "b h p n -> b n h p").contiguous()


@functools.cache
def load_kernel() -> Callable[..., Any]:
    """Return mamba-ssm's `mamba_chunk_scan_combined`, or raise `SparringError`."""
    try:
        kernel: Callable[..., Any] = _import_kernels().mamba_chunk_scan_combined
    except ImportError as error:
        raise SparringError(
            f"Mamba2 on CUDA needs mamba-ssm and triton ({error}): "
            "install Sparring's `gpu` extra or set device=cpu"
        ) from error
    return kernel


def _import_kernels() -> Any:
    """Import the kernels' module without running the package's `__init__`.

    That file imports transformers and a compiled Mamba1 extension, which a build without a CUDA
    compiler lacks. The kernels need neither, so an unexecuted package stands in for it meanwhile.
    """
    if _PACKAGE in sys.modules:
        return _import_untuned()
    spec = importlib.util.find_spec(_PACKAGE)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {_PACKAGE!r}")
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    try:
        return _import_untuned()
    finally:
        # Whoever imports mamba_ssm later must get the real package.
        for name in list(sys.modules):
            if name.partition(".")[0] == _PACKAGE:
                del sys.modules[name]


def _import_untuned() -> Any:
    """In its deterministic mode, mamba-ssm gives each kernel its smallest tiles.

    They fit our chunks. Otherwise it would compile and time every size, for minutes, and sum its
    gradients in an order that differs from run to run.
    """
    importlib.import_module(_DETERMINISM).set_deterministic_mode(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Deterministic mode")
        return importlib.import_module(_KERNELS)
