"""Runs a per-match rule over every match, on CPU threads or on CUDA, in place on tensors."""

import functools
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from numba.core.registry import CPUDispatcher

from sparring.core.devices import Backend
from sparring.kernels import cubin, driver
from sparring.kernels.cache import kept
from sparring.kernels.compiler import KernelCompiler, Rule, Shapes, fixing, shapes_of
from sparring.kernels.faults import explaining
from sparring.kernels.guards import guarding
from sparring.kernels.parameters import kinds
from sparring.kernels.rule import COMPILED
from sparring.kernels.shares import Shares, claim, stays
from sparring.kernels.sources import reached, reaches_users, rule_digest

MATCHES_PER_THREAD = 128  # fewer finish before a second thread would have woken
MATCHES_PER_CLAIM = 16

# The loops below are templates: each Kernel copies them, with these names bound.
_rule: Any = None
_fix: Any = None
cuda: Any = None

Launches = list[tuple["Kernel", tuple[int, tuple[Any, ...]]]]  # each with its count and arguments
_listed: ContextVar[Launches | None] = ContextVar("listed", default=None)

# As `Kernel.bind`, on a CPU. The last is in force, on every thread.
Binder = Callable[["Kernel", int, tuple[Any, ...]], Callable[[], None]]
_binders: list[Binder] = []


@contextmanager
def binding_users_rules(binder: Binder) -> Iterator[None]:
    _binders.append(binder)
    try:
        yield
    finally:
        _binders.pop()


def has_binder() -> bool:
    return bool(_binders)


@contextmanager
def dry_run() -> Iterator[Launches]:
    """Kernels that are bound in this block are listed, and neither compile nor run."""
    launches: Launches = []
    token = _listed.set(launches)
    try:
        yield launches
    finally:
        _listed.reset(token)


def _cpu_loop(table: Any, own: int, arguments: tuple[Any, ...]) -> None:
    """A thread's own span comes first, since its cache holds those matches from the last launch."""
    threads, more = len(table) - 1, True
    while more:
        done = 0
        for turn in range(threads):
            span = table[(own + turn) % threads]
            first, last = claim(span, MATCHES_PER_CLAIM)
            while first < last:
                for match in range(first, last):
                    _rule(match, *_fix(arguments))
                done += last - first
                first, last = claim(span, MATCHES_PER_CLAIM)
        more = stays(table, own, done)


def _cuda_loop(count: int, arguments: tuple[Any, ...]) -> None:
    match = cuda.grid(1)
    if match < count:
        _rule(match, *arguments)


class _CpuLoop(CPUDispatcher):  # type: ignore[misc]
    guarded = False

    def compile(self, signature: Any) -> Any:
        rule = self.py_func.__globals__["_rule"]
        anew = (each for each in reached(rule) if isinstance(each, Rule) and reaches_users(each))
        with explaining(rule, "the CPU"), guarding([*anew]) if self.guarded else nullcontext():
            return super().compile(signature)


