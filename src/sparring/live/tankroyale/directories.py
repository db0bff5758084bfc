"""Bot directories, as the official booter reads them."""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from sparring.core.files import read_text
from sparring.errors import SparringError

MOST_BYTES = 1 << 20


class Directory(NamedTuple):
    path: Path
    name: str  # on the wire
    version: str
    authors: str
    command: list[str]


def is_directory(path: Path) -> bool:
    return (path / f"{path.resolve().name}.json").is_file()


def read_directory(path: Path, team: bool = False) -> list[Directory]:
    """The bot, or each of a team's members."""
    path = path.resolve()
    file = path / f"{path.name}.json"
    try:
        about = json.loads(read_text(file, MOST_BYTES))
        if "teamMembers" in about and not team:
            members = [path.parent / name for name in about["teamMembers"]]
            if not members:
                raise ValueError("teamMembers is empty")
            return [bot for member in members for bot in read_directory(member, team=True)]
        authors = about["authors"] if isinstance(about["authors"], list) else [about["authors"]]
        facts = str(about["name"]).strip(), str(about["version"]), ", ".join(authors)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SparringError(f"{file} does not describe a bot: {cause}") from error
    return [Directory(path, *facts, _command(path))]


def _command(path: Path) -> list[str]:
    windows = sys.platform == "win32"
    script = ".cmd" if windows else ".sh"
    for suffix, program in (
        (script, ["cmd", "/c"] if windows else ["bash"]),
        (".py", ["python" if windows else "python3"]),
        (".jar", ["java", "-jar"]),
        (".java", ["java", "-cp", "../lib/*"]),
    ):
        if (path / f"{path.name}{suffix}").is_file():
            return [*program, f"{path.name}{suffix}"]
    raise SparringError(f"{path} has nothing to start its bot with: add {path.name}{script}")
