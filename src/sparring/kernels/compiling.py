"""Tells a display what is being compiled, in its own process and in any that it started.

Each compile under way is an empty file, in a folder that an environment variable names. The folder
is made only once something compiles. Without a display, nothing is written.
"""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

VARIABLE = "SPARRING_COMPILING"


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """For a block that compiles what no cache had."""
    if not (folder := os.environ.get(VARIABLE)):
        yield
        return
    mark = Path(folder, f"{os.getpid()} " + re.sub(r"[^\w. ]", "", name)[:80])
    with suppress(OSError):  # a full disk is no reason not to compile
        mark.parent.mkdir(mode=0o700, exist_ok=True)
        mark.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            mark.unlink()


@contextmanager
def watched() -> Iterator[Callable[[], set[str]]]:
    """Gives the function that names the compiles under way."""
    folder = Path(tempfile.gettempdir(), f"sparring-compiling-{uuid.uuid4().hex}")

    def under_way() -> set[str]:
        marks = (mark.name.partition(" ") for mark in folder.glob("*"))
        return {name for pid, _, name in marks if psutil.pid_exists(int(pid))}

    outer, os.environ[VARIABLE] = os.environ.get(VARIABLE, ""), str(folder)
    try:
        yield under_way
    finally:
        os.environ[VARIABLE] = outer
        shutil.rmtree(folder, ignore_errors=True)
