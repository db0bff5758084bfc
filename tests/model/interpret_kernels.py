"""Run mamba-ssm's kernels under Triton's interpreter and print their errors against ours, as JSON.

A process of its own, because Triton chooses the interpreter on import and torch.cuda is patched.
"""

import contextlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from sparring.agents.agent import champion_path
from sparring.config.compose import load_config
from sparring.core.source import EnvFactory
from sparring.core.vec_env import SimulatorConfig
from sparring.games.registry import load_game
from sparring.model.distribution import ActionDistribution
from sparring.model.layers import mamba2, triton_scan
from sparring.model.layers.scan import chunked_scan, scan_step
from sparring.model.layers.triton_scan import fused_scan
from sparring.model.weights import load_policy
from sparring.pipeline import self_check
from sparring.training.ppo.advantages import advantages
from sparring.training.ppo.rollout import RolloutWorker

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


def mend_bfloat16():
    """The interpreter holds bfloat16 as integers: it multiplies them so, and truncates to them.

    A GPU rounds to the nearest, and sums a matrix product in float32. Any other use is refused.
    """
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot
    binary = InterpreterBuilder.binary_op

    def wide(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounding_cast(self, source, kind):
        if kind.scalar != tl.bfloat16:
            return cast(self, wide(source), kind)
        narrow = torch.tensor(wide(source).data.copy()).bfloat16()
        return TensorHandle(narrow.view(torch.uint16).numpy(), tl.bfloat16)

    def checked_binary(self, left, right, operation):
        assert tl.bfloat16 not in (left.dtype.scalar, right.dtype.scalar)
        return binary(self, left, right, operation)

    InterpreterBuilder.cast_impl, InterpreterBuilder.binary_op = rounding_cast, checked_binary
    InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, wide(a), wide(b), *rest)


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
    """The strided views that the layer passes on CUDA, with no state out."""
    layer = mamba2.Mamba2(32, head_size=16, chunk_size=CHUNK)
    x = torch.randn(1, 20, 32, requires_grad=True)
    first = torch.zeros(1, 20, dtype=torch.bool)
    first[0, [0, 7]] = True
    inputs = {"x": x, **dict(layer.named_parameters())}
    state = [torch.zeros(1, *shape) for shape in layer.state_shapes]

    with mamba2.state_use(mamba2.StateUse.DISCARD):
        ours = with_gradients(layer(x, first, state)[:1], inputs.values())
        with on_kernels():
            theirs = with_gradients(layer(x, first, state)[:1], inputs.values())
    return errors(["out", *(f"grad {name}" for name in inputs)], ours, theirs)


def compare_steps():
    """Sizes that fill no tile, more columns than one program takes, and strided rows."""
    from sparring.model.layers.step_kernel import fused_step

    x, b, c = torch.randn(3, 48 + 2 * 40).split([48, 40, 40], dim=1)
    inputs = x.view(3, 3, 16), torch.rand(3, 3), -torch.rand(3), b, c, torch.randn(3)
    first, state = torch.tensor([False, True, False]), torch.randn(3, 40, 3, 16)
    ours, theirs = (
        (step(*inputs, first, own), own)
        for step, own in ((scan_step, state.clone()), (fused_step, state))
    )
    return errors(["y", "state"], ours, theirs)


def compare_advantages():
    """More seats than one program takes, and values that lie time first."""
    from sparring.training.ppo.advantage_kernel import fused_advantages

    rewards, next_values = torch.randn(2, 50, 9, 3)
    values, done = torch.randn(9, 50, 3).transpose(0, 1), torch.rand(50, 9, 3) < 0.25
    ours = advantages(rewards, values, next_values, done, 0.98, 0.9)
    theirs = fused_advantages(rewards, values, next_values, done, 0.98, 0.9)
    return errors(["advantages"], [ours], [theirs])


@torch.no_grad()
def compare_ratios(name="towerfall", matches=1, length=32):
    """PPO's first ratio: a champion plays step by step, and the kernels replay a segment."""
    game = load_game(name)
    environment = replace(game.default_environment(), generated_maps=2)
    policy = load_policy(champion_path(game.spec), game.spec)
    envs = EnvFactory(game, environment, game.maps(environment, 0, False))
    config = replace(load_config("config", []).train.rl.ppo(), segment=length)
    worker = RolloutWorker(policy, envs, SimulatorConfig(matches, 0), config)
    worker.play(), worker.play()
    played = worker.rollout
    with on_kernels():
        logits = policy.evaluate_actions(played.observation, played.first, played.state).logits
    replayed = ActionDistribution(logits.flatten(0, 2), game.spec.heads).log_prob(
        played.actions.flatten(0, 2)
    )
    changes = (replayed - played.log_probs.flatten(0, 2)) * played.counted.flatten(0, 2)
    log_ratios = changes.sum(dim=1).double()
    return {
        "largest": log_ratios.expm1().abs().max().item(),
        "approx_kl": (log_ratios.expm1() - log_ratios).mean().item(),
    }


def compare_self_checks():
    layer, x = mamba2.Mamba2(32, state_size=8), torch.randn(2, 32, 32)
    first = torch.rand(2, 32) < 0.05
    ours = self_check._scan(layer, x, first)
    with on_kernels():
        theirs = self_check._scan(layer, x, first)
    return [((a - b).norm() / a.norm()).item() for a, b in zip(ours, theirs, strict=True)]


def on_kernels():
    """Layers take the path that they would on CUDA."""
    return mock.patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False)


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
        report["advantages"] = compare_advantages()
        mend_bfloat16()
        triton_scan.set_precision("bfloat16")
        report["bfloat16"] = {
            "scan": compare_scans(),
            "ratio": compare_ratios(),
            "self_check": compare_self_checks(),
        }
    report["imported"] = sorted({"mamba_ssm", "transformers", "triton"} & sys.modules.keys())
    (Path(sys.argv[1]) / "interpreted.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
