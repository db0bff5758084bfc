"""Lets a rule work on several rows of an array at once, one in each element of a vector.

    for seats in groups(ships):
        x, y = take_row(ships, (seats,), ("x", "y"))
        put_row(ships, (seats,), (where(x < ZERO, ZERO, x), y))

On a CPU, `seats` is eight indices, and `x` eight floats. On CUDA, whose threads do that already,
they are one index and one float, and each function here is the plain thing that its name says.
So annotations name single numbers. Vectors have arithmetic, comparisons, `&`, `|`, `abs`, `min`,
`max` and `math.sqrt`, and can index a tuple of floats. `if`, `and` and `or` will not compile.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model

from sparring.kernels.rule import Array
from sparring.kernels.vectors import (
    INT,
    INTS,
    MASK,
    WIDTH,
    Simd,
    call_llvm,
    common,
    pack,
    shuffle,
    typed,
)

Value = TypeVar("Value")
Index = tuple[int, ...]


def groups(array: Array) -> Iterable[int]:
    """Its rows, in order. Elements past the last row repeat it, so they compute and store the same.

    An array with CUDA's strides goes a row at a time on a CPU too, so that tests can compare both.
    """
    _only_in_rules()


def group_size(group: int) -> int:
    """The most rows that such a group holds."""
    _only_in_rules()


def among(group: int, chosen: bool) -> Iterable[int]:
    """The chosen rows of a group, one at a time and in order."""
    _only_in_rules()


def pick(values: float, row: int) -> float:
    """Of a group's values, that of a row that `among` gave."""
    _only_in_rules()


def anywhere(condition: bool) -> bool:
    return condition


def where(condition: bool, chosen: Value, otherwise: Value | float) -> Value:
    """If `chosen` is a tuple, `otherwise` is one as well, or a number for each of its places."""
    if isinstance(chosen, tuple) and not isinstance(otherwise, tuple):
        otherwise = cast(Value, (otherwise,) * len(chosen))
    return chosen if condition else cast(Value, otherwise)


def round_down(value: float) -> float:
    return value // 1


def take(array: Array, index: Index) -> Any:
    """A number from each row. As below, arrays are float32 or int32, and no index is negative."""
    _only_in_rules()


def take_row(array: Array, index: Index, columns: tuple[Any, ...]) -> Any:
    """A tuple of the first columns of each row, one for each item of `columns`."""
    _only_in_rules()


def put_row(array: Array, index: Index, values: tuple[float, ...]) -> None:
    """Set the first columns of each row."""
    _only_in_rules()


def _only_in_rules() -> NoReturn:
    raise TypeError("only a compiled rule can work with vectors")


def _compiles(function: Any, typer: Callable[..., Any]) -> Callable[[Any], Any]:
    typed(function, typer)
    register: Callable[[Any], Any] = lower_builtin(function, types.VarArg(types.Any))
    return register


class _Loop(types.SimpleIteratorType):  # type: ignore[misc]
    """Over groups, from `state` up to `bound`. Or over rows: `bound` plus each bit of `state`."""


_GROUPS, _ROWS = _Loop("groups", INTS), _Loop("rows", types.intp)
_RANGE = types.range_state64_type


@register_model(_Loop)
class _LoopModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Loop) -> None:
        members = [("state", types.EphemeralPointer(types.int32)), ("bound", types.int32)]
        super().__init__(manager, kind, members)


def _loop(context: Any, builder: Any, kind: Any, *members: Any) -> Any:
    if kind == _RANGE:
        members = (*members, cgutils.intp_t(1))
    else:
        members = (cgutils.alloca_once_value(builder, members[0]), members[1])
    return cgutils.make_anonymous_struct(builder, members, context.get_value_type(kind))


