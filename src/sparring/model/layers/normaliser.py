"""Running statistics of another's game, which bring its observations and rewards to unit size.

They are buffers, so they are saved with the weights. Shapes: N samples, F features.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sparring.core.spaces import PRESENT, EntitySet, Image, Integers, Observation, Part
from sparring.model.tracing import leaf

LIMIT = 8.0  # standard deviations
EPSILON = 1e-8


class Moments(nn.Module):
    """Of each feature, or of an image's channels."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._is_set, size = isinstance(part, EntitySet), part.shape[-1]
        self.totals_3F = nn.Buffer(torch.zeros(3, size, dtype=torch.float64))
        self.mean_F = nn.Buffer(torch.zeros(size))
        self.scale_F = nn.Buffer(torch.full((size,), 1 / 255 if isinstance(part, Image) else 1.0))

    @leaf
    def forward(self, x_F: Tensor) -> Tensor:
        y_F = ((x_F.float() - self.mean_F) * self.scale_F).clamp(-LIMIT, LIMIT)
        return y_F * x_F.narrow(-1, PRESENT, 1).sign().abs() if self._is_set else y_F

    def totals(self, x_F: Tensor) -> Tensor:
        """3F: the count, the sum and the sum of squares."""
        x_NF = x_F.flatten(0, -2)
        x_NF = (x_NF[x_NF[:, PRESENT] != 0] if self._is_set else x_NF).double()
        sums_F = x_NF.sum(dim=0)
        return torch.stack((torch.full_like(sums_F, len(x_NF)), sums_F, x_NF.square().sum(dim=0)))

    def add(self, totals_3F: Tensor) -> None:
        count_F, sums_F, squares_F = self.totals_3F.add_(totals_3F.to(self.totals_3F.device))
        if count_F[0]:
            mean_F = sums_F / count_F
            # The second term keeps rounding from passing for the spread of a constant.
            floor_F = EPSILON + 1e-10 * mean_F.square()
            self.scale_F.copy_((squares_F / count_F - mean_F.square() + floor_F).rsqrt())
            self.mean_F.copy_(mean_F)
            if self._is_set:
                self.mean_F[PRESENT], self.scale_F[PRESENT] = 0, 1


class Normaliser(nn.Module):
    def __init__(self, parts: Mapping[str, Part]) -> None:
        super().__init__()
        self.names = [name for name, part in parts.items() if not isinstance(part, Integers)]
        self.moments = [Moments(parts[name]) for name in self.names]
        self.parts = nn.ModuleList(self.moments)

    def forward(self, observation: Observation) -> Observation:
        pairs = zip(self.names, self.moments, strict=True)
        return Observation(observation | {name: own(observation[name]) for name, own in pairs})


class RewardScale(nn.Module):
    """Divides rewards by the root mean square of their discounted sums."""

    def __init__(self) -> None:
        super().__init__()
        self.totals_2 = nn.Buffer(torch.zeros(2, dtype=torch.float64))  # a count, and squares

    def forward(self, rewards: Tensor) -> Tensor:
        count, squares = self.totals_2
        return rewards * torch.rsqrt(squares / count.clamp(min=1) + EPSILON).float()
