"""How each kind of part is read, and predicted.

All parts share the component of one mixture, so that what chance does to one fits the others.

Shapes: N samples, K components, C columns, O outputs of a column, P cells (a set's rows or an
image's pixels), F features, L logits of all integers.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.spaces import PRESENT, EntitySet, Image, Integers, Observation
from sparring.model.layers.encoder import IntegersEncoder
from sparring.model.predictor.columns import BLUR, MARGIN, OUTPUTS, Columns, Fit
from sparring.model.predictor.layers import CellHead

SET_WIDTH, PIXEL_WIDTH = 64, 32  # features of a cell
DRAWS = 4  # of a picture, at most, until it does not stray
CHANGE_LOGIT = -5.0  # of a pixel, at first: most stay as they are
PATCH = 5  # pixels: how far around itself one looks


class Reading(NamedTuple):
    features_NF: Tensor  # for the trunk
    own: Tensor  # whatever the part needs again, to predict


class PartModel(nn.Module, ABC):
    names: list[str]  # of the observation's tensors that it is for
    features: int  # that it gives the trunk
    outputs: int  # that it takes from it

    def calibrate(self, now_N: Observation, then_N: Observation, rescale: bool) -> None:
        """On pairs of observations that followed one another."""

    def strays(self, seen_N: Observation) -> Tensor | bool:
        """N: whether it is unlike any real one, in a way that no single number shows."""
        return False

    @abstractmethod
    def read(self, now_N: Observation) -> Reading: ...

    @abstractmethod
    def fit(self, outputs_NF: Tensor, own: Tensor, now_N: Observation, then_N: Observation) -> Fit:
        """NK each."""

    @abstractmethod
    def sample(
        self, outputs_NF: Tensor, own: Tensor, now_N: Observation, k_N: Tensor, rng: torch.Generator
    ) -> dict[str, Tensor]: ...


def chosen(outputs_NK: Tensor, k_N: Tensor, dim: int) -> Tensor:
    """Each sample's own component, which lies along `dim`."""
    return outputs_NK.movedim(dim, 1)[torch.arange(len(k_N), device=k_N.device), k_N]


class Numbers(PartModel):
    """All vectors and masks, side by side."""

    def __init__(self, shapes: Mapping[str, torch.Size], components: int) -> None:
        super().__init__()
        self.names, self._sizes = list(shapes), [math.prod(shape) for shape in shapes.values()]
        self.features, self._components = sum(self._sizes), components
        self.outputs, self.columns = OUTPUTS * components * self.features, Columns(self.features)

    def calibrate(self, now_N: Observation, then_N: Observation, rescale: bool) -> None:
        now_NC, then_NC = self._joined(now_N), self._joined(then_N)
        self.columns.calibrate(torch.cat((now_NC, then_NC)), then_NC - now_NC, rescale)

    def read(self, now_N: Observation) -> Reading:
        return Reading(self.columns(now_NC := self._joined(now_N)), now_NC)

    def fit(self, outputs_NF: Tensor, own: Tensor, now_N: Observation, then_N: Observation) -> Fit:
        found = self.columns.fit(self._arranged(outputs_NF), own, self._joined(then_N))
        return Fit(*(each.sum(dim=2) for each in found))

    def sample(
        self, outputs_NF: Tensor, own: Tensor, now_N: Observation, k_N: Tensor, rng: torch.Generator
    ) -> dict[str, Tensor]:
        next_NC = self.columns.sample(chosen(self._arranged(outputs_NF), k_N, 2), own, rng)
        pairs = zip(self.names, next_NC.split(self._sizes, dim=1), strict=True)
        return {n: each.reshape(now_N[n].shape).to(now_N[n].dtype) for n, each in pairs}

    def _joined(self, seen_N: Observation) -> Tensor:
        return torch.cat([seen_N[name].flatten(1).float() for name in self.names], dim=1)

    def _arranged(self, outputs_NF: Tensor) -> Tensor:
        return outputs_NF.reshape(-1, OUTPUTS, self._components, self.features)


