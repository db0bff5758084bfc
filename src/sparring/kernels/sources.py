"""What a kernel is compiled from: the rules that it reaches, their constants and their files."""

import enum
import functools
import hashlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.registry import CPUDispatcher


def reached(rule: Any) -> list[Any]:
    """This rule, and all that it calls, however indirectly."""
    rules = [rule]
    for caller in rules:
        for value in _used(caller.py_func):
            if isinstance(value, CPUDispatcher) and value not in rules:
                rules.append(value)
    return rules


def is_users(rule: Any) -> bool:
    return not str(rule.py_func.__module__).startswith("sparring.")


def reaches_users(rule: Any) -> bool:
    return any(map(is_users, reached(rule)))


def named(function: FunctionType) -> dict[str, Any]:
    """The functions and classes that it takes from outside itself, by each name that it may use."""
    found = {getattr(value, "__name__", ""): value for value in _used(function) if callable(value)}
    return found | function.__globals__


def rule_digest(rule: Any, shapes: Any) -> str:
    """Changes with all that is compiled in, whichever package or setting it comes from."""
    functions = [each.py_func for each in reached(rule)]
    files = [Path(inspect.getfile(function)) for function in functions]
    digest = hashlib.sha256(f"{source_digest(files[0].parent)}{shapes}".encode())
    for path in dict.fromkeys(files):
        digest.update(path.read_bytes())
    for function in functions:
        digest.update(repr([_describe(value) for value in (function, *_used(function))]).encode())
    return digest.hexdigest()[:12]


@functools.cache
def source_digest(folder: Path) -> str:
    """Names the sources in a game's folder and in this one, the games' tensors, and the flags."""
    digest = hashlib.sha256(f"boundscheck={numba.config.BOUNDSCHECK}".encode())
    here = Path(__file__).parent
    spec = here.parent / "games" / "spec.py"  # has the named tuples that kernels take
    for path in [*sorted(folder.glob("*.py")), *sorted(here.glob("*.py")), spec]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _used(function: FunctionType) -> Iterator[Any]:
    """The values that a function takes from outside itself, with those of modules that it names."""
    names = list(_names(function.__code__))
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    modules = set()
    for value in values:
        if not isinstance(value, ModuleType):
            yield value
        elif value not in modules:
            modules.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
    yield from function.__defaults__ or ()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _describe(value: Any) -> Any:
    """The same in every process, so never by address."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_describe(item) for item in value]
    if isinstance(value, int | float | complex | str | np.generic | enum.Enum):
        return repr(value)
    if isinstance(value, enum.EnumMeta):
        return repr(value.__members__)
    return [getattr(value, name, None) for name in ("__module__", "__qualname__", "_fields")]
