"""Runs a routine again and again on memory that stays, with no autograd and almost no Python.

The caller writes the outputs' gradients itself, and the weights' add up until it asks for them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.threads import together
from sparring.model.fused import interpreter
from sparring.model.fused.entry import Floats, bound
from sparring.model.fused.interpreter import ADDRESS
from sparring.model.fused.program import (
    SAVED,
    SCRATCH,
    TENSORS,
    UPRIGHT,
    WEIGHT_GRADS,
    WEIGHTS,
    ZEROS,
)
from sparring.model.fused.routine import Routine
from sparring.model.fused.transfers import Transfer


class Weights:
    """A routine's parameters as they were at the last `refresh`, and their gradients since."""

    def __init__(self, routine: Routine, learning: bool = True) -> None:
        self.routine, self.learning, self._packing = routine, learning, routine.packing
        parameters = self._packing.parameters()
        self._grads = [torch.zeros(each.shape) for each in parameters if learning]
        self.grads = dict(zip(parameters, self._grads, strict=False))  # after `finish`
        self._sums: dict[int, tuple[Tensor, np.ndarray]] = {}
        self.refresh()

    def refresh(self) -> None:
        self.packed = self._packing.pack(self._packing.parameters())
        self.upright = self._packing.upright(self.packed) if self.learning else self.packed
        self._used: set[int] = set()

    def sums(self, part: int) -> Tensor:
        """Parts are summed apart and then in order, so that threads do not change the result."""
        if part not in self._sums:
            self._sums[part] = (sums := torch.empty(self._packing.floats)), sums.numpy()
        if part not in self._used:
            self._sums[part][1].fill(0)
            self._used.add(part)
        return self._sums[part][0]

    def finish(self) -> None:
        first = self.sums(0)
        for part in sorted(self._used - {0}):
            first.add_(self._sums[part][0])
        self._packing.unpack(first, self._grads)


class Pass:
    """Of up to `room` matches. `state` goes by seat and then match, and is updated in place.

    `inputs` are only a pattern, until `give` is called.
    """

    def __init__(
        self, weights: Weights, inputs: Sequence[Tensor], state: Sequence[Tensor], room: int
    ) -> None:
        routine, learning = weights.routine, weights.learning
        self.weights, self.room, self._plan = weights, room, routine.plans[learning]
        if not all(each.shape[1] == room and each.is_contiguous() for each in state):
            raise ValueError(f"expected a contiguous state of {room} matches")
        self._shapes, self._given = [each.shape[1:] for each in inputs], 0
        self.outputs = [torch.zeros(room, *shape) for shape in routine.output_shapes]
        self.by_outputs = [torch.zeros_like(each) if learning else each for each in self.outputs]
        # Each way back adds to these.
        self.by_inputs = [
            torch.zeros(room * learns, *shape)
            for shape, learns in zip(self._shapes, routine.learns, strict=True)
        ]
        before = [torch.zeros_like(each) for each in state] if learning else state
        self._keep = Transfer(zip(before, state, strict=True)) if learning and state else None
        self._state = state, before
        self._saved = Floats(-(-room // self._plan.tile) * self._plan.tile * self._plan.saved)
        self._regions = [self._new_regions(each) for each in self._state]
        self._threads = [self._new_thread()]

    def give(self, inputs: Sequence[Tensor]) -> None:
        """Contiguous float32, which is read in place."""
        self._inputs, self._given = inputs, min(self.room, *map(len, inputs))
        for at, (each, shape) in enumerate(zip(inputs, self._shapes, strict=True)):
            if each.shape[1:] != shape or each.dtype != torch.float32 or not each.is_contiguous():
                raise ValueError(f"expected contiguous float32 rows of {tuple(shape)}")
            for regions in self._regions:
                regions[TENSORS + 2 * at, ADDRESS] = each.data_ptr()

    def forward(self, matches: int) -> None:
        if self._keep:
            self._keep()
        self._run(0, matches, 0 if matches <= self._plan.tile else None)

    def backward(self, matches: int, part: int | None = None) -> None:
        """With a `part`, it stays on this thread, and adds to that one of the weights' sums."""
        self._run(1, matches, part)

    def _run(self, back: int, matches: int, part: int | None) -> None:
        if matches > self._given:
            raise ValueError(f"{matches} matches were asked for, and {self._given} given")
        weights = self.weights
        if part is not None:
            return self._run_part(back, 0, part, 0, matches)
        spans = weights.routine.spans(matches, weights.learning)
        threads, parts = min(torch.get_num_threads(), len(spans)), iter(list(enumerate(spans)))
        while len(self._threads) < threads:
            self._threads.append(self._new_thread())

        def work(thread: int) -> None:
            for part, (begin, end) in parts:
                self._run_part(back, thread, part, begin, min(end, matches))

        return together(work, threads)

    def _run_part(self, back: int, thread: int, part: int, begin: int, end: int) -> None:
        weights, (_, regions, loops) = self.weights, self._threads[thread]
        regions[SAVED:] = self._regions[back][SAVED:]
        regions[WEIGHTS, ADDRESS] = weights.packed.data_ptr()
        if back:
            regions[UPRIGHT, ADDRESS] = weights.upright.data_ptr()
            regions[WEIGHT_GRADS, ADDRESS] = weights.sums(part).data_ptr()
        loops[back](begin, end)

    def _new_regions(self, state: Sequence[Tensor]) -> np.ndarray:
        pairs = [(each, each) for each in (*self.by_inputs, *state)]
        shared = self.weights.routine.regions(
            [*pairs, *zip(self.outputs, self.by_outputs, strict=True)]
        )
        regions = np.array([(0, 0)] * ZEROS + shared, np.int64)
        regions[SAVED] = self._saved.data_ptr(), self._plan.saved
        return regions

    def _new_thread(self) -> tuple[Floats, np.ndarray, list[Callable[..., None]]]:
        plan, regions = self._plan, self._regions[0].copy()
        scratch, whole = Floats(plan.scratch), self.weights.routine.tile(plan, self.room)
        regions[SCRATCH] = scratch.data_ptr(), 0
        loops = [bound(interpreter.forward, plan.forward, regions, whole, then=(0, 0))]
        if self.weights.learning:
            loops.append(bound(interpreter.backward, plan.backward, regions, whole, then=(0, 0)))
        return scratch, regions, loops
