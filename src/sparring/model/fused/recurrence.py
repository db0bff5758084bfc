"""Mamba2 along time, a position after another: its convolution, its step sizes and its scan.

A memory is indexed by seat, then match. The way forward updates it in place, and the way back is
given it as it was before. `first` has a row for each decision, which is 1 where a match begins.
"""

from sparring.kernels.rule import inline_rule, rule
from sparring.model.fused.copies import clear, move
from sparring.model.fused.functions import add_to, exp, sigmoid, silu_and_slope, softplus
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.vectors import (
    ELEMENTS,
    Pointer,
    Vector,
    load,
    prefetch,
    splat,
    store,
    total,
)

TAPS = 4


@inline_rule
def _remembered(tile: Tile, memory: Rows, match: int, seat: int) -> Pointer:
    return memory.data + (seat * tile.batch + match) * memory.width


@inline_rule
def _fetch_next(remembered: Pointer, memory: Rows) -> None:
    for i in range(memory.width, 2 * memory.width, ELEMENTS):
        prefetch(remembered + i)


@inline_rule
def _three(first: Pointer, stride: int, count: int) -> tuple[Vector, Vector, Vector]:
    return load(first, count), load(first + stride, count), load(first + 2 * stride, count)


@rule
def convolve(
    tile: Tile, y: Rows, x: Rows, taps: Rows, bias: Rows, memory: Rows, first: Rows
) -> None:
    """SiLU of the causal convolution."""
    for match in range(tile.matches):
        for seat in range(tile.seats):
            _fetch_next(_remembered(tile, memory, match, seat), memory)
            for i in range(0, x.width, ELEMENTS):
                kept, count = _remembered(tile, memory, match, seat) + i, x.width - i
                x0, x1, x2 = _three(kept, x.width, count)
                w0, w1, w2 = _three(taps.data + i, taps.stride, count)
                w3 = load(taps.data + (3 * taps.stride + i), count)
                shift = load(bias.data + i, count)
                for moment in range(match * tile.decisions, (match + 1) * tile.decisions):
                    row = moment * tile.seats + seat
                    if first.data[moment] != 0:
                        x0 = x1 = x2 = splat(0)
                    x3 = load(x.data + (row * x.stride + i), count)
                    mixed = shift + w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
                    store(y.data + (row * y.stride + i), mixed * sigmoid(mixed), ELEMENTS)
                    x0, x1, x2 = x1, x2, x3
                store(kept, x0, count)
                store(kept + x.width, x1, count)
                store(kept + 2 * x.width, x2, count)


@rule
def convolve_back(
    tile: Tile, y: Rows, x: Rows, taps: Rows, bias: Rows, memory: Rows, first: Rows
) -> None:
    for match in range(tile.matches):
        begin, end = match * tile.decisions, (match + 1) * tile.decisions
        for seat in range(tile.seats):
            for i in range(0, x.width, ELEMENTS):
                kept, count = _remembered(tile, memory, match, seat) + i, x.width - i
                x0, x1, x2 = _three(kept, x.width, count)
                w0, w1, w2 = _three(taps.data + i, taps.stride, count)
                w3 = load(taps.data + (3 * taps.stride + i), count)
                shift = load(bias.data + i, count)
                d0 = d1 = d2 = d3 = sums = splat(0)
                for moment in range(begin, end):
                    row = moment * tile.seats + seat
                    if first.data[moment] != 0:
                        x0 = x1 = x2 = splat(0)
                    x3 = load(x.data + (row * x.stride + i), count)
                    at = y.grad + (row * y.stride + i)
                    slope = silu_and_slope(shift + w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3)[1]
                    grad = load(at, ELEMENTS) * slope
                    store(at, grad, ELEMENTS)
                    d0, d1, d2, d3 = d0 + grad * x0, d1 + grad * x1, d2 + grad * x2, d3 + grad * x3
                    x0, x1, x2, sums = x1, x2, x3, sums + grad
                add_to(bias.grad + i, sums, count)
                for tap, found in enumerate((d0, d1, d2, d3)):
                    add_to(taps.grad + (tap * taps.stride + i), found, count)
                g0 = g1 = g2 = splat(0)  # the gradients of the three outputs that follow
                for moment in range(end - 1, begin - 1, -1):
                    row = moment * tile.seats + seat
                    g3 = load(y.grad + (row * y.stride + i), ELEMENTS)
                    grad = w0 * g0 + w1 * g1 + w2 * g2 + w3 * g3
                    add_to(x.grad + (row * x.stride + i), grad, count)
                    g0, g1, g2 = g1, g2, g3
                    if first.data[moment] != 0:
                        g0 = g1 = g2 = splat(0)


@rule
def step_sizes(tile: Tile, y: Rows, x: Rows, bias: Rows, log_rate: Rows, first: Rows) -> None:
    """Each head's dt, and then each head's decay, which is 0 where a match begins."""
    for i in range(0, x.width, ELEMENTS):
        count = x.width - i
        rate, shift = 0 - exp(load(log_rate.data + i, count)), load(bias.data + i, count)
        for moment in range(first.height):
            for row in range(moment * tile.seats, (moment + 1) * tile.seats):
                dt = softplus(load(x.data + (row * x.stride + i), count) + shift)
                out = y.data + (row * y.stride + i)
                store(out, dt, count)
                store(out + x.width, exp(dt * rate) * (1 - splat(first.data[moment])), count)


