"""Runs a bot's program, and ends it and all that it started when Sparring goes, however it goes."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from sparring.core.processes import child_messages
from sparring.errors import SparringError


def boot(folder: str, command: list[str], variables: dict[str, str]) -> None:
    """Never returns: a bot that fails is an error."""
    with tempfile.TemporaryFile() as said:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
                stderr=said,
            )
        except OSError as error:
            raise SparringError(f"cannot run {command[0]}: {error.strerror}") from error
        try:
            while not process.poll():  # a script may end well, and leave its bot in the background
                time.sleep(0.2)
        finally:
            _end_all()
        said.seek(max(0, said.seek(0, os.SEEK_END) - 4096))
        lines = said.read().decode(errors="replace").strip().splitlines()
    last = f", and said: {lines[-1]:.300}" if lines else ""
    raise SparringError(f"it ended with status {process.returncode}{last}")


def _end_all() -> None:
    """This process leads a group, in which even those stay whose parent has gone."""
    own = psutil.Process()
    started = own.children(recursive=True)
    if sys.platform != "win32":
        for each in psutil.process_iter():
            with suppress(OSError):
                started += [each] * (each != own and os.getpgid(each.pid) == own.pid)
    for each in started:
        with suppress(psutil.Error):
            each.kill()


if __name__ == "__main__":
    boot(**next(child_messages()))
