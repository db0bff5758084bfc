"""Turns numba's pages on a rule that will not compile into one line."""

import dis
import inspect
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparring.errors import SparringError
from sparring.kernels.sources import reached

MAX_CAUSE = 300  # characters

_PLACE = re.compile(r'File "(.+)", line (\d+)|(?:at|from) (\S.*\.py) \((\d+)')
_NOISE = re.compile(r"\x1b\[\d+m|Failed in \w+ mode pipeline \(step: [^)]*\)|>>> ")
_AFTER_CAUSE = re.compile(r'File "|During: |There are \d+ candidate|Raised from |, defined at ')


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
        cause = " ".join(_AFTER_CAUSE.split(text)[0].split()) or type(error).__name__
        raise SparringError(
            f"the rule {function.__name__} ({inspect.getfile(function)}, line {line}) "
            f"will not compile for {device}: {cause[:MAX_CAUSE]}"
        ) from error


def _culprit(rule: Any, error: Exception, text: str) -> tuple[Any, int]:
    """A function and a line. Where numba names none, the start of the outermost rule."""
    functions = [each.py_func for each in reached(rule)]
    if undefined := re.search(r"name '(\w+)' is not defined", text):  # numba names only its caller
        for function in functions:
            for step in dis.get_instructions(function):
                missing = step.argval == undefined[1] and step.argval not in function.__globals__
                if missing and step.opname == "LOAD_GLOBAL" and step.positions:
                    return function, step.positions.lineno or 0
    for path, line in _places(error, text):
        for function in functions:
            code = function.__code__
            last = max(number or 0 for *_, number in code.co_lines())
            if code.co_firstlineno <= line <= last and Path(code.co_filename).resolve() == path:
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
