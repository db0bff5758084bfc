"""One step of the optimiser: the mean gradient, its clipping, and then Adam's or Muon's update.

Shapes: R the longer side of a matrix, C the shorter.
"""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.rule import Array, f32, rule
from sparring.model.fused.copies import clear
from sparring.model.fused.entry import bound, entry, takes
from sparring.model.fused.functions import add_to
from sparring.model.fused.products import multiply, transpose
from sparring.model.fused.vectors import (
    ELEMENTS,
    FLOATS,
    VECTOR,
    Pointer,
    call,
    floats_at,
    flush_denormals,
    instruction,
    load,
    padded,
    restore_mode,
    splat,
    store,
    total,
)
from sparring.training.adam import BETAS, EPSILON, Adam
from sparring.training.muon import ADAM_STEP, CUBIC, LINEAR, MOMENTUM, QUINTIC, Muon, Spread

WIDEST = 256  # of a hidden matrix's shorter side; torch spreads larger ones over more threads
JOBS = 2
SHARED_FROM = 2e7  # multiplies, below which waking a second thread takes longer than it saves
# A parameter's line of the table. SQUARES and STEP are 0 for Muon.
_DATA, _MEAN, _MOMENTUM, _SQUARES, _STEP, _ROWS, _COLUMNS = range(7)
_FIRST_BETA, _SECOND_BETA = BETAS


def descends(parameters: Sequence[Tensor], matrices: Sequence[Tensor]) -> bool:
    plain = all(takes(each) and each.is_contiguous() for each in parameters)
    return plain and all(min(each.shape) <= WIDEST for each in matrices)


class Descent:
    """Of these parameters, in place, with the moments that `adam` and `muon` hold."""

    def __init__(self, parameters: Sequence[Tensor], adam: Adam, muon: Muon) -> None:
        self._parameters, self._iterations = parameters, muon.iterations
        self._means = [torch.zeros(each.numel()) for each in parameters]
        jobs, costs, room = [list[int]() for _ in range(JOBS)], [0] * JOBS, 0
        self._table, work = np.zeros((len(parameters), 7), np.int64), []
        for line, each, mean in zip(self._table, parameters, self._means, strict=True):
            line[_MEAN] = mean.data_ptr()
            if each in muon.momenta:
                line[_MOMENTUM], line[_ROWS:] = muon.momenta[each].data_ptr(), each.shape
                short, long = sorted(each.shape)
                room = max(room, (2 * long + 3 * short + 1) * padded(short))
                work.append(muon.iterations * short * short * (2 * long + short))
            else:
                own = adam.moments_of(each)
                names = "exp_avg", "exp_avg_sq", "step"
                line[_MOMENTUM:] = *(own[name].data_ptr() for name in names), 1, each.numel()
                work.append(100 * each.numel())
        shared = sum(work) >= SHARED_FROM
        for number in sorted(range(len(work)), key=lambda number: -work[number]):
            least = costs.index(min(costs)) if shared else 0
            jobs[least].append(number)
            costs[least] += work[number]
        self._rooms = [torch.zeros(room) for _ in jobs]
        self._average = bound(_average, self._table, then=(self._table,))
        self._jobs = [
            bound(
                _descend, self._table, np.array(job, np.int64), own.data_ptr(), then=(0.0, 0.0, 0)
            )
            for job, own in zip(jobs, self._rooms, strict=True)
            if job
        ]

    def step(self, grads: Array, max_norm: float, learning_rate: float, spread: Spread) -> None:
        """`grads` has a row of addresses for each share, with 0 for none."""
        self._table[:, _DATA] = [each.data_ptr() for each in self._parameters]
        scale = min(max_norm / (self._average(grads) + 1e-6), 1.0)
        settings = repeat((scale, learning_rate, self._iterations), len(self._jobs))
        list((spread if self._jobs[1:] else map)(lambda job, own: job(*own), self._jobs, settings))


