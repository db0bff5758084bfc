"""Muon: momentum whose every update is made nearly orthogonal, for hidden weight matrices.

Torch has one too, but it always works in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat

import torch
from torch import Tensor

MOMENTUM = 0.9
# A quintic that drives every singular value towards 1, with Keller Jordan's coefficients.
LINEAR, CUBIC, QUINTIC, ITERATIONS = 3.4445, -4.7750, 2.0315, 5
ADAM_STEP = 0.2  # the usual size of an entry of Adam's update, so that one rate suits both

Spread = Callable[..., Iterable[object]]  # `map`, or one that uses several threads


class Muon:
    def __init__(self, matrices: Sequence[Tensor], iterations: int = ITERATIONS) -> None:
        self.iterations = iterations
        self.momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}

    @torch.no_grad()
    def step(self, learning_rate: float, spread: Spread = map) -> None:
        found = [(each, each.grad) for each in self.momenta if each.grad is not None]
        if not found:
            return
        grads, momenta = [grad for _, grad in found], [self.momenta[each] for each, _ in found]
        torch._foreach_lerp_(momenta, grads, 1 - MOMENTUM)
        directions = torch._foreach_lerp(grads, momenta, MOMENTUM)
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for (matrix, _), direction in zip(found, directions, strict=True):
            by_shape[(wide := _wide(matrix)).shape].append((wide, _wide(direction)))
        largest_first = sorted(
            by_shape.values(), key=lambda pairs: -len(pairs) * pairs[0][0].numel()
        )
        list(spread(_update, largest_first, repeat(learning_rate), repeat(self.iterations)))


@torch.no_grad()
def _update(pairs: Sequence[tuple[Tensor, Tensor]], learning_rate: float, iterations: int) -> None:
    """Matrices of one shape, each with its direction."""
    updates_BRC = orthogonalised(torch.stack([direction for _, direction in pairs]), iterations)
    size = learning_rate * ADAM_STEP * updates_BRC.shape[2] ** 0.5
    torch._foreach_sub_([matrix for matrix, _ in pairs], updates_BRC.unbind(), alpha=size)


def orthogonalised(x_BRC: Tensor, iterations: int = ITERATIONS) -> Tensor:
    """Each matrix with its singular vectors kept, and its singular values near 1."""
    x_BRC = x_BRC / (torch.linalg.matrix_norm(x_BRC, keepdim=True) + 1e-12)
    for _ in range(iterations):
        gram_BRR = x_BRC @ x_BRC.mT
        factor_BRR = torch.baddbmm(gram_BRR, gram_BRR, gram_BRR, beta=CUBIC, alpha=QUINTIC)
        x_BRC = torch.baddbmm(x_BRC, factor_BRR, x_BRC, beta=LINEAR)
    return x_BRC


def _wide(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.t()
