"""Run mamba-ssm's kernels under Triton's interpreter and print their errors against ours, as JSON.

A process of its own, because Triton chooses the interpreter on import and torch.cuda is patched.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

from sparring.model import mamba2
from sparring.model.fused import fused_scan
from sparring.model.scan import chunked_scan, scan_step

CHUNK = 16


def errors(names, ours, theirs):
    """Largest difference of each pair, as a share of our tensor's largest value."""
    return {
        name: ((a - b).abs().max() / a.abs().max()).item()
        for name, a, b in zip(names, ours, theirs, strict=True)
    }


def with_gradients(outputs, inputs):
    generator = torch.Generator().manual_seed(1)
    loss = sum((t * torch.randn(t.shape, generator=generator)).sum() for t in outputs)
    return [*outputs, *torch.autograd.grad(loss, list(inputs))]


def compare_scans():
    """Three chunks, the last one partial, from a given state."""
    batch, length, heads, head_size, state_size = 3, 37, 2, 16, 16
    first = torch.zeros(batch, length, dtype=torch.bool)
    first[1, [0, CHUNK]] = True
    first[2, [5, 6, 2 * CHUNK - 1, 35]] = True
    inputs = {
        "x": torch.randn(batch, length, heads, head_size),
        "dt": 0.1 * torch.rand(batch, length, heads),
        "a": torch.tensor([-0.5, -8.0]),
        "b": torch.randn(batch, length, state_size),
        "c": torch.randn(batch, length, state_size),
        "d": torch.randn(heads),
        "state": torch.randn(batch, state_size, heads, head_size),
    }
    *rest, state = (t.requires_grad_() for t in inputs.values())
    ours, theirs = (
        with_gradients(scan(*rest, first, state, chunk_size=CHUNK), inputs.values())
        for scan in (chunked_scan, fused_scan)
    )
    return errors(["y", "final", *(f"grad {name}" for name in inputs)], ours, theirs)


def compare_layers():
    """The strided views that the layer passes on CUDA, with no state in or out."""
    layer = mamba2.Mamba2(32, head_size=16, chunk_size=CHUNK)
    x = torch.randn(1, 20, 32, requires_grad=True)
    first = torch.zeros(1, 20, dtype=torch.bool)
    first[0, [0, 7]] = True
    inputs = {"x": x, **dict(layer.named_parameters())}

    ours = with_gradients(layer(x, first, return_state=False)[:1], inputs.values())
    with mock.patch.object(mamba2, "chunked_scan", fused_scan):
        theirs = with_gradients(layer(x, first, return_state=False)[:1], inputs.values())
    return errors(["out", *(f"grad {name}" for name in inputs)], ours, theirs)


def compare_steps():
    """Sizes that fill no tile, more columns than one program takes, and strided rows."""
    from sparring.model.step_kernel import fused_step

    x, b, c = torch.randn(3, 48 + 2 * 40).split([48, 40, 40], dim=1)
    inputs = x.view(3, 3, 16), torch.rand(3, 3), -torch.rand(3), b, c, torch.randn(3)
    first, state = torch.tensor([False, True, False]), torch.randn(3, 40, 3, 16)
    ours, theirs = (
        (step(*inputs, first, own), own)
        for step, own in ((scan_step, state.clone()), (fused_step, state))
    )
    return errors(["y", "state"], ours, theirs)


def main():
    # Deterministic mode picks one configuration per kernel; autotuning would need a GPU to time.
    os.environ.update(TRITON_INTERPRET="1", MAMBA_DETERMINISTIC="1", TRITON_CACHE_AUTOTUNING="0")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    properties = SimpleNamespace(multi_processor_count=1)
    with (
        mock.patch("torch.cuda.device", lambda _: contextlib.nullcontext()),
        mock.patch("torch.cuda.get_device_properties", lambda _: properties),
    ):
        report = {"scan": compare_scans(), "layer": compare_layers(), "step": compare_steps()}
    report["imported"] = sorted({"mamba_ssm", "transformers", "triton"} & sys.modules.keys())
    (Path(sys.argv[1]) / "interpreted.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
