"""Runs a `forward` as its fused program, on tensors, as one step of autograd."""

import functools
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import Node

from sparring.model.fused.lowering import Lowering, prelude
from sparring.model.fused.precision import exact_gradients
from sparring.model.fused.program import Program, Value
from sparring.model.fused.routine import Routine
from sparring.model.probe import agree
from sparring.model.tracing import Forward, Lacking, arguments_of, trace

HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
PROBES = 3  # one that agrees is enough: a ReLU within rounding of zero may open on one path only

# Runs a module on inputs that it draws, fused or not. Returns the outputs and the next state.
Probe = Callable[[torch.Generator, bool], tuple[Sequence[Tensor], Sequence[Tensor]]]


class Fused:
    """The programs of one module, each written when it is first wanted. A copy begins anew."""

    def __init__(self) -> None:
        self.lacking = False  # no program can do what the module does
        self._functions: dict[Hashable, Function] = {}
        self._hooks: list[Mapping[int, object]] = []  # every layer's own, which torch keeps filled
        self._probed: set[Hashable] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fused, ()

    def runs(self, module: nn.Module, forward: Forward, probe: Probe) -> bool:
        """Whether this may be called with `forward`. If not, one line has said why.

        A trace shows neither the code inside a leaf nor all that Python does. So the first time,
        both paths must give the same outputs and gradients.
        """
        self._hooks = self._hooks or [getattr(m, name) for m in module.modules() for name in HOOKS]
        if any(self._hooks):
            _say(module.kind, "has no hooks")
            return False
        if not self.lacking and (use := (forward, torch.is_grad_enabled())) not in self._probed:
            if cause := _objection(module, probe):
                self.lacking = True
                _say(module.kind, cause)
            self._probed.add(use)
        return not self.lacking

    def __call__(
        self,
        module: nn.Module,
        forward: Forward,
        parts: Mapping[str, Tensor],
        first: Tensor | None = None,
        state: Sequence[Tensor] = (),
        rows: Sequence[int] = (),
        by_seat: bool = False,
    ) -> tuple[Tensor, ...]:
        """The outputs, by match, `rows` and feature.

        `rows` is the number of seats, or those of decisions and of seats. `parts` go by match first
        and by feature last. `state` goes by seat and then match, and is updated in place. With
        `by_seat`, `forward` expects seats first, so none of it can run as torch on these parts.
        """
        function = self.function(module, forward, parts, len(state), by_seat)
        return function(parts, first, state, rows)

    def function(
        self,
        module: nn.Module,
        forward: Forward,
        parts: Iterable[str],
        states: int = 0,
        by_seat: bool = False,
    ) -> "Function":
        if (function := self._functions.get(forward)) is None:
            function = Function(module, forward, list(parts), states, by_seat)
            self._functions[forward] = function
        return function


@exact_gradients()
def _objection(module: nn.Module, probe: Probe) -> str | None:
    def results(seed: int, fused: bool) -> list[Tensor]:
        outputs, state = probe(torch.Generator().manual_seed(seed), fused)
        loss, grads = torch.stack([each.sin().sum() for each in outputs]).sum(), list[Tensor]()
        learning = [each for each in module.parameters() if each.requires_grad]
        if loss.requires_grad:
            grads += torch.autograd.grad(loss, learning, materialize_grads=True)
        return [*outputs, *state, *grads]

    try:
        same = any(agree(results(seed, True), results(seed, False)) for seed in range(PROBES))
    except Lacking as lacking:
        return f"has no {lacking}"
    except Exception as error:  # a leaf that holds other layers than it should fails in any way
        return f"fails on it ({type(error).__name__})"
    return None if same else "gives other results"


@functools.cache
def _say(network: str, cause: str) -> None:
    line = "the network %s runs as torch, since the fused CPU path %s"
    logging.getLogger(__name__).warning(line, network, cause)


class Function:
    """One `forward`, with a routine for each shape. The arguments are as `Fused` takes them."""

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
        rows: Sequence[int],
    ) -> tuple[Tensor, ...]:
        inputs = self.inputs(parts, first)
        routine = self.routine(inputs, state, rows)
        given, parameters = [*inputs, *state], routine.packing.parameters()
        tensors = given + parameters
        if not all(each.is_cpu and each.dtype is torch.float32 for each in tensors):
            raise ValueError("a fused network takes float32 tensors on the CPU")
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            outputs: tuple[Tensor, ...] = _Differentiable.apply(routine, *tensors)
            return outputs
        return routine.forward(given, parameters, learning=False)[0]

    def routine(
        self, inputs: Sequence[Tensor], state: Sequence[Tensor] = (), rows: Sequence[int] = ()
    ) -> Routine:
        grad = torch.is_grad_enabled()
        batch = rows[-1] if rows else 1, inputs[0].shape[0]
        if any(each.shape[0] != batch[1] for each in inputs) or not all(
            each.shape[:2] == batch and each.is_contiguous() for each in state
        ):
            raise ValueError(f"expected inputs, and a contiguous state, of {batch[1]} matches")
        shapes = *(each.shape[1:] for each in inputs), *(each.shape[2:] for each in state)
        key = tuple(rows), shapes, tuple(grad and each.requires_grad for each in inputs)
        if (routine := self._routines.get(key)) is None:
            routine = self._routines[key] = Routine(self._write, *key)
        return routine

    def inputs(self, parts: Mapping[str, Tensor], first: Tensor | None = None) -> list[Tensor]:
        """The routine's, of which torch has made what it can."""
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
            values[traced.first] = torch.from_numpy(first.numpy()[..., None].astype(np.float32))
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