@rule
def step_sizes_back(y: Rows, x: Rows, bias: Rows, log_rate: Rows) -> None:
    for i in range(0, x.width, ELEMENTS):
        count, shifts, rates = x.width - i, splat(0), splat(0)
        rate, shift = 0 - exp(load(log_rate.data + i, count)), load(bias.data + i, count)
        for row in range(y.height):
            dt, decay, at = row * y.stride + i, row * y.stride + i + x.width, row * x.stride + i
            by_decay = load(y.grad + decay, count) * load(y.data + decay, count) * rate
            grad = (load(y.grad + dt, count) + by_decay) * sigmoid(load(x.data + at, count) + shift)
            add_to(x.grad + at, grad, count)
            shifts, rates = shifts + grad, rates + by_decay * load(y.data + dt, count)
        add_to(bias.grad + i, shifts, count)
        add_to(log_rate.grad + i, rates, count)


@inline_rule
def _advance(
    y: Rows, x: Rows, steps: Rows, skip: Rows, row: int, old: Pointer, new: Pointer
) -> None:
    """One position. A row of `x` is the input, b and c. Heads are whole numbers of vectors."""
    inner, heads, size = y.width, skip.width, (x.width - y.width) >> 1
    inputs, dt, i = x.data + row * x.stride, steps.data + row * steps.stride, 0
    b, c = inputs + inner, inputs + (inner + size)
    for head in range(heads):
        decay = splat(dt[heads + head])
        while i * heads < (head + 1) * inner:
            value = load(inputs + i, ELEMENTS)
            pushed, out = value * dt[head], value * skip.data[head]
            for n in range(size):
                state = load(old + (n * inner + i), ELEMENTS) * decay + pushed * b[n]
                store(new + (n * inner + i), state, ELEMENTS)
                out += state * c[n]
            store(y.data + (row * y.stride + i), out, ELEMENTS)
            i += ELEMENTS


@rule
def scan(tile: Tile, y: Rows, x: Rows, steps: Rows, skip: Rows, memory: Rows) -> None:
    for match in range(tile.matches):
        for seat in range(tile.seats):
            state = _remembered(tile, memory, match, seat)
            _fetch_next(state, memory)
            for moment in range(match * tile.decisions, (match + 1) * tile.decisions):
                _advance(y, x, steps, skip, moment * tile.seats + seat, state, state)


@inline_rule
def _retreat(
    y: Rows, x: Rows, steps: Rows, skip: Rows, row: int, old: Pointer, carried: Pointer
) -> None:
    """One position back. The new state follows `old`, and sums for b and c follow `carried`."""
    inner, heads, size = y.width, skip.width, (x.width - y.width) >> 1
    at, step, i = row * x.stride, row * steps.stride, 0
    b, c = x.data + (at + inner), x.data + (at + inner + size)
    new, sums = old + size * inner, carried + size * inner
    for head in range(heads):
        dt, decay = splat(steps.data[step + head]), splat(steps.data[step + heads + head])
        by_dt = by_decay = by_skip = splat(0)
        while i * heads < (head + 1) * inner:
            value = load(x.data + (at + i), ELEMENTS)
            grad = load(y.grad + (row * y.stride + i), ELEMENTS)
            pushed, by_pushed = value * dt, splat(0)
            for n in range(size):
                by_state = load(carried + (n * inner + i), ELEMENTS) + grad * c[n]
                store(carried + (n * inner + i), by_state * decay, ELEMENTS)
                by_pushed += by_state * b[n]
                by_decay += by_state * load(old + (n * inner + i), ELEMENTS)
                add_to(sums + n * ELEMENTS, by_state * pushed, ELEMENTS)
                by_c = grad * load(new + (n * inner + i), ELEMENTS)
                add_to(sums + (size + n) * ELEMENTS, by_c, ELEMENTS)
            add_to(x.grad + (at + i), by_pushed * dt + grad * skip.data[head], ELEMENTS)
            by_dt, by_skip, i = by_dt + by_pushed * value, by_skip + grad * value, i + ELEMENTS
        steps.grad[step + head] += total(by_dt)
        steps.grad[step + heads + head] += total(by_decay)
        skip.grad[head] += total(by_skip)
    for n in range(2 * size):
        x.grad[at + inner + n] += total(load(sums + n * ELEMENTS, ELEMENTS))
        store(sums + n * ELEMENTS, 0, ELEMENTS)


def scan_room(decisions: int, inner: int, size: int) -> int:
    """The floats that `scan_back` works in."""
    return (decisions + 2) * size * inner + 2 * size * ELEMENTS


@rule
def scan_back(
    tile: Tile, y: Rows, x: Rows, steps: Rows, skip: Rows, memory: Rows, room: Rows
) -> None:
    """States are too large to keep, so those of one seat at a time are found again."""
    floats = memory.width
    carried = room.data + (tile.decisions + 1) * floats
    for match in range(tile.matches):
        for seat in range(tile.seats):
            first_row = match * tile.decisions * tile.seats + seat
            move(room.data, _remembered(tile, memory, match, seat), floats)
            for t in range(tile.decisions):
                old = room.data + t * floats
                _advance(y, x, steps, skip, first_row + t * tile.seats, old, old + floats)
            clear(carried, room.width - (tile.decisions + 1) * floats)
            for t in range(tile.decisions - 1, -1, -1):
                row = first_row + t * tile.seats
                _retreat(y, x, steps, skip, row, room.data + t * floats, carried)
