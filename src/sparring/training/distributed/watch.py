"""Heartbeats through the ranks' store.

A dead process breaks its connections, but a dead machine or a frozen process does not, and a
thread that waits in a collective cannot be interrupted. So a silence ends this process outright.
That loses no more than any kill does.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

import torch.distributed as dist

from sparring.errors import SparringError, TemporaryError

BEAT_SECONDS = 0.5
SILENCE_SECONDS = 40.0
FAREWELL_SECONDS = 5.0
WAY_ON = "the same command with resume=true carries on from the last checkpoint"


class Watch:
    """The leader watches every other rank, and they watch the leader."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._heard = dict.fromkeys([0] if rank else range(1, size), time.perf_counter())
        self._over = threading.Event()
        # The first thread may itself hang, on a store whose machine is gone.
        self._beating = threading.Thread(target=self._beat, name="watch", daemon=True)
        self._beating.start()
        threading.Thread(target=self._listen, name="watch", daemon=True).start()

    def stop(self) -> None:
        self._over.set()
        self._beating.join(FAREWELL_SECONDS)  # Python must not exit while it is in the store

    def dismiss(self) -> None:
        """As the leader, end the others, whatever they are doing."""
        self.stop()
        deadline = time.perf_counter() + FAREWELL_SECONDS
        with suppress(RuntimeError):
            self._store.set("dismissed", "yes")
            while self._store.add("left", 0) < self._size - 1 and time.perf_counter() < deadline:
                time.sleep(BEAT_SECONDS / 10)

    def _beat(self) -> None:
        counts = dict.fromkeys(self._heard, 0)
        with suppress(RuntimeError):  # with no store, there is silence
            while not self._over.wait(BEAT_SECONDS):
                self._store.add(f"beats/{self._rank}", 1)
                for rank, before in counts.items():
                    counts[rank] = self._store.add(f"beats/{rank}", 0)
                    if counts[rank] > before:
                        self._heard[rank] = time.perf_counter()
                if self._rank and self._store.check(["dismissed"]):
                    self._store.add("left", 1)
                    os._exit(0)
                # If the leader is waiting for that rank, it tells the cause itself, and stops this.
                if not self._rank and (error := failure(self._store)):
                    if not self._over.wait(FAREWELL_SECONDS):
                        abandon(error)
                    return

    def _listen(self) -> None:
        while not self._over.wait(BEAT_SECONDS):
            for rank, heard in self._heard.items():
                if time.perf_counter() - heard > SILENCE_SECONDS:
                    cause = f"rank {rank} has been silent for {SILENCE_SECONDS:g} s"
                    abandon(TemporaryError(f"{cause}: {WAY_ON}"))


def leave_word(store: dist.Store, rank: int, error: Exception) -> None:
    cause = error if isinstance(error, SparringError) else repr(error)
    word = {"cause": f"rank {rank} failed: {cause}", "temporary": isinstance(error, TemporaryError)}
    store.set("failure", json.dumps(word))


def failure(store: dist.Store) -> SparringError | None:
    """What a follower left word of."""
    with suppress(RuntimeError):  # the store may have gone with a rank
        if store.check(["failure"]):
            word = json.loads(store.get("failure"))
            return (TemporaryError if word["temporary"] else SparringError)(word["cause"])
    return None


def abandon(error: SparringError) -> NoReturn:
    print(f"error: {error}", file=sys.stderr, flush=True)
    os._exit(error.exit_status)
