"""The stamp that every stored file carries, and the check made on opening one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparring.errors import SparringError


@dataclass(frozen=True)
class Provenance:
    game: str
    rules_version: int
    seed: int
    config: str  # resolved, as JSON


def config_of(stamp: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of the run that wrote a file. Empty if they cannot be read."""
    try:
        return dict(json.loads(stamp["config"]))
    except (LookupError, TypeError, ValueError):
        return {}


def is_smoke_test(stamp: Mapping[str, Any]) -> bool:
    return bool(config_of(stamp).get("smoke_test"))


def check_stamp(
    path: Path, stamp: Mapping[str, Any], kind: str, version: int, game: str, rules_version: int
) -> None:
    """Refuse a file of another kind, of another format, or for other rules."""
    if str(stamp.get("format")) != f"sparring {kind}":
        raise SparringError(f"{path} is not a Sparring {kind} file")
    found = str(stamp.get("format_version"))
    if found != str(version):
        older = found in map(str, range(version))
        way_out = "no release wrote that, so make it again" if older else "upgrade Sparring"
        raise SparringError(f"{path} has format_version {found}, not {version}: {way_out}")
    if str(stamp.get("game")) != game:
        raise SparringError(f"{path} is for the game {stamp.get('game')}, not {game}")
    if str(stamp.get("rules_version")) != str(rules_version):
        raise SparringError(
            f"{path} has rules_version {stamp.get('rules_version')} of {game}, not {rules_version}"
        )
