"""Layer norm, and Mamba2's gated RMS norm."""

import math

from sparring.kernels.rule import f32, inline_rule, rule
from sparring.model.fused.functions import add_to, sigmoid, silu_and_slope
from sparring.model.fused.operands import Rows
from sparring.model.fused.vectors import ELEMENTS, Pointer, load, splat, store, total

USUAL_WIDTH = 64


@inline_rule
def _moments(x: Pointer, width: int, share: float, eps: float) -> tuple[float, float]:
    """The mean, and one over the deviation. `width` is a whole number of vectors."""
    sums = squares = splat(0)
    for i in range(0, width, ELEMENTS):
        sums += load(x + i, ELEMENTS)
    mean = total(sums) * share
    for i in range(0, width, ELEMENTS):
        offset = load(x + i, ELEMENTS) - mean
        squares += offset * offset
    return mean, f32(1) / math.sqrt(total(squares) * share + eps)


@rule
def layer_norm(y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows, eps: float) -> None:
    """`moments` keeps two numbers of each row, for the way back."""
    if x.width == USUAL_WIDTH:
        _layer_norm(USUAL_WIDTH, y, x, weight, bias, moments, eps)
    else:
        _layer_norm(x.width, y, x, weight, bias, moments, eps)


@inline_rule
def _layer_norm(
    width: int, y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows, eps: float
) -> None:
    share = f32(1 / width)
    # In two loops, so that one row's square root need not end before the next row's begins.
    for row in range(y.height):
        kept = moments.data + row * moments.stride
        kept[0], kept[1] = _moments(x.data + row * x.stride, width, share, eps)
    for row in range(y.height):
        kept = moments.data + row * moments.stride
        mean, scale = kept[0], kept[1]
        for i in range(0, width, ELEMENTS):
            unit = (load(x.data + (row * x.stride + i), ELEMENTS) - mean) * scale
            value = unit * load(weight.data + i, ELEMENTS) + load(bias.data + i, ELEMENTS)
            store(y.data + (row * y.stride + i), value, ELEMENTS)


@rule
def layer_norm_back(y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows) -> None:
    if x.width == USUAL_WIDTH:
        _layer_norm_back(USUAL_WIDTH, y, x, weight, bias, moments)
    else:
        _layer_norm_back(x.width, y, x, weight, bias, moments)


@inline_rule
def _layer_norm_back(width: int, y: Rows, x: Rows, weight: Rows, bias: Rows, moments: Rows) -> None:
    share = f32(1 / width)
    for row in range(y.height):
        kept = moments.data + row * moments.stride
        at, grads = row * x.stride, y.grad + row * y.stride
        mean, scale = kept[0], kept[1]
        sums = along = splat(0)
        for i in range(0, width, ELEMENTS):
            unit = (load(x.data + (at + i), ELEMENTS) - mean) * scale
            grad = load(grads + i, ELEMENTS)
            add_to(weight.grad + i, grad * unit, ELEMENTS)
            add_to(bias.grad + i, grad, ELEMENTS)
            grad *= load(weight.data + i, ELEMENTS)
            sums, along = sums + grad, along + grad * unit
        shift, tilt = total(sums) * share, total(along) * share * scale
        for i in range(0, width, ELEMENTS):
            grad = load(grads + i, ELEMENTS) * load(weight.data + i, ELEMENTS) - shift
            grad -= (load(x.data + (at + i), ELEMENTS) - mean) * tilt
            add_to(x.grad + (at + i), grad * scale, ELEMENTS)


@rule
def gated_norm(y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows, eps: float) -> None:
    if x.width == USUAL_WIDTH:
        _gated_norm(USUAL_WIDTH, y, x, gate, weight, scales, eps)
    else:
        _gated_norm(x.width, y, x, gate, weight, scales, eps)


@inline_rule
def _gated_norm(
    width: int, y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows, eps: float
) -> None:
    share = f32(1 / width)
    for row in range(y.height):
        squares = splat(0)
        for i in range(0, width, ELEMENTS):
            opening = load(gate.data + (row * gate.stride + i), ELEMENTS)
            value = load(x.data + (row * x.stride + i), ELEMENTS) * opening * sigmoid(opening)
            store(y.data + (row * y.stride + i), value, ELEMENTS)
            squares += value * value
        scales.data[row * scales.stride] = f32(1) / math.sqrt(total(squares) * share + eps)
    for row in range(y.height):
        for i in range(0, width, ELEMENTS):
            out, scale = y.data + (row * y.stride + i), scales.data[row * scales.stride]
            store(out, load(out, ELEMENTS) * scale * load(weight.data + i, ELEMENTS), ELEMENTS)


@rule
def gated_norm_back(y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows) -> None:
    if x.width == USUAL_WIDTH:
        _gated_norm_back(USUAL_WIDTH, y, x, gate, weight, scales)
    else:
        _gated_norm_back(x.width, y, x, gate, weight, scales)


@inline_rule
def _gated_norm_back(width: int, y: Rows, x: Rows, gate: Rows, weight: Rows, scales: Rows) -> None:
    share = f32(1 / width)
    for row in range(y.height):
        along, scale = splat(0), scales.data[row * scales.stride]
        for i in range(row * y.stride, row * y.stride + width, ELEMENTS):
            along += load(y.grad + i, ELEMENTS) * load(y.data + i, ELEMENTS)
        tilt = total(along) * share
        for i in range(0, width, ELEMENTS):
            at, gate_at = row * x.stride + i, row * gate.stride + i
            value, grad = load(x.data + at, ELEMENTS), load(y.grad + (row * y.stride + i), ELEMENTS)
            opening, slope = silu_and_slope(load(gate.data + gate_at, ELEMENTS))
            unit = value * opening * scale
            add_to(weight.grad + i, grad * unit, ELEMENTS)
            grad = (grad * load(weight.data + i, ELEMENTS) - unit * tilt) * scale
            add_to(x.grad + at, grad * opening, ELEMENTS)
            add_to(gate.grad + gate_at, grad * value * slope, ELEMENTS)