class Choices(PartModel):
    """Integers. Each has a logit for each value, and one more for the value that it has now."""

    def __init__(self, name: str, part: Integers, components: int) -> None:
        super().__init__()
        self.names, self._components, self.encoder = [name], components, IntegersEncoder(part)
        self._groups = [(count, len(list(same))) for count, same in itertools.groupby(part.counts)]
        self.features = self.encoder.size
        self.outputs = components * (sum(part.counts) + len(part.counts))

    def read(self, now_N: Observation) -> Reading:
        now_NC = now_N[self.names[0]]
        return Reading(self.encoder(now_NC[:, None])[:, 0], now_NC.long())

    def fit(self, outputs_NF: Tensor, own: Tensor, now_N: Observation, then_N: Observation) -> Fit:
        thens = then_N[self.names[0]].long().split([many for _, many in self._groups], dim=1)
        each = [
            logits_NKCL.log_softmax(3).take_along_dim(then_NC[:, None, :, None], 3).sum(dim=(2, 3))
            for logits_NKCL, then_NC in zip(self._logits(outputs_NF, own), thens, strict=True)
        ]
        return Fit(total_NK := torch.stack(each).sum(dim=0), total_NK)

    def sample(
        self, outputs_NF: Tensor, own: Tensor, now_N: Observation, k_N: Tensor, rng: torch.Generator
    ) -> dict[str, Tensor]:
        groups = (chosen(logits_NKCL, k_N, 1) for logits_NKCL in self._logits(outputs_NF, own))
        drawn = [
            (each - torch.empty_like(each).exponential_(generator=rng).log()).argmax(dim=2)
            for each in groups
        ]
        return {self.names[0]: torch.cat(drawn, dim=1).int()}

    def _logits(self, outputs_NF: Tensor, now_NC: Tensor) -> list[Tensor]:
        """NKCL, for each run of integers that have as many values."""
        widths = [self._components * many * (count + 1) for count, many in self._groups]
        nows, found = now_NC.split([many for _, many in self._groups], dim=1), []
        for (count, many), own_NF, own_NC in zip(
            self._groups, outputs_NF.split(widths, dim=1), nows, strict=True
        ):
            own_NKCL = own_NF.reshape(-1, self._components, many, count + 1)
            same_N1CL = own_NC[:, None, :, None] == torch.arange(count, device=own_NC.device)
            found.append(own_NKCL[..., 1:] + own_NKCL[..., :1] * same_N1CL)
        return found


class _Cells(PartModel):
    """One small network serves every cell, and is told of the whole by the trunk."""

    def __init__(self, name: str, columns: int, components: int, width: int) -> None:
        super().__init__()
        self.names, self._components, self.columns = [name], components, Columns(columns)
        self.features = self.outputs = width
        self.head = CellHead(width, OUTPUTS * components * columns)

    def _outputs(self, context_NF: Tensor, cells_NPF: Tensor) -> Tensor:
        """NPOKC."""
        found = self.head((cells_NPF + context_NF[:, None]).flatten(0, 1))
        found_NPOKC: Tensor = found.view(*cells_NPF.shape[:2], OUTPUTS, self._components, -1)
        return found_NPOKC[:, :, :1].contiguous() if self.columns.only_flips else found_NPOKC


