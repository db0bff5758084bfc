"""Operations that only move numbers."""

import math

from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT
from sparring.kernels.rule import f32, inline_rule, rule
from sparring.model.fused.functions import add_to
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.vectors import ELEMENTS, Pointer, load, store


@inline_rule
def move(to: Pointer, of: Pointer, count: int) -> None:
    for i in range(0, count, ELEMENTS):
        store(to + i, load(of + i, count - i), count - i)


@rule
def clear(floats: Pointer, count: int) -> None:
    for i in range(0, count, ELEMENTS):
        store(floats + i, 0, count - i)


@rule
def copy(y: Rows, x: Rows) -> None:
    for row in range(y.height):
        move(y.data + row * y.stride, x.data + row * x.stride, y.width)


@rule
def copy_back(y: Rows, x: Rows) -> None:
    for row in range(y.height if x.learns else 0):
        for i in range(0, y.width, ELEMENTS):
            grad = load(y.grad + (row * y.stride + i), y.width - i)
            add_to(x.grad + (row * x.stride + i), grad, y.width - i)


@rule
def neighbourhood(tile: Tile, y: Rows, tokens: Rows, edges: Rows) -> None:
    """What `sparring.model.layers.neighbourhood` gives. It has no way back."""
    seats, per_row = tile.seats, edges.height // y.height
    for first in range(0, y.height, seats):
        for row in range(first, first + seats):
            own, nearest, least = edges.data + row * per_row * edges.width, 0, f32(math.inf)
            for other in range(seats):
                edge = own + other * edges.width
                if first + other != row and edge[EDGE_PRESENT] != 0 and edge[EDGE_DISTANCE] < least:
                    nearest, least = other, edge[EDGE_DISTANCE]
            out, width = y.data + row * y.stride, tokens.width
            move(out, tokens.data + row * width, width)
            move(out + width, tokens.data + (first + nearest) * width, width)
            move(out + 2 * width, own + nearest * edges.width, edges.width)
            rest = (per_row - seats) * edges.width
            move(out + (2 * width + edges.width), own + seats * edges.width, rest)