@instruction(VECTOR, VECTOR)
def _root(builder: Any, vector: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{ELEMENTS}f32", FLOATS, vector)


@entry
def _average(table: Array, grads: Array) -> float:
    """Returns the norm of all the means."""
    squares, mode = 0.0, flush_denormals()
    for number in range(len(table)):
        size, sums = table[number, _ROWS] * table[number, _COLUMNS], splat(0)
        for i in range(0, size, ELEMENTS):
            mean = splat(0)
            for share in range(len(grads)):
                if grads[share, number]:
                    mean += load(floats_at(grads[share, number]) + i, size - i)
            mean /= len(grads)
            store(floats_at(table[number, _MEAN]) + i, mean, size - i)
            sums += mean * mean
        squares += total(sums)
    restore_mode(mode)
    return math.sqrt(squares)


@entry
def _descend(
    table: Array, job: Array, room: int, scale: float, rate: float, iterations: int
) -> None:
    mode = flush_denormals()
    for at in range(len(job)):
        if table[job[at], _STEP]:
            _adam(table[job[at]], f32(scale), rate)
        else:
            _muon(table[job[at]], floats_at(room), f32(scale), rate, iterations)
    restore_mode(mode)


@rule
def _adam(line: Array, scale: float, rate: float) -> None:
    steps, size = floats_at(line[_STEP]), line[_COLUMNS]
    steps[0] += f32(1)
    stride = f32(-rate / (1 - math.pow(_FIRST_BETA, steps[0])))
    correction = f32(1 / math.sqrt(1 - math.pow(_SECOND_BETA, steps[0])))
    firsts, seconds = floats_at(line[_MOMENTUM]), floats_at(line[_SQUARES])
    for i in range(0, size, ELEMENTS):
        grad = load(floats_at(line[_MEAN]) + i, size - i) * scale
        first = _FIRST_BETA * load(firsts + i, size - i) + (1 - _FIRST_BETA) * grad
        second = _SECOND_BETA * load(seconds + i, size - i) + (1 - _SECOND_BETA) * grad * grad
        store(firsts + i, first, size - i)
        store(seconds + i, second, size - i)
        step = stride * first / (_root(second) * correction + EPSILON)
        add_to(floats_at(line[_DATA]) + i, step, size - i)


@rule
def _muon(line: Array, room: Pointer, scale: float, rate: float, iterations: int) -> None:
    """The matrix is held upright, RC, since its Gram matrix then needs no transpose."""
    rows, columns, direction = line[_ROWS], line[_COLUMNS], floats_at(line[_MEAN])
    size, momentum, squares = rows * columns, floats_at(line[_MOMENTUM]), splat(0)
    for i in range(0, size, ELEMENTS):
        grad = load(direction + i, size - i) * scale
        kept = MOMENTUM * load(momentum + i, size - i) + (1 - MOMENTUM) * grad
        store(momentum + i, kept, size - i)
        ahead = MOMENTUM * kept + (1 - MOMENTUM) * grad
        store(direction + i, ahead, size - i)
        squares += ahead * ahead
    long, short = max(rows, columns), min(rows, columns)
    stride = -(-short // ELEMENTS) * ELEMENTS
    x, spare = room, room + long * stride
    gram = spare + long * stride
    partial, factor, zeros = (
        gram + short * stride,
        gram + 2 * short * stride,
        gram + 3 * short * stride,
    )
    clear(x, long * stride if stride > short else 0)
    clear(zeros, stride)
    _combine(
        direction,
        size,
        direction,
        size,
        (1, size),
        f32(1 / (math.sqrt(total(squares)) + 1e-12)),
        False,
    )
    if rows < columns:
        transpose(x, stride, direction, columns, rows, columns)
    else:
        _combine(x, stride, direction, columns, (rows, columns), f32(1), False)
    for _ in range(iterations):
        none, square = (zeros, 0), (short, short, short)
        multiply(
            (gram, stride), none, (x, 1, stride), (x, stride), (short, long, short), False, x, False
        )
        _combine(partial, stride, gram, stride, (short, stride), f32(QUINTIC), False)
        for at in range(short):
            partial[at * stride + at] += f32(CUBIC)
        multiply(
            (factor, stride), none, (gram, stride, 1), (partial, stride), square, False, x, False
        )
        for at in range(short):
            factor[at * stride + at] += f32(LINEAR)
        shape = long, short, short
        multiply((spare, stride), none, (x, stride, 1), (factor, stride), shape, False, x, False)
        x, spare = spare, x
    if rows < columns:
        transpose(direction, columns, x, stride, columns, rows)
        x, stride = direction, columns
    step = f32(-rate * ADAM_STEP * math.sqrt(long))
    _combine(floats_at(line[_DATA]), columns, x, stride, (rows, columns), step, True)


@rule
def _combine(
    to: Pointer, to_stride: int, of: Pointer, stride: int, shape: Any, factor: float, adds: bool
) -> None:
    """`to` becomes a multiple of `of`, or gains one."""
    rows, columns = shape
    for row in range(rows):
        for i in range(0, columns, ELEMENTS):
            place, count = to + (row * to_stride + i), columns - i
            own = load(of + (row * stride + i), count) * factor
            store(place, load(place, count) + own if adds else own, count)
