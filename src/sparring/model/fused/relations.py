"""Relational attention: the weights of each seat's edges, and the mix that they make.

A row of `qkv` is queries, keys and values, each by head. A row of weights is by head, then edge.
"""

import math

from sparring.games.interface import EDGE_PRESENT
from sparring.kernels.rule import f32, inline_rule, rule
from sparring.model.fused.functions import add_to, exp
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.vectors import ELEMENTS, Pointer, Vector, load, splat, store, total
from sparring.model.layers.attention import ABSENT


@inline_rule
def _products(left: Pointer, right: Pointer, count: int) -> Vector:
    """Their total is the dot product."""
    sums, i = load(left, count) * load(right, count), ELEMENTS
    while i < count:
        sums, i = sums + load(left + i, count - i) * load(right + i, count - i), i + ELEMENTS
    return sums


@inline_rule
def _add_scaled(to: Pointer, of: Pointer, factor: float, count: int) -> None:
    add_to(to, load(of, count) * factor, count)
    i = ELEMENTS
    while i < count:
        add_to(to + i, load(of + i, count - i) * factor, count - i)
        i += ELEMENTS


@inline_rule
def _sizes(weights: Rows, qkv: Rows, edges: Rows) -> tuple[int, int, int, int]:
    """The edges of a seat, the heads, the width of the queries, and that of one head's."""
    per_row = edges.height // weights.height
    heads = weights.width // per_row
    return per_row, heads, qkv.width // 3, qkv.width // (3 * heads)


@rule
def weigh(tile: Tile, y: Rows, qkv: Rows, edges: Rows, bias: Rows, features: Rows) -> None:
    """`bias` is the whole matrix in one row."""
    per_row, heads, inner, size = _sizes(y, qkv, edges)
    scale = f32(1 / math.sqrt(size))
    for first in range(0, y.height, tile.seats):
        for row in range(first, first + tile.seats):
            for head in range(heads):
                query, most = qkv.data + (row * qkv.stride + head * size), f32(-math.inf)
                scores = y.data + (row * y.stride + head * per_row)
                for j in range(per_row):
                    edge = edges.data + (row * per_row + j) * edges.stride
                    sums = _products(bias.data + head * edges.width, edge, edges.width)
                    if j < tile.seats:
                        key = qkv.data + ((first + j) * qkv.stride + inner + head * size)
                        sums += _products(query, key, size) * scale
                    present = features.data[(row * per_row + j) * features.stride + EDGE_PRESENT]
                    scores[j] = total(sums) + (present - f32(1)) * f32(ABSENT)
                    most = max(most, scores[j])
                for j in range(per_row):
                    scores[j] -= most
    for i in range(0, y.height * y.stride, ELEMENTS):
        store(y.data + i, exp(load(y.data + i, ELEMENTS)), ELEMENTS)
    for head in range(heads):
        for row in range(y.height):
            odds, sums = y.data + (row * y.stride + head * per_row), splat(0)
            for i in range(0, per_row, ELEMENTS):
                sums += load(odds + i, per_row - i)
            share = f32(1) / total(sums)
            for i in range(0, per_row, ELEMENTS):
                store(odds + i, load(odds + i, per_row - i) * share, per_row - i)


@rule
def weigh_back(tile: Tile, y: Rows, qkv: Rows, edges: Rows, bias: Rows) -> None:
    per_row, heads, inner, size = _sizes(y, qkv, edges)
    scale, width = f32(1 / math.sqrt(size)), edges.width
    for first in range(0, y.height, tile.seats):
        for row in range(first, first + tile.seats):
            for head in range(heads):
                at, query = row * y.stride + head * per_row, row * qkv.stride + head * size
                mean = total(_products(y.data + at, y.grad + at, per_row))
                for j in range(per_row):
                    grad = y.data[at + j] * (y.grad[at + j] - mean)
                    edge = (row * per_row + j) * edges.stride
                    _add_scaled(edges.grad + edge, bias.data + head * width, grad, width)
                    _add_scaled(bias.grad + head * width, edges.data + edge, grad, width)
                    if j < tile.seats:
                        key = (first + j) * qkv.stride + inner + head * size
                        _add_scaled(qkv.grad + query, qkv.data + key, grad * scale, size)
                        _add_scaled(qkv.grad + key, qkv.data + query, grad * scale, size)


@inline_rule
def _weighted_sum(
    to: Pointer, size: int, weights: Pointer, count: int, of: Pointer, stride: int
) -> None:
    for i in range(0, size, ELEMENTS):
        sums = splat(0)
        for j in range(count):
            sums += load(of + (j * stride + i), size - i) * weights[j]
        store(to + i, sums, size - i)


@rule
def mix(tile: Tile, y: Rows, weights: Rows, qkv: Rows, edges: Rows) -> None:
    """The players' values by head, and then each head's share of the edges' columns."""
    per_row, heads, inner, size = _sizes(weights, qkv, edges)
    share = edges.width // heads
    for first in range(0, y.height, tile.seats):
        for row in range(first, first + tile.seats):
            out, own = y.data + row * y.stride, edges.data + row * per_row * edges.stride
            for head in range(heads):
                by = weights.data + (row * weights.stride + head * per_row)
                values = qkv.data + (first * qkv.stride + 2 * inner + head * size)
                _weighted_sum(out + head * size, size, by, tile.seats, values, qkv.stride)
                column = head * share
                _weighted_sum(
                    out + (inner + column), share, by, per_row, own + column, edges.stride
                )


@rule
def mix_back(tile: Tile, y: Rows, weights: Rows, qkv: Rows, edges: Rows) -> None:
    per_row, heads, inner, size = _sizes(weights, qkv, edges)
    share = edges.width // heads
    for first in range(0, y.height, tile.seats):
        for row in range(first, first + tile.seats):
            for head in range(heads):
                at = row * weights.stride + head * per_row
                of_players = y.grad + (row * y.stride + head * size)
                of_edges = y.grad + (row * y.stride + inner + head * share)
                for j in range(per_row):
                    edge = (row * per_row + j) * edges.stride + head * share
                    sums = _products(of_edges, edges.data + edge, share)
                    weight = weights.data[at + j]
                    _add_scaled(edges.grad + edge, of_edges, weight, share)
                    if j < tile.seats:
                        value = (first + j) * qkv.stride + 2 * inner + head * size
                        sums += _products(of_players, qkv.data + value, size)
                        _add_scaled(qkv.grad + value, of_players, weight, size)
                    weights.grad[at + j] += total(sums)