@lower_builtin("iternext", _Loop)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next(_: Any, builder: Any, signature: Any, operands: Any, result: Any) -> None:
    place, bound = cgutils.unpack_tuple(builder, operands[0], 2)
    state = builder.load(place)
    if signature.args[0] == _GROUPS:
        last = builder.sub(bound, INT(1))
        rows = [builder.add(state, INT(element)) for element in range(WIDTH)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        result.set_valid(builder.icmp_signed("<", state, bound))
        result.yield_(pack(builder, rows))
        builder.store(builder.add(state, INT(WIDTH)), place)
    else:
        row = builder.add(bound, builder.cttz(state, cgutils.false_bit))
        result.set_valid(builder.icmp_signed("!=", state, INT(0)))
        result.yield_(builder.zext(row, cgutils.intp_t))
        builder.store(builder.and_(state, builder.sub(state, INT(1))), place)


def _type_groups(context: Any, array: Any) -> Any:
    in_vectors = context is cpu_target.typing_context and array.layout == "C"
    return (_GROUPS if in_vectors else _RANGE)(array)


@_compiles(groups, _type_groups)
def _groups(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, operands[0])
    count = builder.extract_value(array.shape, 0)
    if signature.return_type == _GROUPS:
        count = builder.trunc(count, INT)
    return _loop(context, builder, signature.return_type, count.type(0), count)


@_compiles(group_size, lambda _, group: types.intp(group))
def _group_size(_: Any, __: Any, signature: Any, ___: Any) -> Any:
    return cgutils.intp_t(WIDTH if signature.args[0] == INTS else 1)


def _type_among(_: Any, group: Any, chosen: Any) -> Any:
    return _ROWS(INTS, MASK) if group == INTS else _RANGE(types.intp, types.boolean)


@_compiles(among, _type_among)
def _among(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    group, chosen = operands
    if signature.return_type == _RANGE:
        stop = builder.add(group, builder.zext(chosen, group.type))
        return _loop(context, builder, _RANGE, group, stop)
    first, last = (builder.extract_element(group, INT(element)) for element in (0, WIDTH - 1))
    unrepeated = builder.sub(builder.shl(INT(2), builder.sub(last, first)), INT(1))
    return _loop(context, builder, _ROWS, builder.and_(_bits(builder, chosen), unrepeated), first)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), INT)


def _type_pick(_: Any, values: Any, row: Any) -> Any:
    return (values.dtype if isinstance(values, Simd) else values)(values, types.intp)


@_compiles(pick, _type_pick)
def _pick(_: Any, builder: Any, signature: Any, operands: Any) -> Any:
    values, row = operands
    if not isinstance(signature.args[0], Simd):
        return values
    return builder.extract_element(values, builder.and_(row, row.type(WIDTH - 1)))


def _condition(kind: Any) -> Any:
    return MASK if kind == MASK else types.boolean


@_compiles(anywhere, lambda _, condition: types.boolean(_condition(condition)))
def _anywhere(_: Any, builder: Any, signature: Any, operands: Any) -> Any:
    if signature.args[0] != MASK:
        return operands[0]
    return builder.icmp_signed("!=", _bits(builder, operands[0]), INT(0))


