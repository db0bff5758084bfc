"""Refuses, before any work, what needs an optional package that is not installed."""

from importlib.util import find_spec

from sparring.errors import SparringError


def require_extra(name: str, asked_by: str) -> None:
    """`name` is both the extra and its package."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:  # the latter is a mere folder, as of wandb's logs
        raise SparringError(
            f"{asked_by} needs {name}: install it with `uv sync --extra {name}`, "
            f"or `pip install 'sparring[{name}]'`"
        )
