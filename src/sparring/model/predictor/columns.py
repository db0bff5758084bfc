"""How numbers change from one decision to the next: each stays as it is, or takes a random step.

A step is Gaussian after asinh, which keeps a rare leap from drowning the usual small ones. A column
that has only ever had two values flips instead.

Shapes: N samples, K components of the mixture, C columns, O outputs of a column.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.model.layers.normaliser import LIMIT

OUTPUTS = 3  # the logit of a change, and the step's mean and deviation
BLUR = 0.02  # of a usual step: an error that is not worth learning away, and is never drawn
USUAL_STEP = 0.9  # the quantile of the changes that is taken for one
MARGIN = 0.1  # of a column's range so far, by which a prediction may leave it
SAMPLES = 1 << 14  # at most, for that quantile


class Fit(NamedTuple):
    """Of what really happened, under each component."""

    log_likelihood: Tensor
    # With each Gaussian weighed by its deviation (beta-NLL), or the easiest would take all the say.
    objective: Tensor


class Columns(nn.Module):
    def __init__(self, count: int, blur: float = BLUR) -> None:
        super().__init__()
        self.count, self._blur = count, blur
        self.mean_C, self.low_C, self.high_C, self.reach_C = (
            nn.Buffer(torch.zeros(count)) for _ in range(4)
        )
        self.scale_C, self.step_C = (nn.Buffer(torch.ones(count)) for _ in range(2))
        self.flips_C = nn.Buffer(torch.ones(count, dtype=torch.bool))

    @property
    def only_flips(self) -> bool:
        """If so, the Gaussians' work is saved. A GPU would have to be awaited."""
        return self.flips_C.is_cpu and bool(self.flips_C.all())

    @torch.no_grad()
    def calibrate(self, values_NC: Tensor, changes_NC: Tensor, rescale: bool) -> None:
        """The bounds follow the data. New scales would have to be learnt, so they come seldom."""
        if not len(values_NC):
            return
        low_C, high_C = values_NC.aminmax(dim=0)
        self.flips_C.copy_(((values_NC == low_C) | (values_NC == high_C)).all(dim=0))
        unseen_C = (self.low_C == self.high_C) | rescale
        self.low_C.copy_(low_C)
        self.high_C.copy_(high_C)
        spread_C = (high_C - low_C).where(self.flips_C, values_NC.std(dim=0, correction=0))
        mean_C = low_C.where(self.flips_C, values_NC.mean(dim=0))
        self.mean_C.copy_(mean_C.where(unseen_C, self.mean_C))
        self.scale_C.copy_((1 / spread_C).where(spread_C > 1e-20, 1).where(unseen_C, self.scale_C))
        if len(changes_NC):
            sizes_NC = changes_NC.abs()
            some_NC = sizes_NC[:: -(-len(sizes_NC) // SAMPLES)]
            usual_C = some_NC.where(some_NC > 0, torch.nan).cpu().nanquantile(USUAL_STEP, dim=0)
            usual_C = usual_C.to(sizes_NC.device)
            usual_C = usual_C.where(usual_C > 0, sizes_NC.amax(dim=0))
            renewed_C = ((self.reach_C == 0) | rescale) & (usual_C > 0)
            self.step_C.copy_(usual_C.where(renewed_C, self.step_C))
            self.reach_C.copy_((sizes_NC.amax(dim=0) / self.step_C).asinh() * (1 + MARGIN))

    def forward(self, values_C: Tensor) -> Tensor:
        """At about unit size."""
        return ((values_C - self.mean_C) * self.scale_C).clamp(-LIMIT, LIMIT)

    def fit(self, outputs_OKC: Tensor, now_C: Tensor, then_C: Tensor) -> Fit:
        """KC each, for any leading dimensions. With `only_flips`, one output will do."""
        change_1C = (then_C - now_C).unsqueeze(-2)
        changed_1C = change_1C != 0
        logit_KC, *gaussian = outputs_OKC.unbind(-3)
        stays_KC = F.logsigmoid(logit_KC * (2 * changed_1C.float() - 1))
        if not gaussian:
            return Fit(stays_KC, stays_KC)
        deviation_KC = (F.softplus(gaussian[1]).square() + self._blur**2).sqrt()
        error_KC = ((change_1C / self.step_C).asinh() - gaussian[0]) / deviation_KC
        surprise_KC = deviation_KC.log().addcmul(error_KC, error_KC, value=0.5)
        surprise_KC = (surprise_KC + math.log(math.tau) / 2) * (changed_1C & ~self.flips_C)
        return Fit(stays_KC - surprise_KC, stays_KC - surprise_KC * deviation_KC.detach())

    def sample(
        self, outputs_OC: Tensor, now_C: Tensor, rng: torch.Generator, together: bool = False
    ) -> Tensor:
        """From one component.

        With `together`, a sample's likely changes share one draw. Each keeps its odds, but a thing
        that fails to leave one pixel also fails to reach the next.
        """
        logit_C, *gaussian = outputs_OC.unbind(-2)
        even_C = torch.empty_like(now_C).uniform_(generator=rng)
        if together:
            shared = now_C.new_empty(len(now_C), *[1] * (now_C.ndim - 1)).uniform_(generator=rng)
            even_C = even_C.where(logit_C < 0, shared)
        changes_C = even_C < logit_C.sigmoid()
        next_C = self.low_C + self.high_C - now_C
        if gaussian:
            noise_C = torch.empty_like(now_C).normal_(generator=rng)
            step_C = gaussian[0].addcmul(F.softplus(gaussian[1]), noise_C).nan_to_num()
            stepped_C = now_C.addcmul(step_C.clamp(-self.reach_C, self.reach_C).sinh(), self.step_C)
            room_C = MARGIN * (self.high_C - self.low_C)
            stepped_C = stepped_C.clamp(self.low_C - room_C, self.high_C + room_C)
            next_C = next_C.where(self.flips_C, stepped_C)
        return next_C.where(changes_C, now_C)
