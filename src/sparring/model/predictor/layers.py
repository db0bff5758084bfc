"""The predictor's memory, its trunk and its cells' head. Each runs as a fused program where it can.

Shapes: B observers, T decisions, N samples, F features, D width.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.spaces import Observation
from sparring.model.fused.calls import Fused
from sparring.model.fused.entry import takes
from sparring.model.layers.mamba2 import Mamba2
from sparring.model.networks.policy import RecurrentState
from sparring.model.probe import DECISIONS, SEATS

HORIZONS = 3, 50  # decisions, of the memory's heads at first

Found = tuple[Sequence[Tensor], RecurrentState]


class Memory(nn.Module):
    kind = "of imagination's memory"  # its name in a message

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.embed, self.norm = nn.Linear(inputs, width), nn.LayerNorm(width)
        self.time = Mamba2(width, state_size=8, head_size=16, horizons=HORIZONS)
        self._fused = Fused()

    def forward(
        self, x_BTF: Tensor, first_BT: Tensor, state: RecurrentState
    ) -> tuple[Tensor, RecurrentState]:
        """BTD, and the state after them. The given one is left as it is."""
        fused = takes(x_BTF) and self._fused.runs(self, self._outputs, self._probe)
        [y_BTD], after = self._run(x_BTF, first_BT, state, fused)
        return y_BTD, after

    def _run(self, x_BTF: Tensor, first_BT: Tensor, state: RecurrentState, fused: bool) -> Found:
        if not fused:
            return self._outputs(Observation(x=x_BTF), first_BT, state)
        after = tuple(part.clone(memory_format=torch.contiguous_format) for part in state)
        given = {"x": x_BTF}, first_BT, [part[None] for part in after], (first_BT.shape[1], 1)
        return [self._fused(self, self._outputs, *given)[0][:, :, 0]], after

    def _probe(self, rng: torch.Generator, fused: bool) -> Found:
        x_BTF = torch.randn(SEATS, DECISIONS, self.embed.in_features, generator=rng)
        state = tuple(torch.randn(SEATS, *each, generator=rng) for each in self.time.state_shapes)
        return self._run(x_BTF, torch.rand(SEATS, DECISIONS, generator=rng) < 0.2, state, fused)

    def _outputs(self, parts: Observation, first_BT: Tensor, state: RecurrentState) -> Found:
        y_BTD, after = self.time(self.norm(F.relu(self.embed(parts["x"]))), first_BT, state)
        return [y_BTD], after


class _Rowwise(nn.Module, ABC):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self._inputs, self._fused = inputs, Fused()

    def forward(self, x_NF: Tensor) -> Tensor:
        fused = takes(x_NF) and self._fused.runs(self, self._outputs, self._probe)
        return self._run(x_NF, fused)[0][0]

    def _run(self, x_NF: Tensor, fused: bool) -> Found:
        parts = Observation(x=x_NF)
        return (self._fused(self, self._outputs, parts), ()) if fused else self._outputs(parts)

    def _probe(self, rng: torch.Generator, fused: bool) -> Found:
        return self._run(torch.randn(SEATS, self._inputs, generator=rng), fused)

    @abstractmethod
    def _outputs(self, parts: Observation, *_: object) -> Found: ...


class Trunk(_Rowwise):
    """Residual, with no norm, so that what is linear in a game stays so beyond the data."""

    kind = "of imagination"

    def __init__(self, inputs: int, width: int, blocks: int, outputs: int) -> None:
        super().__init__(inputs)
        self.embed, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width, bias=False))
            for _ in range(blocks)
        )

    def _outputs(self, parts: Observation, *_: object) -> Found:
        x_ND = self.embed(parts["x"])
        for block in self.blocks:
            x_ND = x_ND + block(x_ND)
        return [self.last(x_ND)], ()


class CellHead(_Rowwise):
    """For each pixel of a picture, or row of a set."""

    kind = "of imagination's cells"

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width)
        self.mixed, self.last = nn.Linear(width, width), nn.Linear(width, outputs)

    def _outputs(self, parts: Observation, *_: object) -> Found:
        return [self.last(F.relu(self.mixed(F.relu(parts["x"]))))], ()
