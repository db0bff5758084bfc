"""Says in one line what is wrong with a rule, and where. numba takes pages."""

import dis
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any

from sparring.errors import SparringError
from sparring.kernels.sources import is_users, named, reached

MAX_CAUSE, MAX_CODE = 300, 100  # characters
PYTHON_RULES = "python_rules=true"

_PLACE = re.compile(r'File "(.+)", line (\d+)|(?:at|from) (\S.*\.py) \((\d+)')
_NOISE = re.compile(r"\x1b\[\d+m|Failed in \w+ mode pipeline \(step: [^)]*\)|>>> ")
_AFTER_CAUSE = re.compile(r'File "|During: |There are \d+ candidate|Raised from |, defined at ')
_UNKNOWN = re.compile(r"(?:Untyped global name|Unknown attribute) '(\w+)'")
_NO_FUNCTION = re.compile(r"No implementation of function .*? found for signature: ")
_ALLOCATES = (
    "it allocates memory, as a new array, a list, text or arithmetic on whole arrays does: use "
    "numbers, tuples and loops, and keep the rest in a field"
)
# The first that is found in numba's text stands in for it.
_CAUSES = {
    r"global name 'breakpoint'": f"a breakpoint needs {PYTHON_RULES}",
    r"NRT|_?allocate|reflected list": _ALLOCATES,
    r"function (zeros|ones|empty|full|array|arange|copy|linspace)(_like)?\b": _ALLOCATES,
    r"[gs]etitem\((array\([^)]*\)|UniTuple\([^)]*\)), (Tuple\([^)]*|UniTuple\()?float\d\d": (
        "an index must be a whole number, and this is a float: pass it through int"
    ),
}


@contextmanager
def explaining(rule: Any, device: str) -> Iterator[None]:
    """For a block that compiles `rule`. Blames the innermost rule that numba names."""
    try:
        yield
    except (OSError, MemoryError, SparringError):
        raise
    except Exception as error:  # numba and numba-cuda raise many kinds, with no common base
        text = _NOISE.sub("", str(error))
        function, line = _culprit(rule, error, text)
        cause = _cause(function, text) or type(error).__name__
        fault = f"will not compile for {device}: {cause[:MAX_CAUSE]}"
        raise SparringError(mistake(function, line, fault)) from error


def mistake(function: Any, line: int, fault: str) -> str:
    path = inspect.getfile(function)
    code = linecache.getline(path, line).strip()
    quoted = f", in `{code[:MAX_CODE]}`" if code and not code.startswith(("@", "def ")) else ""
    return f"the rule {function.__name__} ({path}, line {line}) {fault}{quoted}"


def at_line(rule: Any, place: tuple[str, int], fault: str) -> str:
    """The mistake of one of a user's rules that `rule` reaches."""
    path, line = place
    # A cached kernel names the file that it was compiled from, which may since have been moved.
    files = [each.py_func.__code__.co_filename for each in reached(rule) if is_users(each)]
    if path not in files:
        path = next((each for each in files if Path(each).name == Path(path).name), path)
    function = users_function(rule, path, line)
    return mistake(function, line, fault) if function else f"{path}, line {line}, {fault}"


def users_function(rule: Any, path: str, line: int) -> Any:
    functions = (each.py_func for each in reached(rule) if is_users(each))
    return next((each for each in functions if _holds(each, Path(path).resolve(), line)), None)


def _holds(function: Any, path: Path, line: int) -> bool:
    code = function.__code__
    last = max(number or 0 for *_, number in code.co_lines())
    return bool(code.co_firstlineno <= line <= last and Path(code.co_filename).resolve() == path)


def _cause(function: Any, text: str) -> str:
    unknown = _UNKNOWN.search(text)
    if unknown and isinstance(called := named(function).get(unknown[1]), FunctionType):
        path, line = inspect.getfile(called), called.__code__.co_firstlineno
        place = f"{path}, " * (path != inspect.getfile(function)) + f"line {line}"
        return f"it calls {called.__name__} ({place}), which is not marked @rule"
    if unfit := re.search(r'Cannot bind .* due to "TypeError: (.*)"', text):
        return f"a call does not fit its rule: {unfit[1]}"
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, text):
            return cause
    return _NO_FUNCTION.sub("there is no ", " ".join(_AFTER_CAUSE.split(text)[0].split()))


def _culprit(rule: Any, error: Exception, text: str) -> tuple[Any, int]:
    """A function and a line, a user's if possible. Failing all, the start of the outermost rule."""
    rules = reached(rule)
    functions = [each.py_func for each in rules]
    if undefined := re.search(r"name '(\w+)' is not defined", text):  # numba names only its caller
        for function in functions:
            for step in dis.get_instructions(function):
                missing = step.argval == undefined[1] and step.argval not in function.__globals__
                if missing and step.opname == "LOAD_GLOBAL" and step.positions:
                    return function, step.positions.lineno or 0
    for suspects in ([each.py_func for each in rules if is_users(each)], functions):
        for path, line in _places(error, text):
            for function in suspects:
                if _holds(function, path, line):
                    return function, line
    return functions[0], functions[0].__code__.co_firstlineno


def _places(error: Exception, text: str) -> Iterator[tuple[Path, int]]:
    """Innermost first. Some of numba-cuda's errors name no place, but its frames hold one."""
    for place in _PLACE.finditer(text):
        yield Path(place[1] or place[3]).resolve(), int(place[2] or place[4])
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        location: Any = frame.f_locals.get("loc")
        if getattr(location, "line", None):
            yield Path(location.filename).resolve(), location.line
