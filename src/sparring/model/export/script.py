"""Writes a network's `forward` as lines of GDScript or Python, which call a small runtime.

Shapes: O outputs and I inputs of a layer, D width.
"""

import json
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node
from torch.fx.node import map_aggregate

from sparring.core.spaces import Image, Integers
from sparring.model.layers.attention import RelationalAttention
from sparring.model.layers.encoder import ImageEncoder, IntegersEncoder
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.layers.normaliser import LIMIT, Moments
from sparring.model.networks.policy import Policy
from sparring.model.tracing import Lacking, Weight, arguments_of, name_of, trace

BLOCK = 4  # numbers, that GDScript works on at once
FUNCTIONS = ("gelu", "sigmoid", "silu", "tanh")  # that the runtime applies to each number


class Script(ABC):
    """`keys` are the game's own names of the parts. `lines` are the body of `logits`."""

    declaration: str  # of a variable, from its name and its value

    @torch.no_grad()
    def __init__(self, policy: Policy, keys: Sequence[str]) -> None:
        self.lines: list[str] = []
        self.numbers: list[Tensor] = []
        self.matrices: list[list[Any]] = []
        self._leaves: dict[Any, Callable[..., str]] = {
            Moments.forward: self._normalise,
            IntegersEncoder.forward: self._embed,
            ImageEncoder.forward: self._image,
            Mamba2.advance: self._mamba2,
            RelationalAttention.forward: self._attention,
        }
        spec, shapes = policy.spec, policy.state_shapes
        traced = trace(policy, policy.outputs, list(spec.parts), len(shapes), self._leaves)

        # One decision is run, for the sizes, and for whatever does not depend on the observation.
        seen = spec.zeros(1, 1, "cpu")
        seen.update(spec.observed(seen))
        self._values: dict[Node, Any] = {node: seen[name] for name, node in traced.parts.items()}
        self._values[traced.first] = torch.ones(1, 1, dtype=torch.bool)
        self._values.update(zip(traced.state, (torch.zeros(1, *s) for s in shapes), strict=True))
        self._varying = set(self._values)
        for node in traced.calls:
            self._run(node)
        self._names: dict[Node, str] = {}
        for key, (name, part) in zip(keys, spec.parts.items(), strict=True):
            given, size = f"observation[{json.dumps(key)}]", seen[name].numel()
            reader = "_pixels" if isinstance(part, Image) else "_vector"
            reading = (
                f"int({given})" if isinstance(part, Integers) else f"{reader}({given}, {size})"
            )
            self._names[traced.parts[name]] = self._line(reading)
        logits = self._name(traced.outputs[0])
        unset_L = policy.final_logits(torch.full((spec.logits,), torch.nan), seen)
        for at in (~unset_L.isnan()).nonzero()[:, 0].tolist():
            self.lines.append(f"{logits}[{at}] = {unset_L[at].item()!r}")
        self.lines.append(f"return {logits}")

    def _run(self, node: Node) -> None:
        given, options = with_weights(arguments_of(node, self._values.__getitem__))
        call = node.target if callable(node.target) else getattr(Tensor, node.target)
        self._values[node] = call(*given, **options)
        if name_of(node) != "ones_like" and self._varying.intersection(node.all_input_nodes):
            self._varying.add(node)

    def _name(self, node: Any) -> str:
        """Of the variable that holds a result. Only what is asked for is written."""
        if not isinstance(node, Node):
            raise Lacking("operations with plain numbers")
        if node not in self._varying:
            return f"_numbers[{self._array(self._values[node])}]"
        if node not in self._names:
            self._names[node] = self._written(node)
        return self._names[node]

    def _written(self, node: Node) -> str:
        name = name_of(node)
        given, options = with_weights((node.args, node.kwargs))
        x, *rest = given or [None]
        if leaf := self._leaves.get(node.target):
            return leaf(x, *rest)
        if node.target is operator.getitem and isinstance(self._values[x], tuple) and rest == [0]:
            return self._name(x)
        if name == "linear":
            return self._linear(self._name(x), *rest)
        if name == "relu":
            return self._line(f"_relu({self._name(x)})")
        if name in FUNCTIONS and options.get("approximate", "none") == "none":
            return self._line(f"_each({self._name(x)}, _{name})")
        if name in ("add", "mul") and len({self._size(each) for each in given}) == 1:
            return self._line(f"_{name}({self._name(x)}, {self._name(rest[0])})")
        if name == "cat" and options == {"dim": -1}:
            return self._line(" + ".join(map(self._name, x))) if x[1:] else self._name(x[0])
        if name == "layer_norm" and options["bias"] is not None:
            own = ", ".join(str(self._array(options[key])) for key in ("weight", "bias"))
            return self._line(f"_layer_norm({self._name(x)}, {own}, {options['eps']})")
        raise Lacking(name)

    def _size(self, node: Any) -> int:
        return int(self._values[node].numel()) if isinstance(node, Node) else 0

    def _line(self, expression: str) -> str:
        self.lines.append(self.declaration.format(f"x{len(self.lines)}", expression))
        return f"x{len(self.lines) - 1}"

    def _array(self, values: Tensor) -> int:
        self.numbers.append(values.float().flatten())
        return len(self.numbers) - 1

    @abstractmethod
    def _matrix(self, weight_OI: Tensor, bias_O: Tensor | None) -> int:
        """Add it to `matrices`, as the runtime wants it, and return its place."""

    def _linear(self, x: str, weight_OI: Tensor, bias_O: Tensor | None = None) -> str:
        return self._line(f"_linear({x}, {self._matrix(weight_OI, bias_O)})")

    def _normalise(self, moments: Moments, x: Node) -> str:
        own = f"{self._array(moments.mean_F)}, {self._array(moments.scale_F)}"
        return self._line(f"_normalise({self._name(x)}, {own}, {LIMIT})")

    def _embed(self, encoder: IntegersEncoder, x: Node) -> str:
        return self._line(f"_embed({self._name(x)}, {self._array(encoder.table)}, {encoder.size})")

    def _image(self, encoder: ImageEncoder, pixels: Node) -> str:
        x, (height, width, channels) = self._name(pixels), self._values[pixels].shape[2:]
        for layer in encoder.layers:
            if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.padding) == (
                (3, 3),
                (1, 1),
            ):
                matrix = self._matrix(layer.weight.movedim(1, 3).flatten(1), layer.bias)
                stride = layer.stride[0]
                x = self._line(f"_convolve({x}, {matrix}, {height}, {width}, {channels}, {stride})")
                height, width, channels = (
                    -(-height // stride),
                    -(-width // stride),
                    len(layer.weight),
                )
            elif isinstance(layer, nn.Linear):
                by_channel = layer.weight.view(len(layer.weight), channels, -1)
                x = self._linear(x, by_channel.transpose(1, 2).flatten(1), layer.bias)
            elif isinstance(layer, nn.ReLU):
                x = self._line(f"_relu({x})")
            elif not isinstance(layer, nn.Flatten):
                raise Lacking(f"{layer} for images")
        return x

    def _mamba2(self, layer: Mamba2, x: Node, *_: Node) -> str:
        if layer.conv_size != BLOCK or layer.state_size % BLOCK:
            raise Lacking("Mamba2 of these sizes")
        projected = self._linear(self._name(x), layer.in_proj.weight)
        assert layer.conv1d.bias is not None
        weights = layer.conv1d.weight, layer.conv1d.bias, layer.dt_bias, -layer.A_log.exp(), layer.D
        own, *_others = map(self._array, weights)
        sizes = f"{layer.inner}, {layer.state_size}, {layer.norm.eps}"
        mixed = self._line(f"_mamba2({projected}, {own}, {sizes})")
        return self._linear(mixed, layer.out_proj.weight * layer.norm.weight)

    def _attention(self, layer: RelationalAttention, x: Node, edges: Node, _features: Node) -> str:
        """With no entities, a seat attends to itself alone, which is one linear layer."""
        if edges in self._varying or self._values[edges].shape[-2] != 1:
            raise Lacking("attention to entities")
        values_ID = layer.qkv.weight.chunk(3)[2]
        own_DI, edge_DE = layer.out.weight.tensor_split([len(values_ID)], dim=1)
        bias_D = edge_DE @ self._values[edges].flatten()
        return self._linear(self._name(x), own_DI @ values_ID, bias_D)


def with_weights(arguments: Any) -> Any:
    return map_aggregate(
        arguments, lambda a: a.module.get_parameter(a.name) if isinstance(a, Weight) else a
    )
