"""Writes a trace as a program. ReLUs, residuals and side-by-side heads go into the products."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx import Node
from torch.fx.node import map_aggregate

from sparring.model.fused.program import Program, Value
from sparring.model.layers.attention import RelationalAttention
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.layers.neighbourhood import neighbourhood
from sparring.model.tracing import Lacking, Trace, Weight, name_of

RELUS, SUMS = (F.relu, torch.relu, "relu"), (operator.add, torch.add, "add")
_LAYERS = Mamba2.advance, RelationalAttention.forward, neighbourhood


def prelude(traced: Trace) -> list[Node]:
    """The calls that only prepare the observation, as an encoder does. They can run as torch."""
    found: dict[Node, None] = {}
    given = {traced.first, *traced.parts.values()}
    for node in traced.calls:
        arguments: list[Any] = []
        map_aggregate((node.args, node.kwargs), arguments.append)
        constants = any(isinstance(each, Weight | Tensor) for each in arguments)
        ready = all(each in given or each in found for each in node.all_input_nodes)
        if ready and not constants and node.target not in _LAYERS:
            found[node] = None
    return list(found)


class Lowering:
    """Of these calls of a trace. `given` has the values that they read."""

    def __init__(self, program: Program, given: dict[Node, Value]) -> None:
        self._program, self._values = program, given

    def write(self, traced: Trace, calls: Sequence[Node]) -> list[Value]:
        ways: dict[Any, Any] = {
            F.linear: self._linear,
            F.layer_norm: self._layer_norm,
            torch.cat: self._cat,
            Mamba2.advance: self._mamba2,
            RelationalAttention.forward: self._attention,
            neighbourhood: self._neighbourhood,
        }
        recurrent = [node for node in calls if node.target is Mamba2.advance]
        for node in calls:
            unpacks = node.target is operator.getitem and node.args[0] in recurrent
            if node in self._values or unpacks:  # an earlier call has done it
                continue
            if node.target not in ways:
                raise Lacking(name_of(node))
            ways[node.target](node, *node.args, **node.kwargs)
        return list(map(self._value, traced.outputs))

    def _value(self, node: Any) -> Value:
        if not isinstance(node, Node):
            raise Lacking("constant tensors")
        return self._values[node]

    def _linear(self, node: Node, x: Node, *_: Any, **__: Any) -> None:
        heads = [each for each in x.users if _is_head(each)]
        layers = list(map(_linear_layer, heads))
        if node in heads and len({layer.bias is None for layer in layers}) == 1:
            all_heads = self._program.linear(self._value(x), *layers)
            widths = (layer.out_features for layer in layers)
            self._values.update(zip(heads, all_heads.split(*widths), strict=True))
        else:
            self._product(node, self._value(x), _linear_layer(node))

    def _product(self, node: Node, x: Value, layer: nn.Linear) -> None:
        """`node` is its result. If that has one use, which a product can do as well, it does."""
        program, (user, *others) = self._program, node.users or [node]
        if not others and user.target in RELUS:
            self._values[user] = program.linear(x, layer, rectify=True)
            return
        if not others and user.target in SUMS and not user.kwargs and layer.bias is None:
            other = user.args[user.args[0] is node]
            residual = self._values.get(other) if isinstance(other, Node) else None
            shape = x.buffer.height, layer.out_features
            if residual and (residual.buffer.height, residual.width) == shape:
                self._values[user] = program.linear(x, layer, residual=residual)
                return
        self._values[node] = program.linear(x, layer)

    def _layer_norm(
        self, node: Node, x: Node, shape: Sequence[int], weight: Any, bias: Any, eps: float
    ) -> None:
        norm = _module_of(weight, bias)
        if norm is None or bias is None or len(shape) != 1:
            raise Lacking("LayerNorm of this kind")
        self._values[node] = self._program.layer_norm(self._value(x), norm, eps)

    def _cat(self, node: Node, tensors: Sequence[Node], dim: int = 0) -> None:
        if dim != -1:
            raise Lacking(f"cat with dim={dim}")
        self._values[node] = self._program.join(*map(self._value, tensors))

    def _mamba2(self, node: Node, layer: Mamba2, *inputs: Node) -> None:
        program, (x, first, conv, ssm) = self._program, map(self._value, inputs)
        projected = program.linear(x, layer.in_proj)
        gate, xbc, dt = projected.split(layer.inner, layer.channels, layer.heads)
        y = program.scan(program.convolve(xbc, layer.conv1d, conv, first), dt, layer, ssm, first)
        result = next(each for each in node.users if each.args[1] == 0)
        self._product(result, program.gated_norm(y, gate, layer.norm), layer.out_proj)

    def _attention(self, node: Node, layer: RelationalAttention, *inputs: Node) -> None:
        program, (x, edges, features) = self._program, map(self._value, inputs)
        mixed = program.attend(program.linear(x, layer.qkv), edges, features, layer.edge_bias)
        self._product(node, mixed, layer.out)

    def _neighbourhood(self, node: Node, *inputs: Node) -> None:
        self._values[node] = self._program.neighbourhood(*map(self._value, inputs))


def _is_head(node: Node) -> bool:
    """Nothing reads its result, so that needs no room of its own for whole vectors."""
    return node.target is F.linear and [each.op for each in node.users] == ["output"]


def _linear_layer(node: Node) -> nn.Linear:
    weight, bias = (*node.args, None, None)[1:3]
    layer = _module_of(weight, bias)
    if node.kwargs or not isinstance(layer, nn.Linear) or (bias is None) != (layer.bias is None):
        raise Lacking("linear of weights that are not one nn.Linear's")
    return layer


def _module_of(weight: Any, bias: Any) -> nn.Module | None:
    """The one whose own weight and bias these are."""
    if not isinstance(weight, Weight) or weight.name != "weight":
        return None
    own_bias = isinstance(bias, Weight) and bias == Weight(weight.module, "bias")
    return weight.module if bias is None or own_bias else None
