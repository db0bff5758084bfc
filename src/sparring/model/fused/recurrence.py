"""Mamba2 along time, a position after another: its convolution, its step sizes and its scan.

A memory is indexed by seat, then match. The way forward updates it in place, and the way back is
given it as it was before. `first` has a row for each decision, which is 1 where a match begins.
"""

from sparring.kernels.rule import inline_rule, rule
from sparring.model.fused.copies import clear, move
from sparring.model.fused.functions import (
    add_to,
    exp,
    load_column,
    sigmoid,
    silu_and_slope,
    softplus,
    store_column,
)
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.vectors import (
    ELEMENTS,
    LINE,
    Pointer,
    Vector,
    load,
    local_square,
    padded,
    prefetch,
    splat,
    store,
    total,
    totals,
)

TAPS = 4
USUAL_SIZES = 32, 8  # of a head, and of the state


@inline_rule
def _remembered(tile: Tile, memory: Rows, match: int, seat: int) -> Pointer:
    return memory.data + (seat * tile.batch + match) * memory.width


@inline_rule
def _fetch_next(remembered: Pointer, memory: Rows) -> None:
    for i in range(memory.width, 2 * memory.width, LINE):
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
    """Each head's dt, and then each head's decay, which is 0 where a match begins.

    Heads are few, so a vector's elements go across rows.
    """
    for head in range(x.width):
        rate = 0 - exp(splat(log_rate.data[head]))
        for row in range(0, y.height, ELEMENTS):
            count, out = min(ELEMENTS, y.height - row), y.data + (row * y.stride + head)
            given = load_column(x.data + (row * x.stride + head), x.stride, count)
            dt = softplus(given + bias.data[head])
            store_column(out, y.stride, dt, count)
            store_column(out + x.width, y.stride, exp(dt * rate), count)
    for moment in range(first.height):
        if first.data[moment] != 0:
            for row in range(moment * tile.seats, (moment + 1) * tile.seats):
                clear(y.data + (row * y.stride + x.width), x.width)


@rule
def step_sizes_back(y: Rows, x: Rows, bias: Rows, log_rate: Rows) -> None:
    for head in range(x.width):
        rate, shifts, rates = 0 - exp(splat(log_rate.data[head])), splat(0), splat(0)
        for row in range(0, y.height, ELEMENTS):
            count, dt, at = (
                min(ELEMENTS, y.height - row),
                row * y.stride + head,
                row * x.stride + head,
            )
            by_decay = load_column(y.grad + (dt + x.width), y.stride, count) * rate
            by_decay *= load_column(y.data + (dt + x.width), y.stride, count)
            slope = sigmoid(load_column(x.data + at, x.stride, count) + bias.data[head])
            grad = (load_column(y.grad + dt, y.stride, count) + by_decay) * slope
            store_column(
                x.grad + at, x.stride, load_column(x.grad + at, x.stride, count) + grad, count
            )
            shifts += grad
            rates += by_decay * load_column(y.data + dt, y.stride, count)
        bias.grad[head] += total(shifts)
        log_rate.grad[head] += total(rates)


@inline_rule
def _scan_sizes(y: Rows, x: Rows, skip: Rows) -> tuple[int, int]:
    """A row of `x` is the input, b and c. A head is a whole number of vectors."""
    return y.width // skip.width, (x.width - y.width) >> 1


@rule
def scan(tile: Tile, y: Rows, x: Rows, steps: Rows, skip: Rows, memory: Rows) -> None:
    sizes = _scan_sizes(y, x, skip)
    if sizes == USUAL_SIZES:
        _scan(USUAL_SIZES, tile, y, x, steps, skip, memory)
    else:
        _scan(sizes, tile, y, x, steps, skip, memory)


@inline_rule
def _scan(
    sizes: tuple[int, int], tile: Tile, y: Rows, x: Rows, steps: Rows, skip: Rows, memory: Rows
) -> None:
    (width, size), inner, heads = sizes, y.width, skip.width
    for match in range(tile.matches):
        for seat in range(tile.seats):
            states = _remembered(tile, memory, match, seat)
            _fetch_next(states, memory)
            for moment in range(match * tile.decisions, (match + 1) * tile.decisions):
                row = moment * tile.seats + seat
                inputs, step = x.data + row * x.stride, steps.data + row * steps.stride
                b, c = inputs + inner, inputs + (inner + size)
                for head in range(heads):
                    dt, decay, skipped = step[head], step[heads + head], skip.data[head]
                    for i in range(0, width, ELEMENTS):
                        column = head * width + i
                        value = load(inputs + column, ELEMENTS)
                        pushed, out = value * dt, value * skipped
                        for n in range(size):
                            kept = states + (n * inner + column)
                            state = load(kept, ELEMENTS) * decay + pushed * b[n]
                            store(kept, state, ELEMENTS)
                            out += state * c[n]
                        store(y.data + (row * y.stride + column), out, ELEMENTS)


