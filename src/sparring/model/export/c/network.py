"""Writes a network's `forward` as a C function, which calls those of layers.h.

A tensor is floats in row-major order. Its sizes depend on the number of players, so the trace is
run with several, and each size is written as the polynomial that fits them.

Shapes: O outputs and I inputs of a layer.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.fx import Node

from sparring.core.spaces import Observation
from sparring.model.export.script import with_weights
from sparring.model.layers.attention import ABSENT, RelationalAttention
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.layers.neighbourhood import neighbourhood
from sparring.model.networks.policy import Policy
from sparring.model.tracing import Lacking, arguments_of, name_of, trace

PLAYERS = 2, 3, 4, 5  # three fit a polynomial, and the fourth tests it
BLOCK = 32  # outputs that `linear` works on at once
SAME_NUMBERS = ("clone", "contiguous", "flatten", "float", "squeeze", "unflatten", "unsqueeze")
ELEMENTWISE = {
    **{name: f"{name}_of({{}})" for name in ("gelu", "relu", "sigmoid", "sign", "silu", "tanh")},
    "abs": "__builtin_fabsf({})",
    "neg": "-{}",
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "truediv": "{} / {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "gt": "{} > {}",
    "lt": "{} < {}",
    "clamp": "MIN(MAX({}, {}), {})",
    "where": "{1} != 0 ? {0} : {2}",  # a tensor's method; torch's function has another order
}

Counts = NDArray[np.int64]  # one for each of PLAYERS


def literal(value: float) -> str:
    """A float, exactly, in C."""
    if math.isinf(value):
        return "-" * (value < 0) + "__builtin_inff()"
    return f"{float(np.float32(value)).hex()}f"


class Network:
    """`lines` read `parts`, advance `memory`, use `room` floats, and end with the logits."""

    @torch.no_grad()
    def __init__(self, policy: Policy) -> None:
        self.lines: list[str] = []
        self._weights: list[Tensor] = []
        self._room: Counts = np.zeros(len(PLAYERS), np.int64)
        self._leaves: dict[Any, Callable[..., str]] = {
            Mamba2.advance: self._mamba2,
            RelationalAttention.forward: self._attention,
            neighbourhood: self._neighbourhood,
        }
        inputs = [_inputs(policy, players) for players in PLAYERS]
        shapes, parts = policy.state_shapes, list(inputs[0][0])

        def forward(seen: Observation, first: Any, state: Any) -> Any:
            (logits, *_), state = policy.outputs(seen, first, state)
            return [policy.final_logits(logits, seen)], state

        traced = trace(policy, forward, parts, len(shapes), self._leaves)
        given = [*traced.parts.values(), traced.first, *traced.state]
        self._runs: list[dict[Node, Any]] = []
        for seen, *others in inputs:
            values = dict(zip(given, [*seen.values(), *others], strict=True))
            for node in traced.calls:
                arguments, options = with_weights(arguments_of(node, values.__getitem__))
                call = node.target if callable(node.target) else getattr(Tensor, node.target)
                values[node] = call(*arguments, **options)
            self._runs.append(values)

        self._names = {node: f"parts->{name}_" for name, node in traced.parts.items()}
        start: Counts = np.zeros_like(self._room)
        for node in traced.state:
            self._names[node], start = f"(memory + {_c(start)})", start + self._count(node)
        needed = {traced.outputs[0]}
        for node in reversed(traced.calls):
            needed.update(node.all_input_nodes if node in needed else ())
        for node in filter(needed.__contains__, traced.calls):
            try:
                self._names[node] = self._written(node)
            except TypeError as error:
                raise Lacking(f"{name_of(node)} with these arguments") from error
        self.lines.append(f"return {self._names[traced.outputs[0]]};")
        self.room = _c(self._room)
        self.weights = torch.cat(self._weights).numpy().astype("<f4").tobytes()

    def _written(self, node: Node) -> str:
        """Add its lines, and give the pointer to its result."""
        name = name_of(node)
        given, options = with_weights((node.args, node.kwargs))
        if leaf := self._leaves.get(node.target):
            return leaf(node, *given)
        if node.target is operator.getitem and isinstance(self._runs[0][given[0]], tuple):
            return self._names[given[0]]  # a leaf's output: its state has advanced in place
        if name in SAME_NUMBERS:
            return self._name(given[0])
        if node.target is torch.where:
            given = given[1], given[0], given[2]
        if name in ELEMENTWISE and all(each in (False, "none") for each in options.values()):
            return self._elementwise(node, ELEMENTWISE[name], given)
        if name == "ones_like":
            return self._elementwise(node, "1", ())
        if write := getattr(self, f"_write_{name}", None):
            return str(write(node, *given, **options))
        raise Lacking(name)

    def _shape(self, x: Node | Tensor) -> Counts:
        """By number of players, then axis."""
        shapes = [(run[x] if isinstance(x, Node) else x).shape for run in self._runs]
        return np.array(shapes, np.int64)

    def _count(self, x: Node | Tensor, start: int | None = None, stop: int | None = None) -> Counts:
        counts: Counts = self._shape(x)[:, start:stop].prod(axis=1)
        return counts

    def _name(self, x: Node | Tensor) -> str:
        if isinstance(x, Node):
            return self._names[x]
        start = sum(map(len, self._weights))
        self._weights.append(F.pad(x.float().flatten(), (0, -x.numel() % 4)))
        return f"(WEIGHTS + {start})"

    def _new(self, count: Counts) -> str:
        name = f"x{len(self.lines)}"
        self.lines.append(f"float *{name} = room + {_c(self._room)};")
        self._room = self._room + count
        return name

    def _call(self, function: str, count: Counts, *arguments: str | int | Counts) -> str:
        """Of a function whose first argument is its result."""
        result = self._new(count)
        self._line(function, result, *arguments)
        return result

    def _line(self, function: str, *arguments: str | int | Counts) -> None:
        texts = (_c(each) if isinstance(each, np.ndarray) else str(each) for each in arguments)
        self.lines.append(f"{function}({', '.join(texts)});")

    def _elementwise(self, node: Node, formula: str, operands: Any) -> str:
        if len(operands) != formula.count("{"):
            raise Lacking(f"{name_of(node)} with these arguments")
        value = formula.format(*(self._element(each, node) for each in operands))
        result, count = self._new(self._count(node)), _c(self._count(node))
        self.lines.append(f"for (int i = 0; i < {count}; i++) {result}[i] = {value};")
        return result

    def _element(self, x: Any, result: Node) -> str:
        """The one that broadcasts to element i of the result."""
        if not isinstance(x, Node | Tensor):
            return f"({literal(x)})"
        own, whole = self._shape(x), self._shape(result)
        if (self._count(x) == self._count(result)).all():
            return f"{self._name(x)}[i]"
        terms = [
            f"i / {_c(whole[:, axis:][:, 1:].prod(axis=1))} % {_c(own[:, axis])}"
            f" * {_c(own[:, axis:][:, 1:].prod(axis=1))}"
            for axis in range(-own.shape[1], 0)
            if (own[:, axis] > 1).any()
        ]
        return f"{self._name(x)}[{' + '.join(terms) or 0}]"

    def _linear(self, x: str, rows: Counts, weight_OI: Tensor, bias_O: Tensor | None) -> str:
        outputs, inputs = weight_OI.shape
        bias_O = weight_OI.new_zeros(outputs) if bias_O is None else bias_O
        both_OI = F.pad(torch.cat((bias_O[:, None], weight_OI), dim=1), (0, 0, 0, -outputs % BLOCK))
        blocks = self._name(both_OI.view(-1, BLOCK, 1 + inputs).transpose(1, 2))
        return self._call("linear", rows * outputs, x, blocks, rows, inputs, outputs)

    def _write_linear(self, _: Node, x: Node, weight: Tensor, bias: Tensor | None = None) -> str:
        if not isinstance(weight, Tensor):
            raise Lacking("linear with weights that vary")
        return self._linear(self._name(x), self._count(x, stop=-1), weight, bias)

    def _write_layer_norm(
        self,
        node: Node,
        x: Node,
        shape: Any,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
    ) -> str:
        scale = self._name(torch.ones(shape) if weight is None else weight)
        shift = self._name(torch.zeros(shape) if bias is None else bias)
        sizes = self._count(x, stop=-len(shape)), math.prod(shape), literal(eps)
        return self._call("layer_norm", self._count(node), self._name(x), scale, shift, *sizes)

    def _write_cat(self, node: Node, tensors: list[Node | Tensor], dim: int = 0) -> str:
        result, start = self._new(self._count(node)), np.zeros_like(self._room)
        for x in tensors:
            width = self._count(x, dim)
            place = f"{result} + {_c(start)}", self._count(node, dim)
            self._line("copy_rows", *place, self._name(x), width, self._count(x, stop=dim), width)
            start = start + width
        return result

    def _write_narrow(self, node: Node, x: Node, dim: int, start: int, _length: int) -> str:
        width, step = self._count(node, dim), self._shape(x)[:, dim:][:, 1:].prod(axis=1)
        source = f"{self._name(x)} + {_c(start % self._shape(x)[:, dim] * step)}"
        rest = self._count(x, dim), self._count(x, stop=dim), width
        return self._call("copy_rows", self._count(node), width, source, *rest)

    def _write_pad(
        self, node: Node, x: Node, pad: list[int], mode: str, value: float | None
    ) -> str:
        if len(pad) != 2 or min(pad) < 0 or mode != "constant":
            raise Lacking("pad of this kind")
        result, width = self._elementwise(node, "{}", [value or 0]), self._count(x, -1)
        place = f"{result} + {pad[0]}", self._count(node, -1)
        self._line("copy_rows", *place, self._name(x), width, self._count(x, stop=-1), width)
        return result

    def _write_amax(self, node: Node, x: Node, dim: int) -> str:
        after = self._shape(x)[:, operator.index(dim) :]
        sizes = self._count(x, stop=dim), after[:, 0], after[:, 1:].prod(axis=1)
        return self._call("largest", self._count(node), self._name(x), *sizes)

    def _mamba2(self, _: Node, layer: Mamba2, x: Node, _first: Node, conv: Node, ssm: Node) -> str:
        assert layer.conv1d.bias is not None and layer.norm.eps is not None
        rows = self._count(x, stop=-1)
        projected = self._linear(self._name(x), rows, layer.in_proj.weight, None)
        taps = layer.conv1d.weight[:, 0].t()
        own = layer.conv1d.bias, taps.flatten(), layer.dt_bias, -layer.A_log.exp(), layer.D
        arrays = projected, self._names[conv], self._names[ssm], self._name(torch.cat(own))
        sizes = rows, layer.inner, layer.heads, layer.state_size, layer.conv_size
        mixed = self._call("mamba2", rows * layer.inner, *arrays, *sizes, literal(layer.norm.eps))
        return self._linear(mixed, rows, layer.out_proj.weight * layer.norm.weight, None)

    def _attention(
        self, _: Node, layer: RelationalAttention, x: Node, edges: Node, features: Node
    ) -> str:
        seats, (count, width) = self._count(x, stop=-1), self._shape(edges).T[-2:]
        qkv, inner = self._linear(self._name(x), seats, layer.qkv.weight, None), layer.qkv.weight
        arrays = qkv, self._name(edges), self._name(features), self._name(layer.edge_bias.weight)
        sizes = seats, count, len(inner) // 3, width, self._count(features, -1), layer.heads
        given = self._new(count), *arrays, *sizes, literal(ABSENT)
        mixed = self._call("attend", seats * layer.out.in_features, *given)
        return self._linear(mixed, seats, layer.out.weight, None)

    def _neighbourhood(self, node: Node, tokens: Node, edges: Node) -> str:
        sizes: list[str | int | Counts] = ["players", self._count(tokens, -1)]
        arrays, sizes = (
            (self._name(tokens), self._name(edges)),
            [*sizes, *self._shape(edges).T[-2:]],
        )
        return self._call("neighbourhood", self._count(node), *arrays, *sizes)


def _inputs(policy: Policy, players: int) -> tuple[Any, ...]:
    """The parts, `first` and the state: of a whole match in a shared pass, or else of one seat."""
    seen, first = policy.arranged(policy.spec.zeros(1, players, "cpu"), torch.ones(1).bool())
    if not policy.shared_game:
        seen, first = seen.map(lambda part: part[:1]), first[:1]
    return seen, first, *(torch.zeros(*first.shape[:-1], *each) for each in policy.state_shapes)


def _c(counts: Counts) -> str:
    """As an expression of `players`."""
    factors = np.polyfit(PLAYERS, counts, 2).round().astype(np.int64)
    if (np.polyval(factors, PLAYERS) != counts).any():
        raise Lacking("tensors of such sizes")
    powers = " * players * players", " * players", ""
    terms = [f"{factor}{power}" for factor, power in zip(factors, powers, strict=True) if factor]
    return f"({' + '.join(terms) or 0})"
