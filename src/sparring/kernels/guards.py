"""Compiles a user's rules with a test of each index and stored number, which knows its line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from numba import types
from numba.core import cgutils, lowering, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass

is_guarding: ContextVar[bool] = ContextVar("is_guarding", default=False)


class OutOfRange(IndexError):
    """Its arguments are a file and a line."""


class NotANumber(FloatingPointError):
    """Its arguments are a file and a line."""


@contextmanager
def guarding(rules: Sequence[Any]) -> Iterator[None]:
    """In this block these rules compile anew, with guards. Afterwards they are as they were."""
    with global_compiler_lock:
        token, before = is_guarding.set(True), [rule.overloads for rule in rules]
        for rule in rules:
            rule.overloads = {}
        try:
            yield
        finally:
            is_guarding.reset(token)
            for rule, overloads in zip(rules, before, strict=True):
                rule.overloads = overloads


class _Guarded(lowering.Lower):  # type: ignore[misc]
    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        self._guard_index(value, index)
        return super().lower_getitem(resty, expr, value, index, signature)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        self._guard_index(target, index)
        if isinstance(self.typeof(value.name), types.Float):
            number = self.loadvar(value.name)
            self._raise_if(self.builder.fcmp_unordered("uno", number, number), NotANumber)
        return super().lower_setitem(target, index, value, signature)

    def _guard_index(self, indexed: Any, index: Any) -> None:
        builder, kind, index_kind = self.builder, *(self.typeof(v.name) for v in (indexed, index))
        if isinstance(kind, types.Array):
            array = self.context.make_array(kind)(self.context, builder, self.loadvar(indexed.name))
            sizes = cgutils.unpack_tuple(builder, array.shape, kind.ndim)
        elif isinstance(kind, types.BaseTuple):
            sizes = [cgutils.intp_t(len(kind))]
        else:
            return
        kinds, places = [index_kind], [self.loadvar(index.name)]
        if isinstance(index_kind, types.BaseTuple):
            kinds, places = [*index_kind], cgutils.unpack_tuple(builder, places[0], len(index_kind))
        for its_kind, place, size in zip(kinds, places, sizes, strict=False):
            if isinstance(its_kind, types.Integer):
                at = self.context.cast(builder, place, its_kind, types.intp)
                early = builder.icmp_signed("<", at, builder.neg(size))
                self._raise_if(builder.or_(early, builder.icmp_signed(">=", at, size)), OutOfRange)
            elif not isinstance(its_kind, types.SliceType):  # the axes after it are not known
                return

    def _raise_if(self, condition: Any, fault: type[Exception]) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.return_exception(fault, (self.loc.filename, self.loc.line))


@register_pass(mutates_CFG=True, analysis_only=False)
class LowerGuarded(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "sparring_guarded_lowering"
    lowering_class = _Guarded
