"""Runs a bot's program, and ends it and all that it started when Sparring goes, however it goes."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil

from sparring.core.processes import child_messages
from sparring.errors import SparringError


def boot(folder: str, command: list[str], variables: dict[str, str]) -> None:
    """Never returns: a bot that ends is an error."""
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
            while process.poll() is None:
                time.sleep(0.2)
        finally:
            for each in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    each.kill()
        said.seek(max(0, said.seek(0, os.SEEK_END) - 4096))
        lines = said.read().decode(errors="replace").strip().splitlines()
    last = f", and said: {lines[-1]:.300}" if lines else ""
    raise SparringError(f"it ended with status {process.returncode}{last}")


if __name__ == "__main__":
    boot(**next(child_messages()))
