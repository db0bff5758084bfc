"""`sparring new NAME`: writes the package of a small game that trains as it is."""

import argparse
import importlib.util
import keyword
import re
import shutil
import string
import tempfile
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from sparring.core.commands import package_command, shell_command, sparring_command
from sparring.core.files import move, user_path, writing
from sparring.errors import SparringError

TEMPLATES = Path(__file__).with_name("new_game")
FILES = {  # each template, and where it goes
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "__init__.py": "src/$name/__init__.py",
    "game.py": "src/$name/game.py",
    "defaults.yaml": "src/$name/defaults.yaml",
    "test_game.py": "tests/test_$name.py",
}
NAME = r"[a-z]([a-z0-9_]{0,38}[a-z0-9])?"  # of a module, a package and a game at once
RESERVED_ON_WINDOWS = r"con|prn|aux|nul|(com|lpt)\d"


def new(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("sparring new", description=__doc__, exit_on_error=False)
    parser.add_argument("name", nargs="?", help="of the game and of its Python package")
    parser.add_argument("folder", nargs="?", help="where to write it; by default ./NAME")
    try:
        given, unknown = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise SparringError(str(error)) from error
    if unknown or given.name is None:
        raise SparringError("write `new NAME`, or `new NAME FOLDER`")
    folder = user_path(given.folder or given.name)
    write_game(given.name, folder)
    print(f"wrote {folder}: the rules are in {folder / 'src' / given.name / 'game.py'}")
    print(f"next: {shell_command('uv', 'pip', 'install', '-e', folder.absolute())}")
    print(f"next: {sparring_command(f'game={given.name}')}")
    print(f"next: {package_command('pytest', folder)}")


def write_game(name: str, folder: Path) -> None:
    """Whole, or not at all."""
    _check_name(name)
    if folder.exists() or folder.is_symlink():
        raise SparringError(f"{folder} is there already: give another name or folder")
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=f".{name}.", dir=folder.parent))
        try:
            for template, place in FILES.items():
                text = (TEMPLATES / f"{template}.in").read_text(encoding="utf-8")
                path = draft / name / string.Template(place).substitute(name=name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(string.Template(text).substitute(name=name), encoding="utf-8")
            move(draft / name, folder)
        finally:
            shutil.rmtree(draft)


def _check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise SparringError(
            f"{name!r:.60} cannot name a game: use up to 40 of a-z, 0-9 and _, "
            "with a letter first and no _ last"
        )
    if name in map(str.lower, entry_points(group="sparring.games").names):
        raise SparringError(f"a game called {name} is installed already: give another name")
    reserved = keyword.iskeyword(name) or re.fullmatch(RESERVED_ON_WINDOWS, name)
    if reserved or ((found := importlib.util.find_spec(name)) and found.origin):
        raise SparringError(f"Python or Windows has its own use for {name}: give another name")
