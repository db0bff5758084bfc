"""Refuses, before any work, what needs an optional package that is not installed."""

import re
import sys
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from sparring.core.commands import shell_command
from sparring.errors import SparringError

CHECKOUT = Path(__file__).parents[3]


def require_extra(name: str, asked_by: str) -> None:
    """`name` is an extra of pyproject.toml, whose packages are imported by their own names."""
    requirements = _requirements(name)
    if missing := [package for package in requirements if not _is_installed(package)]:
        command = _install_command(name, [requirements[package] for package in missing])
        raise SparringError(
            f"{asked_by} needs {', '.join(missing)}, of the extra sparring[{name}]: run {command}"
        )


def _requirements(extra: str) -> dict[str, str]:
    """Each package of an extra, with its requirement: {"av": "av>=14", ...}."""
    lines = (line.partition(";") for line in distribution("sparring").requires or ())
    wanted = [text for text, _, marker in lines if re.search(f"extra == ['\"]{extra}['\"]", marker)]
    if not wanted:
        raise SparringError(f"the installed sparring has no extra {extra}: install it again")
    return {re.split(r"[^\w-]", text, maxsplit=1)[0]: text.strip() for text in wanted}


def _is_installed(package: str) -> bool:
    spec = find_spec(package.replace("-", "_"))
    return spec is not None and spec.origin is not None  # not a mere folder, as of wandb's logs


def _install_command(extra: str, requirements: list[str]) -> str:
    """Names the packages themselves, since no index has Sparring, and this very environment."""
    by_uv = (distribution("sparring").read_text("INSTALLER") or "").strip() == "uv"
    if by_uv and (CHECKOUT / "pyproject.toml").is_file():
        # Without --inexact, uv would remove the extras and games that were installed before.
        return f"`uv sync --extra {extra} --inexact` in {CHECKOUT}"
    if by_uv:
        command = shell_command("uv", "pip", "install", "--python", sys.executable, *requirements)
        return f"`{command}`"
    command = shell_command(sys.executable, "-m", "pip", "install", *requirements)
    return f"`{command}`" + " (in PowerShell, after `&`)" * command.startswith('"')
