"""Muon: momentum whose every update is made nearly orthogonal, for hidden weight matrices.

Torch has one too, but it always works in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

MOMENTUM = 0.9
# A quintic that drives every singular value towards 1, with Keller Jordan's coefficients.
_LINEAR, _CUBIC, _QUINTIC, _ITERATIONS = 3.4445, -4.7750, 2.0315, 5
_ADAM_STEP = 0.2  # the usual size of an entry of Adam's update, so that one rate suits both


class Muon:
    def __init__(self, matrices: Sequence[Tensor]) -> None:
        self.momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for matrix, momentum in self.momenta.items():
            if matrix.grad is not None:
                direction = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
                by_shape[_wide(matrix).shape].append((_wide(matrix), _wide(direction)))
        for (_, columns), pairs in by_shape.items():
            updates_BRC = orthogonalised(torch.stack([direction for _, direction in pairs]))
            updates_BRC *= learning_rate * _ADAM_STEP * columns**0.5
            for (matrix_RC, _), update_RC in zip(pairs, updates_BRC, strict=True):
                matrix_RC -= update_RC


def orthogonalised(x_BRC: Tensor) -> Tensor:
    """Each matrix with its singular vectors kept, and its singular values near 1."""
    x_BRC = x_BRC / (torch.linalg.matrix_norm(x_BRC, keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram_BRR = x_BRC @ x_BRC.mT
        factor_BRR = torch.baddbmm(gram_BRR, gram_BRR, gram_BRR, beta=_CUBIC, alpha=_QUINTIC)
        x_BRC = torch.baddbmm(x_BRC, factor_BRR, x_BRC, beta=_LINEAR)
    return x_BRC


def _wide(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.t()
