"""A program, ready to run either way on a batch, in parts and on threads."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.kernels.threads import together
from sparring.model.fused import interpreter
from sparring.model.fused.entry import Floats, new_tensor
from sparring.model.fused.operands import Tile
from sparring.model.fused.plan import Plan
from sparring.model.fused.program import TENSORS, Buffer, Program, Value

# A batch that learns is split by its size alone, so its gradients do not depend on the threads.
PART_TILES, MOST_PARTS = 5, 16
THREAD_TILES = 2  # of any other batch, the fewest that are worth waking a thread for

# Given the program, the inputs and the memories, it returns the outputs.
Writer = Callable[..., Sequence[Value]]


class Part(NamedTuple):
    begin: int  # a match
    end: int
    saved: Floats


class Kept(NamedTuple):
    """From the way forward, for the way back."""

    weights: Floats
    parts: list[Part]


class Routine:
    def __init__(
        self,
        write: Writer,
        rows: Sequence[int],
        shapes: Sequence[torch.Size],
        learns: Sequence[bool],
    ) -> None:
        """`shapes` are of a match's inputs, of which `learns` tells, then of a seat's memories."""
        self.learns, self.given = learns, len(shapes)
        self._decisions, self._seats = (1, 1, *rows)[-2:]
        program = Program(self._decisions, self._seats)
        self._tensors: list[Value] = []
        for shape, each in zip(shapes, learns, strict=False):
            self._tensor(math.prod(shape[:-1]), shape[-1], each)
        for shape in shapes[len(learns) :]:
            self._tensor(1, math.prod(shape), False)
        for result in write(program, *self._tensors):
            program.copy(self._tensor(math.prod(rows), result.width, True), result)
        self.plans = Plan(program, learning=False), Plan(program, learning=True)
        self.packing = program.packing
        self.output_shapes = [(*rows, each.width) for each in self._tensors[self.given :]]
        self._zeros = torch.zeros(program.widest, dtype=torch.float32)

    def forward(
        self, given: Sequence[Tensor], parameters: Sequence[Tensor], learning: bool
    ) -> tuple[tuple[Tensor, ...], Kept]:
        plan, matches = self.plans[learning], given[0].shape[0]
        weights = self.packing.pack(parameters)
        outputs = [new_tensor(matches, *shape) for shape in self.output_shapes]
        spans = self.spans(matches, learning)
        parts = [Part(a, min(b, matches), Floats((b - a) * plan.saved)) for a, b in spans]
        count = len(parts)
        tensors = [(each, each) for each in (*given, *outputs)]
        self._in_parts(
            interpreter.forward, plan, plan.forward, parts, [[weights] * 3] * count, tensors
        )
        return tuple(outputs), Kept(weights, parts)

    def backward(
        self, given: Sequence[Tensor], kept: Kept, grads: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """From the outputs' gradients, those of the given tensors and of the parameters."""
        plan, upright = self.plans[True], self.packing.upright(kept.weights)
        pairs = list(itertools.zip_longest(given, self.learns))
        tensors = [(each, torch.zeros_like(each) if learns else each) for each, learns in pairs]
        found = [None if grad is each else grad for each, grad in tensors]
        tensors += [(grad, grad) for grad in map(Tensor.contiguous, grads)]
        sums = torch.zeros(len(kept.parts), self.packing.floats, dtype=torch.float32)
        weights = [(kept.weights, each, upright) for each in sums.unbind()]
        self._in_parts(interpreter.backward, plan, plan.backward, kept.parts, weights, tensors)
        for _, each, _ in weights[1:]:
            weights[0][1].add_(each)
        return [*found, *self.packing.unpack(sums)]

    def spans(self, matches: int, learning: bool) -> list[tuple[int, int]]:
        """The matches of each part, in whole tiles."""
        tile = self.plans[learning].tile
        tiles = -(-matches // tile)
        least, most = (
            (PART_TILES, MOST_PARTS) if learning else (THREAD_TILES, torch.get_num_threads())
        )
        count = min(tiles // least, most) or 1
        return list(itertools.pairwise(tiles * part // count * tile for part in range(count + 1)))

    def tile(self, plan: Plan, batch: int) -> Tile:
        return Tile(plan.tile, self._decisions, self._seats, batch)

    def regions(self, tensors: Sequence[tuple[Tensor, Tensor]]) -> list[tuple[int, int]]:
        """From ZEROS on, given each tensor and its gradient."""
        return [(self._zeros.data_ptr(), 0)] + [
            (each.data_ptr(), value.buffer.height * value.width)
            for value, pair in zip(self._tensors, tensors, strict=True)
            for each in pair
        ]

    def _tensor(self, height: int, width: int, learns: bool) -> Value:
        buffer = Buffer(height, width, learns, TENSORS + 2 * len(self._tensors))
        self._tensors.append(Value(buffer, width))
        return self._tensors[-1]

    def _in_parts(
        self,
        loop: Callable[..., None],
        plan: Plan,
        tables: interpreter.Tables,
        parts: Sequence[Part],
        weights: Sequence[Sequence[Floats | Tensor]],
        tensors: Sequence[tuple[Tensor, Tensor]],
    ) -> None:
        """Each part has its WEIGHTS, WEIGHT_GRADS and UPRIGHT, and each tensor its gradient."""
        whole, shared = self.tile(plan, parts[-1].end), self.regions(tensors)
        numbers = iter(range(len(parts)))

        def work(_thread: int) -> None:
            scratch = Floats(plan.scratch)
            for number in numbers:
                begin, end, saved = parts[number]
                before = saved.data_ptr() - 4 * begin * plan.saved  # where match 0 would be
                own = [(scratch.data_ptr(), 0), (before, plan.saved)]
                own += [(each.data_ptr(), 0) for each in weights[number]]
                loop(tables, np.array(own + shared, np.int64), whole, begin, end)

        together(work, min(torch.get_num_threads(), len(parts)))
