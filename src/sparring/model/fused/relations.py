"""Relational attention: the weights of each seat's edges, and the mix that they make.

A row of `qkv` is queries, keys and values, each by head. A row of weights is by head, then edge.
"""

import math

from sparring.games.interface import EDGE_PRESENT
from sparring.kernels.rule import f32, inline_rule, rule
from sparring.model.fused.copies import clear
from sparring.model.fused.functions import add_to, exp, load_column
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.products import transpose
from sparring.model.fused.vectors import (
    ELEMENTS,
    Pointer,
    Vector,
    if_less,
    load,
    local_square,
    splat,
    store,
    total,
    totals,
)
from sparring.model.layers.attention import ABSENT

Sizes = tuple[int, int, int]  # the heads, the width of one's queries, and that of an edge
USUAL_SIZES = 2, 16, 32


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
def _sizes(weights: Rows, qkv: Rows, edges: Rows) -> Sizes:
    heads = weights.width // (edges.height // weights.height)
    return heads, qkv.width // (3 * heads), edges.width


@rule
def weigh(
    tile: Tile, y: Rows, qkv: Rows, edges: Rows, bias: Rows, features: Rows, room: Rows
) -> None:
    """`bias` is the whole matrix in one row."""
    sizes = _sizes(y, qkv, edges)
    if sizes == USUAL_SIZES:
        _weigh(USUAL_SIZES, tile.seats, y, qkv, edges, bias, features, room.data)
    else:
        _weigh(sizes, tile.seats, y, qkv, edges, bias, features, room.data)


@inline_rule
def _weigh(
    sizes: Sizes,
    seats: int,
    y: Rows,
    qkv: Rows,
    edges: Rows,
    bias: Rows,
    features: Rows,
    room: Pointer,
) -> None:
    """Edges are few, so the elements of a vector of scores go across rows."""
    (heads, size, width), per_row, square = sizes, edges.height // y.height, local_square()
    scale = f32(1 / math.sqrt(size))
    clear(square, ELEMENTS * ELEMENTS)
    for top in range(0, y.height, ELEMENTS):
        count, top_seat = min(ELEMENTS, y.height - top), top % seats
        for j in range(per_row):
            flags = features.data + ((top * per_row + j) * features.stride + EDGE_PRESENT)
            absence = (load_column(flags, per_row * features.stride, count) - 1) * ABSENT
            for head in range(heads):
                seat = top_seat
                for row in range(top, top + count):
                    edge = edges.data + (row * per_row + j) * edges.stride
                    sums = _products(bias.data + head * width, edge, width)
                    if j < seats:
                        query = qkv.data + (row * qkv.stride + head * size)
                        key = query + ((j - seat) * qkv.stride + heads * size)
                        sums += _products(query, key, size) * scale
                        seat = seat + 1 if seat + 1 < seats else 0
                    store(square + (row - top) * ELEMENTS, sums, ELEMENTS)
                store(room + (head * per_row + j) * ELEMENTS, totals(square) + absence, ELEMENTS)
        for head in range(heads):
            _softmax(room + head * per_row * ELEMENTS, per_row)
        transpose(y.data + top * y.stride, y.stride, room, ELEMENTS, y.width, count)


@rule
def _softmax(scores: Pointer, count: int) -> None:
    """In place, across so many vectors."""
    most, sums = load(scores, ELEMENTS), splat(0)
    for i in range(ELEMENTS, count * ELEMENTS, ELEMENTS):
        score = load(scores + i, ELEMENTS)
        most = if_less(most, score, score, most)
    for i in range(0, count * ELEMENTS, ELEMENTS):
        odds = exp(load(scores + i, ELEMENTS) - most)
        store(scores + i, odds, ELEMENTS)
        sums += odds
    share = 1 / sums
    for i in range(0, count * ELEMENTS, ELEMENTS):
        store(scores + i, load(scores + i, ELEMENTS) * share, ELEMENTS)


@inline_rule
def _dots_back(
    one: Rows, at: int, many: Rows, first: int, size: int, grads: Pointer, count: int, scale: float
) -> None:
    """From `grads`, those of the dot products of one vector with `count` rows, times `scale`."""
    for i in range(0, size, ELEMENTS):
        own, sums = load(one.data + (at + i), size - i) * scale, splat(0)
        for j in range(count):
            other, grad = first + j * many.stride + i, grads[j]
            sums += load(many.data + other, size - i) * grad
            add_to(many.grad + other, own * grad, size - i)
        add_to(one.grad + (at + i), sums * scale, size - i)


@rule
def weigh_back(tile: Tile, y: Rows, qkv: Rows, edges: Rows, bias: Rows) -> None:
    sizes = _sizes(y, qkv, edges)
    if sizes == USUAL_SIZES:
        _weigh_back(USUAL_SIZES, tile.seats, y, qkv, edges, bias)
    else:
        _weigh_back(sizes, tile.seats, y, qkv, edges, bias)


@inline_rule
def _weigh_back(sizes: Sizes, seats: int, y: Rows, qkv: Rows, edges: Rows, bias: Rows) -> None:
    (heads, size, width), per_row = sizes, edges.height // y.height
    scale = f32(1 / math.sqrt(size))
    for row in range(y.height):
        for head in range(heads):
            at, mean = row * y.stride + head * per_row, f32(0)
            for j in range(at, at + per_row):
                mean += y.data[j] * y.grad[j]
            for j in range(at, at + per_row):
                y.grad[j] = y.data[j] * (y.grad[j] - mean)
    for first in range(0, y.height, seats):
        for row in range(first, first + seats):
            for head in range(heads):
                grads, own = (
                    y.grad + (row * y.stride + head * per_row),
                    row * per_row * edges.stride,
                )
                _dots_back(bias, head * width, edges, own, width, grads, per_row, f32(1))
                query, keys = (
                    row * qkv.stride + head * size,
                    first * qkv.stride + (heads + head) * size,
                )
                _dots_back(qkv, query, qkv, keys, size, grads, seats, scale)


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
    sizes = _sizes(weights, qkv, edges)
    if sizes == USUAL_SIZES:
        _mix(USUAL_SIZES, tile, y, weights, qkv, edges)
    else:
        _mix(sizes, tile, y, weights, qkv, edges)


@inline_rule
def _mix(sizes: Sizes, tile: Tile, y: Rows, weights: Rows, qkv: Rows, edges: Rows) -> None:
    (heads, size, width), per_row = sizes, edges.height // y.height
    inner, share = heads * size, width // heads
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
    sizes = _sizes(weights, qkv, edges)
    if sizes == USUAL_SIZES:
        _mix_back(USUAL_SIZES, tile, y, weights, qkv, edges)
    else:
        _mix_back(sizes, tile, y, weights, qkv, edges)


@inline_rule
def _mix_back(sizes: Sizes, tile: Tile, y: Rows, weights: Rows, qkv: Rows, edges: Rows) -> None:
    (heads, size, width), per_row = sizes, edges.height // y.height
    inner, share = heads * size, width // heads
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