class Kernel:
    """A rule of the form `rule(match, *arguments)`, compiled on first use."""

    def __init__(
        self, rule: Callable[..., None], shapes: Shapes = (), guards: bool = False
    ) -> None:
        self.rule, self._shapes, self._guards = rule, shapes, guards
        self._loaded: dict[Any, Any] = {}
        self._fitted: dict[Shapes, Kernel] = {}

    def fitted_to(self, first: Any) -> "Kernel":
        """A kernel that is faster on a CPU, since the shapes in its first argument are compiled in.

        It must be given those shapes, but for the first dimensions. Each fit is a compile.
        """
        shapes = shapes_of(first)
        return self._fitted.setdefault(shapes, Kernel(self.rule, shapes))

    @functools.cached_property
    def guarded(self) -> "Kernel":
        """A slower one for a CPU, which raises at a user's wrong index or NaN."""
        return Kernel(self.rule, guards=True)

    @functools.cached_property
    def runs_users_rules(self) -> bool:
        return reaches_users(self.rule)

    def bind(self, backend: Backend, count: int, *arguments: Any) -> Callable[[], None]:
        """Return a call that runs matches 0 to `count` - 1 on these tensors, as often as wanted.

        Arguments are tensors, numpy scalars, or named tuples of either.
        """
        if (launches := _listed.get()) is not None:
            launches.append((self, (count, arguments)))
        if count == 0 or launches is not None:
            return lambda: None
        if _binders and not backend.cuda and self.runs_users_rules:
            return _binders[-1](self, count, arguments)
        if backend.cuda and backend.device.type == "cpu":
            return self._bind_simulated(count, arguments)
        if backend.cuda:
            return self._bind_cuda(backend.device, count, arguments)
        arrays = map_tensors(arguments, torch.Tensor.numpy)
        among = functools.cache(functools.partial(self.shares, arrays, 0, count))
        most = max(1, count // MATCHES_PER_THREAD)
        return lambda: among(min(torch.get_num_threads(), most)).launch()

    def shares(self, arrays: tuple[Any, ...], first: int, last: int, threads: int) -> Shares:
        loop = self.cpu
        return Shares(lambda table, own: loop(table, own, arrays), first, last, threads)

    def run_on_cpu(self, first: int, last: int, arrays: tuple[Any, ...]) -> None:
        """On this thread alone."""
        self.shares(arrays, first, last, 1).launch()

    def _bind_cuda(
        self, device: torch.device, count: int, arguments: tuple[Any, ...]
    ) -> Callable[[], None]:
        everything = count, arguments
        key = device, kinds(everything)
        if key not in self._loaded:
            capability = torch.cuda.get_device_capability(device)
            code = cubin.machine_code(self.name, self.cuda_loop, everything, capability)
            self._loaded[key] = driver.load(code, self.name, device)
        return driver.launcher(self._loaded[key], device, count, everything)

    def _bind_simulated(self, count: int, arguments: tuple[Any, ...]) -> Callable[[], None]:
        cuda, arrays = cubin.import_cuda(), map_tensors(arguments, torch.Tensor.numpy)
        self.run_on_cpu(0, 0, arrays)  # compile now, or the simulator's threads fight for the GIL

        def compiled_rule(match: int, *arguments: Any) -> None:
            """The simulator's loop is Python, which cannot call a rule."""
            self.run_on_cpu(match, match + 1, arguments)

        loop = cuda.jit(self._copy(_cuda_loop, cuda=cuda, _rule=compiled_rule))
        return lambda: loop[-(-count // driver.BLOCK), driver.BLOCK](count, arrays)

    @functools.cached_property
    def cpu(self) -> Any:
        function = self._copy(_cpu_loop, _fix=fixing(self._shapes))
        loop = _CpuLoop(function, targetoptions=COMPILED, pipeline_class=KernelCompiler)
        loop.guarded = self._guards
        return kept(loop)

    def cuda_loop(self) -> types.FunctionType:
        return self._copy(_cuda_loop, cuda=cubin.import_cuda())

    @functools.cached_property
    def name(self) -> str:
        # numba's cache is keyed on a function's name and its own file, so it would not notice a
        # change in the rules. A digest of them in the name does.
        return (
            f"{self.rule.__name__}_{rule_digest(self.rule, self._shapes)}"
            + "_guarded" * self._guards
        )

    def _copy(self, template: Any, **names: Any) -> types.FunctionType:
        scope = {**template.__globals__, "_rule": self.rule, **names}
        copy = types.FunctionType(template.__code__, scope, self.name)
        copy.__qualname__ = self.name
        return copy


def map_tensors(value: Any, convert: Callable[[torch.Tensor], Any]) -> Any:
    """Apply `convert` to every tensor in nested tuples, keeping their types."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map_tensors(item, convert) for item in value)
    return value
