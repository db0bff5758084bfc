"""Layer norm, and Mamba2's gated RMS norm."""

import math

from sparring.kernels.rule import f32, inline_rule, rule
from sparring.model.compiled.functions import add_to, sigmoid, silu_and_slope
from sparring.model.compiled.operands import Rows, Tile
from sparring.model.compiled.vectors import LANES, Pointer, load, splat, store, total

EPSILON = f32(1e-5)  # of both


@inline_rule
def _moments(x: Pointer, width: int, share: float) -> tuple[float, float]:
    """The mean, and one over the deviation. `width` is a whole number of vectors."""
    sums = squares = splat(0)
    for i in range(0, width, LANES):
        sums += load(x + i, LANES)
    mean = total(sums) * share
    for i in range(0, width, LANES):
        offset = load(x + i, LANES) - mean
        squares += offset * offset
    return mean, f32(1) / math.sqrt(total(squares) * share + EPSILON)


@rule
def layer_norm(_: Tile, y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows) -> None:
    """`moments` keeps two numbers of each row, for the way back."""
    share = f32(1 / x.width)
    # In two loops, so that one row's square root need not end before the next row's begins.
    for row in range(y.height):
        kept = moments.data + row * moments.stride
        kept[0], kept[1] = _moments(x.data + row * x.stride, x.width, share)
    for row in range(y.height):
        kept = moments.data + row * moments.stride
        mean, scale = kept[0], kept[1]
        for i in range(0, x.width, LANES):
            unit = (load(x.data + (row * x.stride + i), LANES) - mean) * scale
            value = unit * load(weight.data + i, LANES) + load(bias.data + i, LANES)
            store(y.data + (row * y.stride + i), value, LANES)


@rule
def layer_norm_back(_: Tile, y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows) -> None:
    share = f32(1 / x.width)
    for row in range(y.height):
        kept, at, grads = (
            moments.data + row * moments.stride,
            row * x.stride,
            y.grad + row * y.stride,
        )
        mean, scale = kept[0], kept[1]
        sums = along = splat(0)
        for i in range(0, x.width, LANES):
            unit, grad = (load(x.data + (at + i), LANES) - mean) * scale, load(grads + i, LANES)
            add_to(weight.grad + i, grad * unit, LANES)
            add_to(bias.grad + i, grad, LANES)
            grad *= load(weight.data + i, LANES)
            sums, along = sums + grad, along + grad * unit
        shift, tilt = total(sums) * share, total(along) * share * scale
        for i in range(0, x.width, LANES):
            grad = load(grads + i, LANES) * load(weight.data + i, LANES) - shift
            grad -= (load(x.data + (at + i), LANES) - mean) * tilt
            add_to(x.grad + (at + i), grad * scale, LANES)


@rule
def gated_norm(_: Tile, y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows) -> None:
    share = f32(1 / x.width)
    for row in range(y.height):
        squares = splat(0)
        for i in range(0, x.width, LANES):
            opening = load(gate.data + (row * gate.stride + i), LANES)
            value = load(x.data + (row * x.stride + i), LANES) * opening * sigmoid(opening)
            store(y.data + (row * y.stride + i), value, LANES)
            squares += value * value
        scales.data[row * scales.stride] = f32(1) / math.sqrt(total(squares) * share + EPSILON)
    for row in range(y.height):
        for i in range(0, x.width, LANES):
            out, scale = y.data + (row * y.stride + i), scales.data[row * scales.stride]
            store(out, load(out, LANES) * scale * load(weight.data + i, LANES), LANES)


@rule
def gated_norm_back(_: Tile, y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows) -> None:
    share = f32(1 / x.width)
    for row in range(y.height):
        along, scale = splat(0), scales.data[row * scales.stride]
        for i in range(row * y.stride, row * y.stride + x.width, LANES):
            along += load(y.grad + i, LANES) * load(y.data + i, LANES)
        tilt = total(along) * share
        for i in range(0, x.width, LANES):
            at, gate_at = row * x.stride + i, row * gate.stride + i
            value, grad = load(x.data + at, LANES), load(y.grad + (row * y.stride + i), LANES)
            opening, slope = silu_and_slope(load(gate.data + gate_at, LANES))
            unit = value * opening * scale
            add_to(weight.grad + i, grad * unit, LANES)
            grad = (grad * load(weight.data + i, LANES) - unit * tilt) * scale
            add_to(x.grad + at, grad * opening, LANES)
            add_to(gate.grad + gate_at, grad * value * slope, LANES)
