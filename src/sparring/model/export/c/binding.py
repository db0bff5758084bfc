"""Calls a built library from Python, as any host would."""

import ctypes
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.errors import SparringError
from sparring.games.embedding import Embedding, HostMap
from sparring.games.interface import Snapshot
from sparring.model.export.c.interface import PROJECTILES, SHARED, Interface, count_of

State = Mapping[str, NDArray[np.float32]]  # each group's rows


class Match(NamedTuple):
    seed: int
    players: int
    seats: Sequence[int]
    map: HostMap
    likeliest: bool = False


class MatchStruct(ctypes.Structure):
    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("seats", ctypes.POINTER(ctypes.c_int32)),
        *((name, ctypes.c_int32) for name in ("seat_count", "players", "width", "height")),
        ("tiles", ctypes.c_char_p),
        *((name, ctypes.c_int32) for name in ("rows", "columns", "likeliest")),
    )

    @classmethod
    def of(cls, match: Match) -> "MatchStruct":
        width, height, rows = match.map
        seats = (ctypes.c_int32 * len(match.seats))(*match.seats)
        tiles = "".join(rows).encode("latin-1"), len(rows), max(map(len, rows), default=0)
        sizes = len(seats), match.players, width, height
        return cls(match.seed, seats, *sizes, *tiles, match.likeliest)


def state_of(embedding: Embedding, snapshot: Snapshot) -> State:
    """Of the first match, without the empty slots at the end."""
    state = {}
    for group in embedding.groups:
        rows = getattr(snapshot, group.tensor)[0].numpy()
        rows = rows[: 1 if group.name == SHARED else None, group.column :][:, : len(group.fields)]
        if group.name == PROJECTILES:
            rows = rows[: max(np.flatnonzero(rows.any(axis=1)) + 1, default=0)]
        state[group.name] = rows.copy()
    return state


class Library:
    def __init__(self, path: Path, interface: Interface) -> None:
        self.interface, self._loaded = interface, ctypes.CDLL(str(path))
        members: list[tuple[str, Any]] = []
        for group in interface.embedding.groups:
            members.append((group.name, ctypes.c_void_p))
            members += [(count, ctypes.c_int32) for count in [count_of(group)] if count]
        self._state = type("State", (ctypes.Structure,), {"_fields_": members})
        kinds = [(each.name, "i4" if each.whole else "f4") for each in interface.controls]
        self.controls = np.dtype(kinds)
        self.function("error").restype = self.function("refused").restype = ctypes.c_char_p

    def function(self, name: str) -> Any:
        return getattr(self._loaded, f"{self.interface.name.lower()}_{name}")

    def packed(self, state: State) -> Any:
        """It points into `state`."""
        values: list[int] = []
        for group in self.interface.embedding.groups:
            rows = state[group.name]
            values += [rows.ctypes.data, *[len(rows)] * bool(count_of(group))]
        return self._state(*values)


class Bot:
    def __init__(self, library: Library, match: Match) -> None:
        self._library, self._seats = library, len(match.seats)
        given, size = ctypes.byref(MatchStruct.of(match)), ctypes.c_size_t()
        self._check(library.function("size")(given, ctypes.byref(size)))
        self.memory = np.empty(size.value // 8, np.uint64)
        self._address = ctypes.c_void_p(self.memory.ctypes.data)
        self._check(library.function("start")(self._address, size, given))

    def decide(self, state: State) -> NDArray[Any]:
        """A record of controls for each of its seats."""
        library, controls = self._library, np.zeros(self._seats, self._library.controls)
        given = ctypes.byref(library.packed(state)), controls.ctypes, self._seats
        code = library.function("decide")(self._address, *given)
        self._check(code, library.function("refused")(self._address).decode())
        return controls

    def timed(self, state: State) -> float:
        """The seconds of one decision, without those of packing its arguments."""
        library, controls = self._library, np.zeros(self._seats, self._library.controls)
        decide, given = library.function("decide"), ctypes.byref(library.packed(state))
        address, began = ctypes.c_void_p(controls.ctypes.data), time.perf_counter()
        code = decide(self._address, given, address, self._seats)
        seconds = time.perf_counter() - began
        self._check(code)
        return seconds

    def logits(self) -> NDArray[np.float32]:
        logits = np.zeros((self._seats, self._library.interface.spec.logits), np.float32)
        self._check(self._library.function("logits")(self._address, logits.ctypes, logits.size))
        return logits

    def restart(self) -> None:
        self._check(self._library.function("restart")(self._address))

    def _check(self, code: int, refused: str = "") -> None:
        if code:
            cause = self._library.function("error")(code).decode()
            raise SparringError(f"the C library refused {refused or 'the match'}: {cause}")