def scan_room(decisions: int, width: int, size: int) -> int:
    """The floats that `scan_back` works in, for a head this wide."""
    return (decisions + 2) * size * width + padded(2 * size) * ELEMENTS


@rule
def scan_back(
    tile: Tile, y: Rows, x: Rows, steps: Rows, skip: Rows, memory: Rows, room: Rows
) -> None:
    width, size = _scan_sizes(y, x, skip)
    operands, sums = (y, x, steps, skip), room.data + (tile.decisions + 2) * size * width
    if (width, size) == USUAL_SIZES:
        sums = local_square() if 2 * USUAL_SIZES[1] <= ELEMENTS else sums
        _scan_back(USUAL_SIZES, tile, operands, memory, room.data, sums)
    else:
        _scan_back((width, size), tile, operands, memory, room.data, sums)


@inline_rule
def _scan_back(
    sizes: tuple[int, int],
    tile: Tile,
    operands: tuple[Rows, Rows, Rows, Rows],
    memory: Rows,
    states: Pointer,
    sums: Pointer,
) -> None:
    """States are too large to keep, so they are found again: a head's fit in the first cache."""
    (width, size), (y, x, steps, skip) = sizes, operands
    carried = states + (tile.decisions + 1) * size * width
    for match in range(tile.matches):
        for seat in range(tile.seats):
            first_row = match * tile.decisions * tile.seats + seat
            for head in range(skip.width):
                kept = _remembered(tile, memory, match, seat) + head * width
                for n in range(size):
                    move(states + n * width, kept + n * y.width, width)
                for t in range(tile.decisions):
                    row, old = first_row + t * tile.seats, states + t * size * width
                    inputs, step = x.data + row * x.stride, steps.data + (row * steps.stride + head)
                    dt, decay, b = step[0], step[skip.width], inputs + y.width
                    for i in range(0, width, ELEMENTS):
                        pushed = load(inputs + (head * width + i), ELEMENTS) * dt
                        for n in range(size):
                            state = load(old + (n * width + i), ELEMENTS) * decay + pushed * b[n]
                            store(old + ((size + n) * width + i), state, ELEMENTS)
                clear(carried, size * width)
                for t in range(tile.decisions - 1, -1, -1):
                    row, old = first_row + t * tile.seats, states + t * size * width
                    _retreat(sizes, operands, row, head, old, carried, sums)


@inline_rule
def _retreat(
    sizes: tuple[int, int],
    operands: tuple[Rows, Rows, Rows, Rows],
    row: int,
    head: int,
    old: Pointer,
    carried: Pointer,
    sums: Pointer,
) -> None:
    """One head, one position back. The new state follows `old`. `sums` are for b and c."""
    (width, size), (y, x, steps, skip) = sizes, operands
    at, step, shared = (
        row * x.stride + head * width,
        row * steps.stride + head,
        row * x.stride + y.width,
    )
    b, c, new = x.data + shared, x.data + (shared + size), old + size * width
    dt, decay, skipped = steps.data[step], steps.data[step + skip.width], skip.data[head]
    by_dt = by_decay = by_skip = splat(0)
    for n in range(2 * size):
        store(sums + n * ELEMENTS, 0, ELEMENTS)
    for i in range(0, width, ELEMENTS):
        value = load(x.data + (at + i), ELEMENTS)
        grad = load(y.grad + (row * y.stride + head * width + i), ELEMENTS)
        pushed, by_pushed, by_old = value * dt, splat(0), splat(0)
        for n in range(size):
            by_state = load(carried + (n * width + i), ELEMENTS) + grad * c[n]
            store(carried + (n * width + i), by_state * decay, ELEMENTS)
            by_pushed += by_state * b[n]
            by_old += by_state * load(old + (n * width + i), ELEMENTS)
            add_to(sums + n * ELEMENTS, by_state * pushed, ELEMENTS)
            by_c = grad * load(new + (n * width + i), ELEMENTS)
            add_to(sums + (size + n) * ELEMENTS, by_c, ELEMENTS)
        add_to(x.grad + (at + i), by_pushed * dt + grad * skipped, ELEMENTS)
        by_dt, by_decay, by_skip = (
            by_dt + by_pushed * value,
            by_decay + by_old,
            by_skip + grad * value,
        )
    steps.grad[step] += total(by_dt)
    steps.grad[step + skip.width] += total(by_decay)
    skip.grad[head] += total(by_skip)
    for n in range(0, 2 * size, ELEMENTS):
        add_to(x.grad + (shared + n), totals(sums + n * ELEMENTS), 2 * size - n)
