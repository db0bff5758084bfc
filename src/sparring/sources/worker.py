"""Copies that step in a process of their own, in memory that it shares with the trainer.

Run as a child process, it is that worker.
"""

import base64
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparring.core.failures import describe_failure
from sparring.core.processes import Child, child_messages, reply
from sparring.errors import SparringError
from sparring.sources.copies import Arrays, Assignment, Copies, Layout, Lost

STARTING = 5  # times the time limit, which a process may take to import and make its game
MARGIN_SECONDS = 2  # so that a worker whose own game has frozen is the first to say so
LEAVING_SECONDS = 3  # for a game's own `close`, before it is interrupted

Maker = Callable[[Assignment, Arrays], Copies]


class Place(NamedTuple):
    """Of some copies' arrays."""

    file: str
    layout: Layout
    rows: slice


class Worker:
    def __init__(self, maker: Maker, assignment: Assignment, place: Place, timeout: float) -> None:
        self._game, self._timeout, self._stack = assignment.game, timeout, ExitStack()
        job = _pickled(maker, assignment, place)
        self._child = self._stack.enter_context(Child(__name__))
        self._child.send([sys.path, job])
        self._seconds, self._leaving_by = timeout, 0.0

    def ask(self, order: str) -> None:
        """To `reset` or to `step`."""
        self._seconds = self._timeout * (STARTING if order == "reset" else 1)
        with suppress(SparringError):  # `wait` says why
            self._child.send(order)

    def wait(self) -> None:
        try:
            answer = self._child.receive(self._seconds + MARGIN_SECONDS)
        except SparringError as death:
            raise Lost(str(death).replace(f"the process {__name__}", "its process")) from death
        if answer is None:
            raise Lost(f"it did not answer within {self._seconds:g} s")
        if "lost" in answer:
            raise Lost(answer["lost"])
        if "error" in answer:
            raise SparringError(answer["error"])

    def dismiss(self) -> None:
        """Before `close`, so that several end side by side."""
        with suppress(SparringError, ValueError):  # it has died, or is closed
            self._child.send("close")
            self._leaving_by = time.perf_counter() + LEAVING_SECONDS

    def close(self) -> None:
        with self._stack, suppress(SparringError):  # which says that it has ended
            while (left := self._leaving_by - time.perf_counter()) > 0:
                self._child.receive(left)


def game_failure(error: Exception) -> str:
    return f"the game failed: {describe_failure(error)}; environment.workers=0 shows its traceback"


def _pickled(maker: Maker, assignment: Assignment, place: Place) -> str:
    """Only ever for the pipe to a child. A game's own functions and classes go by value."""
    try:
        dumps = sys.modules.get("cloudpickle", pickle).dumps
        return base64.b64encode(dumps((maker, assignment, place))).decode()
    except Exception as error:  # a user's object may refuse in any way
        raise SparringError(
            f"{assignment.game} cannot be sent to a worker ({error}): set environment.workers=0"
        ) from error


def _serve() -> None:
    messages, parent = child_messages(), os.getppid()
    sys.path[:], job = next(messages)  # where the trainer found the game
    with ExitStack() as stack:
        try:
            maker, assignment, place = pickle.loads(base64.b64decode(job))
            stack.callback(_tidy, place.file, parent)
            # Windows shares a file that is deleted on closing only with those who say so too.
            flags = os.O_RDWR | getattr(os, "O_TEMPORARY", 0) | getattr(os, "O_BINARY", 0)
            with os.fdopen(os.open(place.file, flags), "r+b") as file:
                arrays = place.layout.arrays(np.memmap(file, mode="r+")).rows(place.rows)
            copies = stack.enter_context(closing(maker(assignment, arrays)))
            while (order := next(messages, "close")) != "close":
                getattr(copies, order)()
                reply({})
        except SparringError as error:
            reply({"lost" if isinstance(error, Lost) else "error": str(error)})
        except Exception as error:  # the game's own code may raise anything
            reply({"error": game_failure(error)})


def _tidy(file: str, parent: int) -> None:
    """After a trainer that was killed."""
    if os.getppid() != parent:
        Path(file).unlink(missing_ok=True)


if __name__ == "__main__":
    _serve()
