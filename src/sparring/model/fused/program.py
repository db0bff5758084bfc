"""A network written down as a list of operations, which the interpreter can run either way."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from sparring.model.fused.interpreter import Code
from sparring.model.fused.packing import Packing
from sparring.model.fused.products import linear_room
from sparring.model.fused.recurrence import TAPS, scan_room
from sparring.model.fused.vectors import ELEMENTS, padded
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.tracing import Lacking

# Regions of memory. After these, each tensor of a call has one for itself and one for its gradient.
SCRATCH, SAVED, WEIGHTS, WEIGHT_GRADS, UPRIGHT, ZEROS, TENSORS = range(7)


@dataclass(eq=False)
class Buffer:
    height: int  # rows of one match
    stride: int
    learns: bool
    region: int | None = None  # None is for the plan to place
    offset: int = 0


class Value(NamedTuple):
    """Some columns of a buffer."""

    buffer: Buffer
    width: int
    column: int = 0

    def split(self, *widths: int) -> list["Value"]:
        _require(sum(widths) == self.width, f"{self.width} columns do not split into {widths}")
        starts = (self.column + sum(widths[:index]) for index in range(len(widths)))
        return [Value(self.buffer, *each) for each in zip(widths, starts, strict=True)]


class Operation(NamedTuple):
    code: Code
    operands: tuple[Value, ...]  # the result first
    number: float = 0  # a norm's epsilon, or the bits of a product's `Back`


class Program:
    """Each method adds operations, and returns their result."""

    def __init__(self, decisions: int, seats: int) -> None:
        self.decisions, self.seats = decisions, seats
        self.operations: list[Operation] = []
        self.packing = Packing()
        self.room = self.widest = 0

    def join(self, *parts: Value) -> Value:
        """Side by side. The first part stays where it is, if its rows can be made longer."""
        widths, learns = [part.width for part in parts], any(each.buffer.learns for each in parts)
        buffer = parts[0].buffer
        in_place = buffer.region is None and buffer.learns and buffer.stride == parts[0].width
        if in_place:
            buffer.stride = padded(sum(widths))
        else:
            buffer = self._new(parts[0], sum(widths), learns).buffer
        joined = Value(buffer, sum(widths))
        for place, part in [*zip(joined.split(*widths), parts, strict=True)][in_place:]:
            self.copy(place, part)
        return joined

    def copy(self, to: Value, of: Value) -> None:
        _require(to.buffer.height == of.buffer.height, "values differ in their number of rows")
        self._add(Code.COPY, to, of)

    def neighbourhood(self, tokens: Value, edges: Value) -> Value:
        _require(not tokens.buffer.learns and not edges.buffer.learns, "it has no gradient")
        seen = 1 + self._edges_each(tokens, edges) - self.seats
        result = self._new(tokens, 2 * tokens.width + seen * edges.width, learns=False)
        return self._add(Code.NEIGHBOURHOOD, result, tokens, edges)

    def linear(
        self, x: Value, *layers: nn.Linear, rectify: bool = False, residual: Value | None = None
    ) -> Value:
        """Several layers are one product, with their results side by side."""
        for layer in layers:
            assert residual is None or layer.bias is None
            _require(x.width == layer.in_features, f"{layer} is given {x.width} features")
        x = self._own(x) if x.buffer.learns else x
        weight = self._parameter("weight", *layers, columns=x.width)
        start = self._own(residual) if residual else Value(Buffer(0, 0, False, ZEROS), weight.width)
        if any(layer.bias is not None for layer in layers):
            start = self._parameter("bias", *layers)
        upright = Value(Buffer(0, padded(x.width), False, UPRIGHT, weight.buffer.offset), x.width)
        code = Code.RECTIFIED if rectify else Code.LINEAR
        room = self._room(linear_room(x.width, weight.width))
        return self._add(code, self._new(x, weight.width), x, weight, start, upright, room)

    def layer_norm(self, x: Value, norm: nn.Module, eps: float) -> Value:
        if x.width % ELEMENTS:
            raise Lacking(f"LayerNorm of {x.width} features")
        weight, bias = self._parameter("weight", norm), self._parameter("bias", norm)
        moments = Value(Buffer(x.buffer.height, 2, False), 2)
        x, y = self._own(x), self._new(x, x.width)
        return self._add(Code.LAYER_NORM, y, x, weight, bias, moments, number=eps)

    def gated_norm(self, x: Value, gate: Value, norm: nn.RMSNorm) -> Value:
        weight = self._parameter("weight", norm)
        scales = Value(Buffer(x.buffer.height, 1, False), 1)
        y = self._new(x, x.width)
        assert norm.eps is not None
        return self._add(Code.GATED_NORM, y, x, gate, weight, scales, number=norm.eps)

    def convolve(self, x: Value, layer: nn.Conv1d, memory: Value, first: Value) -> Value:
        if layer.kernel_size != (TAPS,):
            raise Lacking(f"Mamba2 with a conv_size of {layer.kernel_size[0]}")
        _require(memory.width == (TAPS - 1) * x.width, "the memory is another network's")
        _require(first.buffer.height == self.decisions, "`first` needs a mark for each decision")
        taps, bias = self._parameter("weight", layer, columns=TAPS), self._parameter("bias", layer)
        return self._add(Code.CONVOLVE, self._new(x, x.width), x, taps, bias, memory, first)

    def scan(self, x: Value, dt: Value, layer: Mamba2, memory: Value, first: Value) -> Value:
        """`x` is the input, b and c."""
        bias, rate, skip = (self._parameter(name, layer) for name in ("dt_bias", "A_log", "D"))
        inner, size = layer.inner, layer.state_size
        if layer.head_size % ELEMENTS:
            raise Lacking(f"Mamba2 with a head_size of {layer.head_size}")
        _require(memory.width == size * inner, "the memory is another network's")
        steps = self._add(Code.STEP_SIZES, self._new(dt, 2 * dt.width), dt, bias, rate, first)
        room = self._room(scan_room(self.decisions, layer.head_size, size))
        return self._add(Code.SCAN, self._new(x, inner), x, steps, skip, memory, room)

    def attend(self, qkv: Value, edges: Value, features: Value, edge_bias: nn.Linear) -> Value:
        """`features` are those that `edges` were made from."""
        edges = self._own(edges)
        weights = self._new(qkv, edge_bias.out_features * self._edges_each(qkv, edges))
        bias, room = self._parameter("weight", edge_bias), self._room(weights.width * ELEMENTS)
        self._add(Code.WEIGH, weights, qkv, edges, bias, features, room)
        mixed = self._new(qkv, qkv.width // 3 + edges.width)
        return self._add(Code.MIX, mixed, weights, qkv, edges)

    def _edges_each(self, x: Value, edges: Value) -> int:
        each, rest = divmod(edges.buffer.height, x.buffer.height)
        _require(each >= self.seats and not rest, "every seat needs an edge to every seat")
        return each

    def _parameter(self, name: str, *modules: nn.Module, columns: int | None = None) -> Value:
        """Without `columns` it is one row, which every row of a tile shares."""
        offset, width = self.packing.add(modules, name, columns)
        return Value(Buffer(0, padded(width) if columns else 0, True, WEIGHTS, offset), width)

    def _room(self, floats: int) -> Value:
        """For one operation to work in. All share the start of the scratch region."""
        self.room = max(self.room, floats)
        return Value(Buffer(0, 0, False, SCRATCH), floats)

    def _new(self, like: Value, width: int, learns: bool = True) -> Value:
        self.widest = max(self.widest, padded(width))
        return Value(Buffer(like.buffer.height, padded(width), learns), width)

    def _own(self, x: Value) -> Value:
        """With a gradient, and with room for whole vectors. An input is copied to have them."""
        if x.buffer.learns and x.buffer.region is None:
            return x
        self.copy(own := self._new(x, x.width), x)
        return own

    def _add(self, code: Code, *operands: Value, number: float = 0) -> Value:
        self.operations.append(Operation(code, operands, number))
        return operands[0]


def _require(condition: bool, problem: str) -> None:
    """The operations check no bounds."""
    if not condition:
        raise ValueError(problem)
