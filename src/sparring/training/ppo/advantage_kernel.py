"""Generalised advantage estimation as one Triton kernel: each thread walks one seat back in time.

Shapes: M matches, T decisions, S seats, L threads of one program (of M * S).
"""

import triton
import triton.language as tl
from torch import Tensor

_THREADS = 128


def fused_advantages(
    rewards_MTS: Tensor,
    values_MTS: Tensor,
    next_values_MTS: Tensor,
    done_MTS: Tensor,
    gamma: float,
    decay: float,
) -> Tensor:
    """Compute what `sparring.training.ppo.advantages.advantages` does on a CPU."""
    matches, length, seats = rewards_MTS.shape
    result_MTS = rewards_MTS.new_empty(matches, length, seats)
    _scan[(triton.cdiv(matches * seats, _THREADS),)](
        *(each.contiguous() for each in (rewards_MTS, values_MTS, next_values_MTS, done_MTS)),
        *(result_MTS, matches, float(gamma), float(gamma * decay)),
        *(length, seats, _THREADS),
    )
    return result_MTS


@triton.jit  # type: ignore[untyped-decorator]
def _scan(  # type: ignore[no-untyped-def]
    rewards_MTS,
    values_MTS,
    next_values_MTS,
    done_MTS,
    result_MTS,
    matches,
    gamma,
    carry,
    T: tl.constexpr,
    S: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    thread_L = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)
    match_L, seat_L = thread_L // S, thread_L % S
    real_L = match_L < matches
    advantage_L = tl.zeros((THREADS,), tl.float32)
    for back in range(T):
        at_L = (match_L * T + (T - 1 - back)) * S + seat_L
        aim_L = tl.load(rewards_MTS + at_L, real_L) + gamma * tl.load(
            next_values_MTS + at_L, real_L
        )
        goes_on_L = tl.load(done_MTS + at_L, real_L) == 0
        later_L = tl.where(goes_on_L, carry * advantage_L, 0.0)
        advantage_L = aim_L - tl.load(values_MTS + at_L, real_L) + later_L
        tl.store(result_MTS + at_L, advantage_L, real_L)
