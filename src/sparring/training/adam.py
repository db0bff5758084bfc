"""Adam, on torch's fused kernel. Its class for that imports the compiler, which takes seconds."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

BETAS, EPSILON = (0.9, 0.99), 1e-7


class Adam:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._numbers = {each: number for number, each in enumerate(parameters)}
        self.moments: dict[int, dict[str, Tensor]] = {}  # by the parameter's number

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        found = [(each, each.grad) for each in self._parameters if each.grad is not None]

        def moment(name: str) -> list[Tensor]:
            return [self.moments_of(each)[name] for each, _ in found]

        adam(
            [each for each, _ in found],
            [grad for _, grad in found],
            moment("exp_avg"),
            moment("exp_avg_sq"),
            [],
            moment("step"),
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=learning_rate,
            weight_decay=0,
            eps=EPSILON,
            maximize=False,
        )

    def moments_of(self, parameter: Tensor) -> dict[str, Tensor]:
        """They begin when they are first asked for."""
        if (number := self._numbers[parameter]) not in self.moments:
            self.moments[number] = {
                "step": parameter.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        return self.moments[number]

    def load(self, moments: Mapping[int, Mapping[str, Tensor]]) -> None:
        """Takes copies, on the parameters' device."""
        self.moments = {
            number: {
                name: part.to(self._parameters[number].device, copy=True).contiguous()
                for name, part in each.items()
            }
            for number, each in moments.items()
        }
