"""Runs a program's operations on one tile after another, forward or backward."""

from enum import IntEnum, auto

from sparring.kernels.rule import Array, inline_rule, rule
from sparring.model.fused import copies, norms, products, recurrence, relations
from sparring.model.fused.entry import entry
from sparring.model.fused.operands import Rows, Tile
from sparring.model.fused.vectors import Pointer, floats_at, flush_denormals, restore_mode


class Code(IntEnum):
    CLEAR = auto()  # a gradient, before the first operation that adds to it
    COPY = auto()
    NEIGHBOURHOOD = auto()
    LINEAR = auto()
    RECTIFIED = auto()
    LAYER_NORM = auto()
    GATED_NORM = auto()
    CONVOLVE = auto()
    STEP_SIZES = auto()
    SCAN = auto()
    WEIGH = auto()
    MIX = auto()


Tables = tuple[Array, Array, Array]  # each operation's code, operands and number
OPERANDS = 6
# An operand's columns. Offsets count floats from a region's start, and heights are of one match.
REGION, OFFSET, GRAD_REGION, GRAD_OFFSET, HEIGHT, WIDTH, STRIDE = range(7)
NOWHERE = -1  # as a GRAD_REGION
ADDRESS, PER_MATCH = range(2)  # a region's columns


@inline_rule
def _place(regions: Array, region: int, offset: int, match: int) -> Pointer:
    return floats_at(regions[region, ADDRESS]) + (match * regions[region, PER_MATCH] + offset)


@rule
def _rows(operand: Array, regions: Array, match: int, matches: int) -> Rows:
    return Rows(
        _place(regions, operand[REGION], operand[OFFSET], match),
        _place(regions, max(operand[GRAD_REGION], 0), operand[GRAD_OFFSET], match),
        operand[GRAD_REGION] != NOWHERE,
        operand[HEIGHT] * matches,
        operand[WIDTH],
        operand[STRIDE],
    )


@inline_rule
def _operands(each: Array, regions: Array, match: int, matches: int) -> tuple[Rows, ...]:
    return (
        _rows(each[0], regions, match, matches),
        _rows(each[1], regions, match, matches),
        _rows(each[2], regions, match, matches),
        _rows(each[3], regions, match, matches),
        _rows(each[4], regions, match, matches),
        _rows(each[5], regions, match, matches),
    )


@entry
def forward(tables: Tables, regions: Array, whole: Tile, begin: int, end: int) -> None:
    (codes, operands, numbers), mode = tables, flush_denormals()
    for match in range(begin, end, whole.matches):
        tile = Tile(min(whole.matches, end - match), whole.decisions, whole.seats, whole.batch)
        for index, code in enumerate(codes):
            y, a, b, c, d, e = _operands(operands[index], regions, match, tile.matches)
            if code == Code.COPY:
                copies.copy(y, a)
            elif code == Code.NEIGHBOURHOOD:
                copies.neighbourhood(tile, y, a, b)
            elif code == Code.LAYER_NORM:
                norms.layer_norm(y, a, b, c, d, numbers[index])
            elif code == Code.GATED_NORM:
                norms.gated_norm(y, a, b, c, d, numbers[index])
            elif code == Code.CONVOLVE:
                recurrence.convolve(tile, y, a, b, c, d, e)
            elif code == Code.STEP_SIZES:
                recurrence.step_sizes(tile, y, a, b, c, d)
            elif code == Code.SCAN:
                recurrence.scan(tile, y, a, b, c, d)
            elif code == Code.WEIGH:
                relations.weigh(tile, y, a, b, c, d, e)
            elif code == Code.MIX:
                relations.mix(tile, y, a, b, c)
            else:
                products.linear(y, a, b, c, code == Code.RECTIFIED)
    restore_mode(mode)


@entry
def backward(tables: Tables, regions: Array, whole: Tile, begin: int, end: int) -> None:
    (codes, operands, numbers), mode = tables, flush_denormals()
    for match in range(begin, end, whole.matches):
        tile = Tile(min(whole.matches, end - match), whole.decisions, whole.seats, whole.batch)
        for index, code in enumerate(codes):
            y, a, b, c, d, e = _operands(operands[index], regions, match, tile.matches)
            if code == Code.CLEAR:
                copies.clear(y.grad, y.height * y.stride)
            elif code == Code.COPY:
                copies.copy_back(y, a)
            elif code == Code.LAYER_NORM:
                norms.layer_norm_back(y, a, b, c, d)
            elif code == Code.GATED_NORM:
                norms.gated_norm_back(y, a, b, c, d)
            elif code == Code.CONVOLVE:
                recurrence.convolve_back(tile, y, a, b, c, d, e)
            elif code == Code.STEP_SIZES:
                recurrence.step_sizes_back(y, a, b, c)
            elif code == Code.SCAN:
                recurrence.scan_back(tile, y, a, b, c, d, e)
            elif code == Code.WEIGH:
                relations.weigh_back(tile, y, a, b, c)
            elif code == Code.MIX:
                relations.mix_back(tile, y, a, b, c)
            else:
                products.linear_back(y, a, b, c, d, e, code == Code.RECTIFIED, int(numbers[index]))
    restore_mode(mode)
