"""One encoder for each kind of part, and all of an observer's parts as one vector.

Shapes: B observers, T decisions, F features, N integers, R rows of a set, C its columns, J edges.
"""

import itertools
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.core.spaces import PRESENT, EntitySet, Image, Integers, Observation, Part, Vector
from sparring.model.tracing import leaf

INTEGER_SIZE, SET_SIZE, IMAGE_SIZE = 32, 64, 128  # features; an integer of few values has fewer
SMALL_SIDE = 12  # pixels: an image is halved until no side is longer


class VectorEncoder(nn.Module):
    def __init__(self, part: Vector) -> None:
        super().__init__()
        self.size = part.size

    def forward(self, vector_BTF: Tensor) -> Tensor:
        return vector_BTF


class IntegersEncoder(nn.Module):
    """A learnt vector for each value, which begins one-hot where there is room."""

    def __init__(self, part: Integers) -> None:
        super().__init__()
        each = min(max(part.counts), INTEGER_SIZE)
        self.size = each * len(part.counts)
        rows = [
            torch.eye(count, each) if count <= each else torch.randn(count, each) * each**-0.5
            for count in part.counts
        ]
        self.table = nn.Parameter(torch.cat(rows))
        starts = [0, *itertools.accumulate(part.counts[:-1])]
        self.starts_N = nn.Buffer(torch.tensor(starts, dtype=part.dtype), persistent=False)

    @leaf
    def forward(self, integers_BTN: Tensor) -> Tensor:
        return F.embedding(integers_BTN + self.starts_N, self.table).flatten(2)


class EntitySetEncoder(nn.Module):
    """The most of each feature over the rows that are present, and zeros if none is."""

    def __init__(self, part: EntitySet) -> None:
        super().__init__()
        self.size, self.row = SET_SIZE, nn.Linear(part.columns, SET_SIZE)

    @leaf
    def forward(self, rows_BTRC: Tensor) -> Tensor:
        return (F.relu(self.row(rows_BTRC)) * _present(rows_BTRC)).amax(-2)


class ImageEncoder(nn.Module):
    def __init__(self, part: Image) -> None:
        super().__init__()
        self.size, self.layers = IMAGE_SIZE, nn.Sequential()
        height, width, channels = part.shape
        while not self.layers or max(height, width) > SMALL_SIDE:
            stride, filters = 1 + (max(height, width) > SMALL_SIDE), 32 if self.layers else 16
            self.layers.extend([nn.Conv2d(channels, filters, 3, stride, padding=1), nn.ReLU()])
            height, width, channels = -(-height // stride), -(-width // stride), filters
        last = nn.Linear(height * width * channels, IMAGE_SIZE)
        self.layers.extend([nn.Flatten(), last, nn.ReLU()])

    @leaf
    def forward(self, pixels_BTHWC: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        features: Tensor = self.layers(pixels_BTHWC.flatten(0, 1).movedim(3, 1).to(dtype))
        return torch.unflatten(features, 0, pixels_BTHWC.shape[:2])


ENCODERS = {
    Vector: VectorEncoder,
    Integers: IntegersEncoder,
    EntitySet: EntitySetEncoder,
    Image: ImageEncoder,
}


class Encoder(nn.Module):
    """These parts of an observation, side by side in `size` features."""

    def __init__(self, parts: Mapping[str, Part]) -> None:
        super().__init__()
        encoders = [ENCODERS[type(part)](part) for part in parts.values()]
        self.size: int = sum(each.size for each in encoders)
        self._names, self.parts = list(parts), nn.ModuleList(encoders)

    def forward(self, observation_BT: Observation) -> Tensor:
        pairs = zip(self._names, self.parts, strict=True)
        return torch.cat([encode(observation_BT[name]) for name, encode in pairs], dim=-1)


def as_edges(own_BTF: Tensor, sets_BTRC: Sequence[Tensor], columns: Sequence[int]) -> Tensor:
    """BTJF: an edge to the observer, then the sets' rows, each set in columns of its own."""
    total, ends = sum(columns), itertools.accumulate(columns)
    edges = [F.pad(torch.ones_like(own_BTF.narrow(-1, 0, 1).unsqueeze(-2)), (0, total))]
    for rows_BTRC, count, end in zip(sets_BTRC, columns, ends, strict=True):
        apart_BTRF = F.pad(rows_BTRC, (end - count, total - end))
        edges.append(torch.cat((_present(rows_BTRC), apart_BTRF), dim=-1))
    return torch.cat(edges, dim=-2)


def _present(rows_RC: Tensor) -> Tensor:
    """R1, 0 or 1."""
    return rows_RC.narrow(-1, PRESENT, 1).sign().abs()
