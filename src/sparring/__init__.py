"""Turns a game into a bot that runs inside that game. See docs/python_api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparring.api import Bot, Result, SparringError, Update, evaluate, load, train

__all__ = ["Bot", "Result", "SparringError", "Update", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    """On first use, since they import torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("sparring.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
