"""Some copies of another's game, which read their actions from arrays and write their steps there.

The arrays may lie in memory that is shared with the trainer. Nothing here needs torch.

Shapes: M copies, S seats, H action heads.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.errors import SparringError, TemporaryError
from sparring.sources.codec import Misfit, Parts, codecs_of
from sparring.sources.spaces import Spaces

ALIGNMENT = 64  # bytes
CLOSED = "it closed the connection"  # begins the message of a game that ended with no error

Kinds = Mapping[str, tuple[Sequence[int], str]]  # each array's shape and dtype


class Lost(TemporaryError):
    """The game's process has died or frozen. Another may do better."""


class Arrays(NamedTuple):
    """As a Step, after the actions that lead to it."""

    actions: NDArray[Any]  # (M, S, H)
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    restarted: NDArray[np.bool_]  # (M,)
    cut: NDArray[np.bool_]  # (M,): the episode that ended was not a whole one
    seen: Parts
    last: Parts

    def rows(self, some: slice) -> "Arrays":
        seen, last = ({name: part[some] for name, part in each.items()} for each in self[6:])
        return Arrays._make([*(each[some] for each in self[:6]), seen, last])


@dataclass(frozen=True)
class Layout:
    copies: int
    seats: int
    actions: tuple[Sequence[int], str]  # of one seat
    parts: Kinds

    @property
    def bytes(self) -> int:
        return sum(_size(*kind) for kind in self._kinds())

    def arrays(self, memory: NDArray[np.uint8]) -> Arrays:
        found, start = [], 0
        for shape, dtype in self._kinds():
            found.append(np.ndarray(shape, dtype, memory, start))
            start += _size(shape, dtype)
        seen, last = (dict(zip(self.parts, found[at::2], strict=True)) for at in (6, 7))
        return Arrays._make([*found[:6], seen, last])

    def _kinds(self) -> list[tuple[tuple[int, ...], str]]:
        def by_seat(shape: Sequence[int], dtype: str) -> tuple[tuple[int, ...], str]:
            return (self.copies, self.seats, *shape), dtype

        kinds = [by_seat(*self.actions), by_seat((), "float32"), *[by_seat((), "bool")] * 2]
        kinds += [((self.copies,), "bool")] * 2
        return kinds + [by_seat(*kind) for kind in self.parts.values() for _ in range(2)]


def _size(shape: Sequence[int], dtype: str) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // ALIGNMENT) * ALIGNMENT


@dataclass(frozen=True)
class Assignment:
    """Which copies these are, and how they are played."""

    game: str
    spaces: str
    first: int  # the number of the first, among all of the stage's
    seed: int
    limit: int  # decisions of an episode
    stagger: bool
    steps: int = 0  # that were played before, by copies that these replace


class Copies(ABC):
    def __init__(self, assignment: Assignment, arrays: Arrays) -> None:
        self.assignment, self.arrays, self.count = assignment, arrays, len(arrays.restarted)
        self.spaces = Spaces.read(assignment.spaces)
        self.codecs, self.steps = codecs_of(self.spaces), assignment.steps
        self.seeds = [self._seed(m) for m in range(self.count)]
        self.lengths_M = np.zeros(self.count, int)
        self.partial_M = np.zeros(self.count, bool)  # the episode under way is not a whole one

    @abstractmethod
    def begin(self) -> None:
        """Write the first observations."""

    @abstractmethod
    def advance(self) -> None:
        """Play the actions. A copy whose `lengths_M` has reached the limit is to be truncated."""

    @abstractmethod
    def close(self) -> None: ...

    def frame(self) -> NDArray[np.uint8] | None:
        """The first copy's picture, if it was made to give one."""
        return None

    def reset(self) -> None:
        self.lengths_M[:] = 0
        self.begin()

    def step(self) -> None:
        arrays = self.arrays
        self.steps += 1
        self.lengths_M += 1
        self.advance()
        if not np.isfinite(arrays.rewards).all():
            m = int(np.isfinite(arrays.rewards).all(axis=1).argmin())
            raise self.fault(m, "the reward is NaN or infinity")
        np.logical_and(arrays.restarted, self.partial_M, out=arrays.cut)
        self.lengths_M[arrays.restarted] = self.partial_M[arrays.restarted] = 0

    def stagger(self) -> None:
        """Start the clocks apart, so that episodes of one length do not all end together."""
        if self.assignment.stagger:
            self.lengths_M[:] = np.array(self.seeds) % self.assignment.limit

    def out_of_time(self) -> NDArray[np.bool_]:
        """M. A first episode that began with a staggered clock is cut short by it."""
        late_M = self.lengths_M >= self.assignment.limit
        if self.steps - self.assignment.steps < self.assignment.limit:
            self.partial_M |= late_M
        return late_M

    def write(
        self,
        out: Parts,
        role: int,
        where: tuple[Any, Any],
        observations: Sequence[Any],
        infos: Sequence[Mapping[str, Any]],
    ) -> None:
        """`where` indexes the copies and the seats of these observers."""
        try:
            parts = self.codecs[role].encode(observations, infos)
        except Misfit as misfit:
            m = np.ravel(np.arange(self.count)[where[0]])[misfit.row]
            raise self.fault(int(m), str(misfit)) from misfit
        for name, values in parts.items():
            out[name][where] = values

    def fault(self, m: int, cause: str) -> SparringError:
        own = self.assignment
        return SparringError(f"{own.game}, copy {own.first + m}, step {self.steps:,}: {cause}")

    def _seed(self, m: int) -> int:
        own = self.assignment
        entropy = np.random.SeedSequence([own.seed, own.first + m, own.steps])
        return int(entropy.generate_state(1)[0] >> 1)


class EnvCopies(Copies):
    """Each is an environment of its own, with `render` and `close`."""

    def __init__(self, make: Callable[[], Any], assignment: Assignment, arrays: Arrays) -> None:
        super().__init__(assignment, arrays)
        self._envs = [make() for _ in range(self.count)]

    def frame(self) -> NDArray[np.uint8] | None:
        picture: NDArray[np.uint8] | None = self._envs[0].render()
        return picture

    def close(self) -> None:
        for env in self._envs:
            env.close()
