"""Runs a `forward` as its fused program, on tensors, as one step of autograd."""

import functools
import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

from sparring.model.fused.lowering import Lowering, prelude
from sparring.model.fused.program import Program, Value
from sparring.model.fused.routine import Routine
from sparring.model.tracing import Forward, Lacking, arguments_of, trace


class Fused:
    """The programs of one module, each written when it is first wanted. A copy begins anew."""

    def __init__(self) -> None:
        self.lacking = False  # the module has a layer that no program can hold
        self._functions: dict[Hashable, _Function] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Fused, ()

    def __call__(
        self,
        module: nn.Module,
        forward: Forward,
        parts: Mapping[str, Tensor],
        first: Tensor | None = None,
        state: Sequence[Tensor] = (),
        rows: Sequence[int] = (),
        by_seat: bool = False,
    ) -> tuple[Tensor, ...] | None:
        """The outputs, by match, `rows` and feature, or None if the caller must run it as torch.

        `rows` is the number of seats, or those of decisions and of seats. `parts` go by match first
        and by feature last. `state` goes by seat and then match, and is updated in place. With
        `by_seat`, `forward` expects seats first, so none of it can run as torch on these parts.
        """
        try:
            if (function := self._functions.get(forward)) is None:
                function = _Function(module, forward, list(parts), len(state), by_seat)
                self._functions[forward] = function
            return function(parts, first, state, tuple(rows))
        except Lacking as lacking:
            self.lacking = True
            _say(getattr(module, "kind", type(module).__name__), str(lacking))
            return None


@functools.cache
def _say(network: str, lacking: str) -> None:
    line = "the network %s runs as torch, since the fused CPU path has no %s"
    logging.getLogger(__name__).warning(line, network, lacking)


class _Function:
    def __init__(
        self, module: nn.Module, forward: Forward, parts: list[str], states: int, by_seat: bool
    ) -> None:
        self._traced = traced = trace(module, forward, parts, states)
        self._prelude = [] if by_seat else prelude(traced)
        self._calls = [node for node in traced.calls if node not in self._prelude]
        read = [each for node in self._calls for each in node.all_input_nodes] + traced.outputs
        ready = *traced.parts.values(), *self._prelude, traced.first
        self._inputs = [node for node in ready if node in read]
        self._routines: dict[Hashable, Routine] = {}

    def __call__(
        self,
        parts: Mapping[str, Tensor],
        first: Tensor | None,
        state: Sequence[Tensor],
        rows: tuple[int, ...],
    ) -> tuple[Tensor, ...]:
        inputs, grad = self._prepare(parts, first), torch.is_grad_enabled()
        batch = rows[-1] if rows else 1, inputs[0].shape[0]
        if any(each.shape[0] != batch[1] for each in inputs) or not all(
            each.shape[:2] == batch and each.is_contiguous() for each in state
        ):
            raise ValueError(f"expected inputs, and a contiguous state, of {batch[1]} matches")
        shapes = *(each.shape[1:] for each in inputs), *(each.shape[2:] for each in state)
        key = rows, shapes, tuple(grad and each.requires_grad for each in inputs)
        if (routine := self._routines.get(key)) is None:
            routine = self._routines[key] = Routine(self._write, *key)
        given, parameters = [*inputs, *state], routine.packing.parameters()
        tensors = given + parameters
        if not all(each.is_cpu and each.dtype is torch.float32 for each in tensors):
            raise ValueError("a fused network takes float32 tensors on the CPU")
        if grad and any(each.requires_grad for each in tensors):
            outputs: tuple[Tensor, ...] = _Differentiable.apply(routine, *tensors)
            return outputs
        return routine.forward(given, parameters, learning=False)[0]

    def _prepare(self, parts: Mapping[str, Tensor], first: Tensor | None) -> list[Tensor]:
        traced = self._traced
        values: dict[Node, Any] = {node: parts.get(name) for name, node in traced.parts.items()}
        values[traced.first] = first
        for node in self._prelude:
            arguments, options = arguments_of(node, values.__getitem__)
            if callable(node.target):
                values[node] = node.target(*arguments, **options)
            else:
                values[node] = getattr(arguments[0], node.target)(*arguments[1:], **options)
        if first is not None and self._inputs[-1] is traced.first:
            values[traced.first] = first.float()[..., None]
        found = [values[node] for node in self._inputs]
        if self._prelude and not all(isinstance(each, Tensor) for each in found):
            raise Lacking("operations on shapes")
        return [each.contiguous() for each in found]

    def _write(self, program: Program, *given: Value) -> list[Value]:
        values = dict(zip([*self._inputs, *self._traced.state], given, strict=True))
        return Lowering(program, values).write(self._traced, self._calls)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, routine: Routine, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, inputs = tensors[: routine.given], len(routine.learns)
        ctx.save_for_backward(*given[:inputs], *(state.clone() for state in given[inputs:]))
        outputs, ctx.kept = routine.forward(given, tensors[routine.given :], learning=True)
        ctx.routine = routine
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.routine.backward(ctx.saved_tensors, ctx.kept, grads)