def _type_where(context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    sides = [side if isinstance(side, types.BaseTuple) else [side] for side in (chosen, otherwise)]
    kind = context.unify_types(*sides[0], *sides[1])
    if condition == MASK and not isinstance(kind, Simd):
        kind = common(INTS, kind) or common(Simd(types.float32), kind)
    if kind is None:
        return None
    chosen, otherwise = (
        types.UniTuple(kind, len(side)) if isinstance(side, types.BaseTuple) else kind
        for side in (chosen, otherwise)
    )
    return chosen(_condition(condition), chosen, otherwise) if otherwise in (chosen, kind) else None


@_compiles(where, _type_where)
def _where(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    (condition, chosen, otherwise), kind = operands, signature.return_type
    if not isinstance(kind, types.BaseTuple):
        return builder.select(condition, chosen, otherwise)
    others = [otherwise] * len(kind)
    if signature.args[2] == kind:
        others = cgutils.unpack_tuple(builder, otherwise)
    pairs = zip(cgutils.unpack_tuple(builder, chosen), others, strict=True)
    return context.make_tuple(builder, kind, [builder.select(condition, *pair) for pair in pairs])


@_compiles(round_down, lambda _, value: value(value))
def _round_down(_: Any, builder: Any, __: Any, operands: Any) -> Any:
    return call_llvm("floor", builder, operands[0])


class _Rows:
    """Emits the loads and stores of the rows that an index names, one for each element of a vector.

    Columns move four at a time where they can: a gather or a scatter costs several times as much.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, operands: Any) -> None:
        self._context, self._builder, self._kind = context, builder, signature.args[0]
        self._array = context.make_array(self._kind)(context, builder, operands[0])
        self._in_vectors = INTS in signature.args[1].types
        index = cgutils.unpack_tuple(builder, operands[1])
        parts = list(zip(index, signature.args[1], strict=True))
        elements = range(WIDTH if self._in_vectors else 1)
        self._indices = [[self._part(*part, element) for part in parts] for element in elements]

    def take(self, *column: int) -> Any:
        values = [self._builder.load(place) for place in self._places(*column)]
        return pack(self._builder, values) if self._in_vectors else values[0]

    def take_row(self, count: int) -> list[Any]:
        builder, columns = self._builder, []
        for column in self._fours(count):
            rows = [builder.load(place, align=4) for place in self._places_of_four(column)]
            pairs = [shuffle(builder, rows[row], rows[row + 4], range(WIDTH)) for row in range(4)]
            columns += _transposed(builder, pairs)
        return columns + [self.take(column) for column in range(len(columns), count)]

    def put_row(self, columns: list[Any]) -> None:
        builder, fours = self._builder, self._fours(len(columns))
        for column in fours:
            pairs = _transposed(builder, columns[column : column + 4])
            for row, place in enumerate(self._places_of_four(column)):
                pair, half = pairs[row % 4], row - row % 4
                builder.store(shuffle(builder, pair, pair, range(half, half + 4)), place, align=4)
        for column in range(4 * len(fours), len(columns)):
            values = columns[column]
            for row, place in enumerate(self._places(column)):
                value = builder.extract_element(values, INT(row)) if self._in_vectors else values
                builder.store(value, place)

    def _fours(self, count: int) -> range:
        return range(0, count - 3 if self._in_vectors and self._kind.layout == "C" else 0, 4)

    def _part(self, value: Any, kind: Any, element: int) -> Any:
        builder = self._builder
        if kind == INTS:
            return builder.zext(builder.extract_element(value, INT(element)), cgutils.intp_t)
        return self._context.cast(builder, value, kind, types.intp)

    def _places(self, *column: int) -> list[Any]:
        array = self._context, self._builder, self._kind, self._array
        last, check = list(map(cgutils.intp_t, column)), self._context.enable_boundscheck
        return [cgutils.get_item_pointer(*array, at + last, False, check) for at in self._indices]

    def _places_of_four(self, column: int) -> list[Any]:
        four = ir.VectorType(self._context.get_value_type(self._kind.dtype), 4).as_pointer()
        return [self._builder.bitcast(place, four) for place in self._places(column)]


def _transposed(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    """Each half of these four vectors, as a matrix of its own."""

    def mixed(first: Any, second: Any, *picks: int) -> Any:
        return shuffle(builder, first, second, [*picks, *(each + 4 for each in picks)])

    a, b, c, d = vectors
    low = mixed(a, b, 0, 8, 1, 9), mixed(c, d, 0, 8, 1, 9)
    high = mixed(a, b, 2, 10, 3, 11), mixed(c, d, 2, 10, 3, 11)
    return [
        mixed(*half, *picks) for half in (low, high) for picks in ((0, 1, 8, 9), (2, 3, 10, 11))
    ]


def _taken(array: Any, index: Any) -> Any:
    return Simd(array.dtype) if INTS in index.types else array.dtype


@_compiles(take, lambda _, array, index: _taken(array, index)(array, index))
def _take(*call: Any) -> Any:
    return _Rows(*call).take()


def _type_take_row(_: Any, array: Any, index: Any, columns: Any) -> Any:
    return types.UniTuple(_taken(array, index), len(columns))(array, index, columns)


@_compiles(take_row, _type_take_row)
def _take_row(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    kind, rows = signature.return_type, _Rows(context, builder, signature, operands)
    return context.make_tuple(builder, kind, rows.take_row(len(kind)))


def _type_put_row(_: Any, array: Any, index: Any, values: Any) -> Any:
    return types.none(array, index, types.UniTuple(_taken(array, index), len(values)))


@_compiles(put_row, _type_put_row)
def _put_row(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    _Rows(context, builder, signature, operands).put_row(cgutils.unpack_tuple(builder, operands[2]))
    return context.get_dummy_value()
