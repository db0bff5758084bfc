"""An ONNX graph that is being written, and the torch operations that it can take from a trace."""

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor, nn
from torch.fx import Node

from sparring.model.tracing import Forward, Lacking, Weight, arguments_of, name_of, trace

Operand = str | Weight | Tensor | float | Sequence[int]  # a node's result by name, or a constant


class Graph:
    """`leaves` write the layers that a trace keeps whole. Each is given the graph first."""

    def __init__(self, owner: nn.Module, leaves: Mapping[Any, Callable[..., Any]]) -> None:
        self._nodes: dict[Hashable, NodeProto] = {}  # what is asked for twice is written once
        self._constants: dict[Hashable, TensorProto] = {}
        self._owner, self._leaves = owner, leaves

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        name = name or f"/{operator}_{len(self._nodes)}"  # no port has such a name
        return self._add(operator, operands, [name], attributes)[0]

    def split(self, x: str, sizes: Sequence[int]) -> list[str]:
        names = [f"/Split_{len(self._nodes)}_{index}" for index in range(len(sizes))]
        return self._add("Split", (x, sizes), names, {"axis": -1})

    def proto(self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        """With only what the outputs need, since a runtime would run the rest too."""
        needed, nodes = {each.name for each in outputs}, list[NodeProto]()
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        constants = [each for each in self._constants.values() if each.name in needed]
        return helper.make_graph(nodes, "decision", inputs, outputs, constants)

    def follow(
        self, forward: Forward, parts: Mapping[str, str | None], state: Sequence[str] = ()
    ) -> tuple[list[str], list[str]]:
        """Add what it calls. The state is wiped already, so nothing may read `first`."""
        traced = trace(self._owner, forward, list(parts), len(state), self._leaves)
        given = [traced.first, *traced.parts.values(), *traced.state]
        values: dict[Node, Any] = dict(zip(given, [None, *parts.values(), *state], strict=True))
        for node in traced.calls:
            arguments, options = arguments_of(node, values.__getitem__)
            write = self._leaves.get(node.target) or OPERATIONS.get(name_of(node))
            if node.target is operator.getitem and isinstance(arguments[0], tuple):
                values[node] = arguments[0][arguments[1]]
            elif write is None:
                raise Lacking(name_of(node))
            else:
                try:
                    values[node] = write(self, *arguments, **options)
                except TypeError as error:
                    raise Lacking(f"{name_of(node)} with these arguments") from error
        return [values[n] for n in traced.outputs], [values[n] for n in traced.next_state]

    def layer(self, module: Callable[[Any], Any], x: str) -> str:
        return self.follow(lambda parts, *_: ([module(parts["x"])], ()), {"x": x})[0][0]

    def _add(
        self, operator: str, operands: Sequence[Operand], results: list[str], attributes: Any
    ) -> list[str]:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        node = helper.make_node(operator, names, results, **attributes)
        return list(self._nodes.setdefault((operator, *names, repr(attributes)), node).output)

    def _constant(self, value: Weight | Tensor | float | Sequence[int]) -> str:
        array = _tensor(value).numpy(force=True)
        new = numpy_helper.from_array(array, f"/constant_{len(self._constants)}")
        return self._constants.setdefault((array.dtype, array.shape, new.raw_data), new).name


def _tensor(value: Any) -> Tensor:
    if value is None or isinstance(value, str):
        raise TypeError(f"{value} is no constant")
    is_weight = isinstance(value, Weight)
    return value.module.get_parameter(value.name) if is_weight else torch.as_tensor(value)


def silu(g: Graph, x: str, inplace: bool = False) -> str:
    return g("Mul", x, g("Sigmoid", x))


def _gelu(g: Graph, x: str, approximate: str = "none") -> str:
    if approximate != "none":
        raise Lacking("gelu with tanh")
    return g("Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, math.sqrt(2))), 1.0)), 0.5)


def _linear(g: Graph, x: str, weight: Weight, bias: Weight | None = None) -> str:
    x = g("MatMul", x, _tensor(weight).t())
    return x if bias is None else g("Add", x, bias)


def _layer_norm(
    g: Graph, x: str, shape: Sequence[int], weight: Weight, bias: Weight, eps: float
) -> str:
    return g("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=eps)


def _conv2d(
    g: Graph,
    x: str,
    weight: Weight,
    bias: Weight,
    stride: Sequence[int],
    padding: tuple[int, ...],
    dilation: Sequence[int],
    groups: int,
) -> str:
    pads = [operator.index(each) for each in padding * 2]  # it may be a word
    return g("Conv", x, weight, bias, strides=stride, pads=pads, dilations=dilation, group=groups)


def _cat(g: Graph, tensors: Sequence[str | None], dim: int = 0) -> str:
    """None stands for a part with no features."""
    some = [each for each in tensors if each is not None]
    return g("Concat", *some, axis=dim) if len(some) > 1 else some[0]


def _flatten(g: Graph, x: str, start_dim: int, end_dim: int = -1) -> str:
    if start_dim < 0 or end_dim != -1:
        raise Lacking("flatten of these dimensions")
    return g("Reshape", x, [0] * start_dim + [-1])


def _pad(g: Graph, x: str, pad: Sequence[int], mode: str, value: float | None) -> str:
    """ONNX needs the number of dimensions, which only the running graph knows."""
    if len(pad) != 2 or mode != "constant":
        raise Lacking("pad of this kind")
    others = g("Mul", g("Shape", x, end=-1), 0)
    return g("Pad", x, g("Concat", others, pad[:1], others, pad[1:], axis=0), float(value or 0))


def _unary(name: str) -> Callable[..., str]:
    return lambda g, x, inplace=False: g(name, x)


def _binary(name: str) -> Callable[..., str]:
    return lambda g, *both: g(name, *(float(x) if isinstance(x, int) else x for x in both))


# By torch's names, which its functions, its operators and its tensors' methods share.
OPERATIONS: dict[str, Callable[..., str]] = {
    **{name.lower(): _unary(name) for name in ("Abs", "Relu", "Sigmoid", "Sign", "Tanh")},
    **{name.lower(): _binary(name) for name in ("Add", "Mul", "Sub")},
    "amax": lambda g, x, dim: g("ReduceMax", x, axes=[operator.index(dim)], keepdims=0),
    "cat": _cat,
    "clamp": lambda g, x, low, high: g("Clip", x, float(low), float(high)),
    "conv2d": _conv2d,
    "embedding": lambda g, x, weight, **_: g("Gather", weight, x),
    "flatten": _flatten,
    "float": lambda g, x: g("Cast", x, to=TensorProto.FLOAT),
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "narrow": lambda g, x, dim, start, length: g("Slice", x, [start], [start + length], [dim]),
    "ne": lambda g, x, number: g("Not", g("Equal", x, float(number))),
    "ones_like": lambda g, x: g("Expand", 1.0, g("Shape", x)),
    "pad": _pad,
    "silu": silu,
    "unsqueeze": lambda g, x, dim: g("Unsqueeze", x, [dim]),
    "where": lambda g, x, condition, other: g("Where", condition, x, other),
}
