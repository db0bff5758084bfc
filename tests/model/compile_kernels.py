"""Compile for sm_90 every Triton kernel that training launches, and write what came of it as JSON.

A process of its own, because Triton's driver and torch.cuda are patched. Nothing is launched.
"""

import contextlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from sparring.model.layers import triton_scan
from sparring.model.layers.mamba2 import Mamba2, StateUse, state_use
from sparring.training.ppo.advantage_kernel import fused_advantages

DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)


def launch_all():
    """With the sizes of the default model."""
    layer, x = Mamba2(64, state_size=8), torch.randn(16, 32, 64)
    first = torch.zeros(16, 32, dtype=torch.bool)
    state = [torch.zeros(16, *shape) for shape in layer.state_shapes]
    with state_use(StateUse.DISCARD):
        layer(x, first, state)[0].sum().backward()
    with state_use(StateUse.OVERWRITE):
        layer(x[:, :1], first[:, :1], state)
    fused_advantages(*torch.zeros(3, 16, 32, 2), first[..., None].expand(-1, -1, 2), 0.99, 0.9)


def main():
    run, report = triton.JITFunction.run, {}

    def compile_only(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        report[kernel.name] = {
            "target": kernel.asm["ptx"].partition(".target ")[2].split()[0],
            "machine_code": len(kernel.asm["cubin"]),
            "bfloat16_products": ".bf16.bf16" in kernel.asm["ptx"],
        }

    triton.runtime.driver.set_active(DRIVER)
    triton_scan.set_precision("bfloat16")
    properties = SimpleNamespace(multi_processor_count=132)
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch("torch.cuda.device", lambda _: contextlib.nullcontext()),
        mock.patch("torch.cuda.get_device_properties", lambda _: properties),
    ):
        launch_all()
    Path(sys.argv[1]).write_text(json.dumps(report))


if __name__ == "__main__":
    main()