class Pixels(_Cells):
    def __init__(self, name: str, part: Image, components: int) -> None:
        super().__init__(name, part.channels, components, PIXEL_WIDTH)
        self.patch = nn.Conv2d(part.channels, PIXEL_WIDTH, PATCH, padding=PATCH // 2, bias=False)
        self.places_PF = nn.Parameter(torch.zeros(part.height * part.width, PIXEL_WIDTH))
        nn.init.constant_(self.head.last.bias[: components * part.channels], CHANGE_LOGIT)
        self.sums_2C = nn.Buffer(torch.zeros(2, part.channels))  # the least and the most

    def calibrate(self, now_N: Observation, then_N: Observation, rescale: bool) -> None:
        now_NPC, then_NPC = self._cells(now_N), self._cells(then_N)
        both_NPC = torch.cat((now_NPC, then_NPC))
        self.columns.calibrate(both_NPC.flatten(0, 1), (then_NPC - now_NPC).flatten(0, 1), rescale)
        if len(both_NPC):
            low_C, high_C = both_NPC.sum(dim=1).aminmax(dim=0)
            # Drawn shades never add up exactly.
            blur_C = BLUR * high_C * ~self.columns.flips_C
            room_C = MARGIN * (high_C - low_C) + blur_C
            self.sums_2C.copy_(torch.stack((low_C - room_C, high_C + room_C)))

    def strays(self, seen_N: Observation) -> Tensor:
        """Pixels are drawn apart, so a ball may split in two, and earn twice ever after."""
        sums_NC = self._cells(seen_N).sum(dim=1)
        return ((sums_NC < self.sums_2C[0]) | (sums_NC > self.sums_2C[1])).any(dim=1)

    def read(self, now_N: Observation) -> Reading:
        patches_NFHW = self.patch(self.columns(now_N[self.names[0]].float()).movedim(3, 1))
        cells_NPF = patches_NFHW.movedim(1, 3).flatten(1, 2) + self.places_PF
        most_NF11 = F.adaptive_max_pool2d(cells_NPF[:, None].movedim(3, 1), 1)
        return Reading(most_NF11.flatten(1).relu(), cells_NPF)

    def fit(self, outputs_NF: Tensor, own: Tensor, now_N: Observation, then_N: Observation) -> Fit:
        pair = self._cells(now_N), self._cells(then_N)
        found = self.columns.fit(self._outputs(outputs_NF, own), *pair)
        return Fit(*(each.sum(dim=1).sum(dim=2) for each in found))

    def sample(
        self, outputs_NF: Tensor, own: Tensor, now_N: Observation, k_N: Tensor, rng: torch.Generator
    ) -> dict[str, Tensor]:
        [name], outputs_NPOC = self.names, chosen(self._outputs(outputs_NF, own), k_N, 3)
        now_NPC, again = self._cells(now_N), torch.arange(len(k_N), device=k_N.device)
        next_NHWC = now_N[name].clone()
        for _ in range(DRAWS):
            drawn_NPC = self.columns.sample(outputs_NPOC[again], now_NPC[again], rng, together=True)
            drawn = drawn_NPC.round().clamp(0, 255).to(torch.uint8).view(-1, *next_NHWC.shape[1:])
            next_NHWC[again] = drawn
            if not len(again := again[self.strays(Observation({name: drawn}))]):
                break
        return {name: next_NHWC}

    def _cells(self, seen_N: Observation) -> Tensor:
        return seen_N[self.names[0]].flatten(1, 2).float()


class Rows(_Cells):
    """Of a set. An entity keeps its row in a prediction, and new ones take the first free rows."""

    def __init__(self, name: str, part: EntitySet, components: int) -> None:
        super().__init__(name, part.columns, components, SET_WIDTH)
        self.used = nn.Buffer(torch.tensor(part.rows))  # one more than real entities have taken
        self.row = nn.Linear(part.columns + 2, SET_WIDTH)
        self.pooled, self.own = (nn.Linear(SET_WIDTH, SET_WIDTH) for _ in range(2))

    def calibrate(self, now_N: Observation, then_N: Observation, rescale: bool) -> None:
        taken_P = (then_N[self.names[0]] + now_N[self.names[0]])[..., PRESENT].any(dim=0)
        self.used.fill_(min(len(taken_P), 2 + max(taken_P.nonzero()[:, 0].tolist(), default=0)))
        now_NPC, then_NPC = self._cells(now_N), self._cells(then_N)
        both_NC = torch.cat((now_NPC, then_NPC)).flatten(0, 1)
        values_NC = both_NC[both_NC[:, PRESENT] != 0]
        self.columns.calibrate(values_NC, values_NC[:0], rescale)  # the scales, to match by
        then_NPC = self._matched(now_NPC, then_NPC)
        changes_NC = (then_NPC - now_NPC)[then_NPC[..., PRESENT] != 0]
        self.columns.calibrate(values_NC, changes_NC, rescale)
        # An entity is born from zeros, so none of its numbers flips, and only its presence does.
        self.columns.flips_C.zero_()
        self.columns.flips_C[PRESENT], self.columns.mean_C[PRESENT] = True, 0
        self.columns.low_C[PRESENT], self.columns.high_C[PRESENT] = 0, 1

    def read(self, now_N: Observation) -> Reading:
        now_NPC = self._cells(now_N)
        present_NP1 = now_NPC[..., PRESENT, None]
        rank_NP1 = (1 - present_NP1).cumsum(dim=1) * (1 - present_NP1)
        free = (rank_NP1 == 1).float(), (1 - present_NP1) / rank_NP1.clamp(min=1)
        rows_NPF = torch.cat((self.columns(now_NPC) * present_NP1, *free), dim=2)
        cells_NPF = F.relu(self.row(rows_NPF))
        pooled_NPF = F.relu(self.pooled(cells_NPF)) * present_NP1
        half = SET_WIDTH // 2  # a sum can count, and a maximum cannot
        pooled = pooled_NPF[..., :half].amax(dim=1), pooled_NPF[..., half:].sum(dim=1).log1p()
        return Reading(torch.cat(pooled, dim=1), self.own(cells_NPF))

    def fit(self, outputs_NF: Tensor, own: Tensor, now_N: Observation, then_N: Observation) -> Fit:
        now_NPC = self._cells(now_N)
        then_NPC = self._matched(now_NPC, self._cells(then_N))
        counted_NPC = then_NPC[..., PRESENT, None].repeat(1, 1, now_NPC.shape[2])
        counted_NPC[..., PRESENT] = 1
        found = self.columns.fit(self._outputs(outputs_NF, own), now_NPC, then_NPC)
        return Fit(*((each * counted_NPC[:, :, None]).sum(dim=1).sum(dim=2) for each in found))

    def sample(
        self, outputs_NF: Tensor, own: Tensor, now_N: Observation, k_N: Tensor, rng: torch.Generator
    ) -> dict[str, Tensor]:
        outputs_NPOC = chosen(self._outputs(outputs_NF, own), k_N, 3)
        next_NPC = self.columns.sample(outputs_NPOC, self._cells(now_N), rng)
        unused = now_N[self.names[0]].shape[1] - next_NPC.shape[1]
        return {self.names[0]: F.pad(next_NPC * next_NPC[..., PRESENT, None], (0, 0, 0, unused))}

    def _cells(self, seen_N: Observation) -> Tensor:
        rows_NPC = seen_N[self.names[0]][:, : int(self.used)]
        return rows_NPC.where(rows_NPC[..., PRESENT, None] != 0, 0)

    def _matched(self, now_NPC: Tensor, then_NPC: Tensor) -> Tensor:
        return matched(now_NPC, then_NPC, self.columns.scale_C)


@torch.no_grad()
def matched(now_NPC: Tensor, then_NPC: Tensor, scale_C: Tensor) -> Tensor:
    """`then`, with each entity in the row of the nearest of `now`, or in the first free one."""
    had_NP, has_NP = (each[..., PRESENT] != 0 for each in (now_NPC, then_NPC))
    samples_N, rows = torch.arange(len(had_NP), device=had_NP.device), had_NP.shape[1]
    far = 1e6  # above any distance, and still exact for whole numbers
    distances_NPP = torch.cdist(now_NPC * scale_C, then_NPC * scale_C).clamp(max=far / 2)
    free_NP1 = far + torch.arange(rows, device=had_NP.device)[:, None]
    costs_NPP = distances_NPP.where(had_NP[..., None], free_NP1)
    costs_NPP.masked_fill_(~has_NP[:, None], torch.inf)
    placed_NPC = torch.zeros_like(then_NPC)
    for _ in range(int(has_NP.sum(dim=1).max()) if len(has_NP) else 0):
        cost_N, at_N = costs_NPP.flatten(1).min(dim=1)
        old_N, new_N = at_N // rows, at_N % rows
        placed_NPC[samples_N, old_N] += then_NPC[samples_N, new_N] * cost_N.isfinite()[:, None]
        costs_NPP[samples_N, old_N] = costs_NPP[samples_N, :, new_N] = torch.inf
    return placed_NPC
