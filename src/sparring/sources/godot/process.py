"""Starts an exported Godot game or a project folder, and ends it."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sparring.errors import SparringError
from sparring.sources.copies import CLOSED, Lost
from sparring.sources.godot.wire import Connection, listen

PROJECT = "project.godot"
ENGINES = ("godot", "godot4", "Godot")
IMPORT_SECONDS, ENDING_SECONDS = 1800, 0.5
PLATFORMS = ("", ".x86_64", ".arm64", ".exe", ".app")


def command_for(path: Path, engine: str | None) -> list[str]:
    """An export may be given without its ending. A project is imported, if it has not been."""
    path = path.parent if path.name == PROJECT else path
    if (path / PROJECT).is_file():
        return _project_command(path, engine)
    found = next((p for end in PLATFORMS if (p := Path(f"{path}{end}")).exists()), None)
    if found and found.suffix == ".app":
        found = min((found / "Contents" / "MacOS").glob("[!.]*"), default=None)
    if found is None or found.is_dir():
        raise SparringError(f"{path} is no exported game, and no folder with a {PROJECT}")
    if found.suffix == ".pck":
        return [_engine(engine), "--main-pack", str(found.absolute())]
    if not os.access(found, os.X_OK):
        raise SparringError(f"{found} may not be run: allow it, as with `chmod +x`")
    return [str(found.absolute())]


@contextmanager
def started(command: Sequence[str], seed: int, seconds: float) -> Iterator[Connection]:
    """The game, on a port of its own, for the length of the block."""
    with listen(0) as server:
        own = [f"--port={server.getsockname()[1]}", f"--env_seed={seed}"]
        try:
            game = subprocess.Popen(
                [*command, *own],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                # If this process is killed, the system then ends the game, stopped or not.
                process_group=None if sys.platform == "win32" else 0,
            )
        except OSError as error:
            raise SparringError(f"cannot run {command[0]}: {error.strerror}") from error
        errors = deque[bytes](maxlen=50)
        reader = threading.Thread(target=errors.extend, args=(game.stderr,), daemon=True)

        def check() -> None:
            if game.poll() is not None:
                raise Lost(CLOSED)

        try:
            reader.start()
            with closing(Connection(server, seconds, check)) as connection:
                connection.awake = functools.partial(_awake, game)
                yield connection
            _signal(game, "SIGCONT")
            with suppress(subprocess.TimeoutExpired):
                game.wait(ENDING_SECONDS)  # in which it may finish its files
        except Lost as lost:
            with suppress(subprocess.TimeoutExpired):
                game.wait(ENDING_SECONDS)
                reader.join(ENDING_SECONDS)
            status = game.returncode
            cause = f"it ended, with status {status}" if status else CLOSED if status == 0 else lost
            raise Lost(f"{cause}{_complaint(list(errors))}") from lost
        finally:
            _signal(game, "SIGKILL")
            game.kill()
            game.wait()


@contextmanager
def _awake(game: "subprocess.Popen[bytes]") -> Iterator[None]:
    """It is stopped at other times, since a game that waits polls, and takes the learner's core."""
    _signal(game, "SIGCONT")
    yield
    _signal(game, "SIGSTOP")


def _signal(game: "subprocess.Popen[bytes]", name: str) -> None:
    """To its group, since it may be a script that starts the game. Windows has neither."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):  # macOS's answer for a zombie
            os.killpg(game.pid, getattr(signal, name))


def _project_command(folder: Path, engine: str | None) -> list[str]:
    command = [_engine(engine), "--path", str(folder.absolute())]
    is_old = b"config_version=4" in (folder / PROJECT).read_bytes()  # Godot 3 has no --import
    if not is_old and not (folder / ".godot" / "global_script_class_cache.cfg").is_file():
        importing = [*command, "--headless", "--import"]
        try:
            subprocess.run(importing, capture_output=True, timeout=IMPORT_SECONDS, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SparringError(
                f"cannot import {folder}: {error}; open it in the editor"
            ) from error
    return command


def _engine(given: str | None) -> str:
    names = [name] if (name := given or os.environ.get("GODOT")) else ENGINES
    if found := next(filter(None, map(shutil.which, names)), None):
        return str(Path(found).absolute())
    raise SparringError(
        f"a project needs Godot, and {names[0]} is not found: put it on the PATH, give its path "
        "in the variable GODOT, or export the game"
    )


def _complaint(lines: Sequence[bytes]) -> str:
    """A script's error is the likeliest cause, and else the first of the engine's."""
    text = re.sub(r"\x1b\[[\d;]*m", "", b"".join(lines).decode(errors="replace"))
    found = re.search(r"SCRIPT ERROR.*(\n\s+at: .*)?", text) or re.search(r"(?i).*error.*", text)
    return f", and said: {' '.join(found[0].split()):.200}" if found else ""
