"""Puts an error of someone else's code into one line."""

import traceback

from sparring.errors import SparringError


def describe_failure(error: BaseException, module: str | None = None) -> str:
    """With the last place that the error passed: in the package of `module`, if one is given."""
    text = str(error) if isinstance(error, SparringError) else f"{type(error).__name__}: {error}"
    package, place = (module or "").replace(":", ".").partition(".")[0], ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if module is None or frame.f_globals.get("__name__", "").partition(".")[0] == package:
            place = f" ({frame.f_code.co_filename}, line {line})"
    return " ".join(text.split()) + place
