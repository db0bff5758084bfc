"""A reward is of one of four kinds: nothing, a usual one, or a leap down or up.

A death or a prize may be a hundred usual rewards. One Gaussian for all would overshoot those, and
the bot would fear a death that costs twice what it does.

Shapes: N samples, K components of the mixture, O outputs.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.model.predictor.columns import Columns, Fit

NOTHING, USUAL, DOWN, UP = range(KINDS := 4)
BLUR = 0.05
LEAP = 8  # usual rewards
SURE = 30.0  # a logit


class Rewards(nn.Module):
    outputs = 3  # a usual one's mean and deviation, and a leap's size

    def __init__(self) -> None:
        super().__init__()
        self.usual = Columns(1, BLUR)
        # By kind. Only the leaps' sizes are used.
        self.low_4, self.mean_4, self.high_4 = (nn.Buffer(torch.zeros(KINDS)) for _ in range(3))
        self.shares_4 = nn.Buffer(torch.eye(KINDS)[NOTHING].clone())

    def calibrate(self, rewards_N: Tensor, rescale: bool) -> None:
        self._calibrate_usual(rewards_N, rescale)
        kinds_N = self.kinds(rewards_N)
        self._calibrate_usual(rewards_N[kinds_N == USUAL], rescale=False)
        for kind in kinds_N.unique().tolist():
            own_N = rewards_N[kinds_N == kind]
            self.low_4[kind], self.high_4[kind] = own_N.aminmax()
            self.mean_4[kind] = own_N.mean()
        if len(kinds_N):
            self.shares_4.copy_(kinds_N.bincount(minlength=KINDS) / len(kinds_N))

    def kinds(self, rewards_N: Tensor) -> Tensor:
        leaps_N = rewards_N.abs() > LEAP * self.usual.step_C
        return (DOWN + (rewards_N > 0)).where(leaps_N, rewards_N != 0)

    def log_odds(self, logits_N4: Tensor) -> Tensor:
        """Of the kinds, from what a network adds to their shares so far."""
        return (logits_N4 + self.shares_4.log().clamp(min=-SURE)).log_softmax(dim=1)

    def fit(self, outputs_NOK: Tensor, rewards_N: Tensor) -> Fit:
        """NK each: of the size, given the kind."""
        kinds_N1, rewards_N1 = self.kinds(rewards_N)[:, None], rewards_N[:, None]
        mean_N1 = self.mean_4[kinds_N1]
        beyond_N1 = (rewards_N1 / mean_N1 - 1).where((kinds_N1 > USUAL) & (mean_N1 != 0), 0)
        leap_NK = -(outputs_NOK[:, -1] - beyond_N1).square() * (kinds_N1 > USUAL)
        usual = self.usual.fit(_changing(outputs_NOK), torch.zeros_like(rewards_N1), rewards_N1)
        return Fit(*(each[..., 0].where(kinds_N1 == USUAL, leap_NK) for each in usual))

    def sample(self, outputs_NO: Tensor, kinds_N: Tensor, rng: torch.Generator) -> Tensor:
        """N, from one component."""
        usual_N1 = self.usual.sample(
            _changing(outputs_NO), outputs_NO.new_zeros(len(kinds_N), 1), rng
        )
        other_N = self.mean_4[kinds_N] * (1 + outputs_NO[:, -1])
        other_N = other_N.clamp(self.low_4[kinds_N], self.high_4[kinds_N])
        return usual_N1[:, 0].where(kinds_N == USUAL, other_N)

    def _calibrate_usual(self, rewards_N: Tensor, rescale: bool) -> None:
        """A reward is a change from 0."""
        self.usual.calibrate(F.pad(rewards_N, (0, 1))[:, None], rewards_N[:, None], rescale)


def _changing(outputs_NO: Tensor) -> Tensor:
    """The outputs of one column, which surely changes."""
    sure_N1 = torch.full_like(outputs_NO[:, :1], SURE)
    return torch.cat((sure_N1, outputs_NO[:, :-1]), dim=1)[..., None]
