"""Calls a module's program on tensors, as one step of autograd."""

from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from sparring.model.fused.routine import Routine, Writer

_ROUTINES: WeakKeyDictionary[nn.Module, dict[Hashable, Routine]] = WeakKeyDictionary()


def run(
    module: nn.Module,
    write: Writer,
    inputs: Sequence[Tensor],
    memory: Sequence[Tensor] = (),
    rows: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    """The outputs, each by match, `rows` and feature. `memory` is updated in place.

    `rows` is the number of seats, or those of decisions and of seats. Inputs go by match first and
    by feature last, and a memory by seat and then match.
    """
    inputs, grad = [each.contiguous() for each in inputs], torch.is_grad_enabled()
    batch = rows[-1] if rows else 1, inputs[0].shape[0]
    if any(each.shape[0] != batch[1] for each in inputs) or not all(
        each.shape[:2] == batch and each.is_contiguous() for each in memory
    ):
        raise ValueError(f"expected inputs, and a contiguous memory, of {batch[1]} matches")
    shapes = *(each.shape[1:] for each in inputs), *(each.shape[2:] for each in memory)
    key = write, tuple(rows), shapes, tuple(grad and each.requires_grad for each in inputs)
    routines = _ROUTINES.setdefault(module, {})
    if key not in routines:
        routines[key] = Routine(module, *key)
    routine = routines[key]
    given, parameters = [*inputs, *memory], routine.packing.parameters()
    tensors = given + parameters
    if not all(each.is_cpu and each.dtype is torch.float32 for each in tensors):
        raise ValueError("a compiled network takes float32 tensors on the CPU")
    if grad and any(each.requires_grad for each in tensors):
        outputs: tuple[Tensor, ...] = _Differentiable.apply(routine, *tensors)
        return outputs
    return routine.forward(given, parameters, learning=False)[0]


def run_on_rows(module: nn.Module, write: Writer, inputs: Sequence[Tensor]) -> list[Tensor]:
    """For a program that treats all rows alike, with any leading dimensions."""
    rows = inputs[0].shape[:-1]
    outputs = run(module, write, [each.reshape(rows.numel(), each.shape[-1]) for each in inputs])
    return [each.view(*rows, each.shape[1]) for each in outputs]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, routine: Routine, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, inputs = tensors[: routine.given], len(routine.learns)
        ctx.save_for_backward(*given[:inputs], *(memory.clone() for memory in given[inputs:]))
        outputs, ctx.kept = routine.forward(given, tensors[routine.given :], learning=True)
        ctx.routine = routine
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.routine.backward(ctx.saved_tensors, ctx.kept, grads)
