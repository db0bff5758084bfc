"""Generalised advantage estimation as one Triton kernel: each thread walks one seat back in time.

Shapes: M matches, T decisions, S seats, L lanes of one program (of M * S).
"""

import triton
import triton.language as tl
from torch import Tensor

from sparring.games.interface import RUNNING

_LANES = 128


def fused_advantages(
    rewards_MTS: Tensor,
    values_MTS: Tensor,
    next_values_MTS: Tensor,
    ended_MT: Tensor,
    gamma: float,
    decay: float,
) -> Tensor:
    """Compute what `sparring.training.ppo.rollout.advantages` does on a CPU."""
    matches, length, seats = rewards_MTS.shape
    result_MTS = rewards_MTS.new_empty(matches, length, seats)
    _scan[(triton.cdiv(matches * seats, _LANES),)](
        *(each.contiguous() for each in (rewards_MTS, values_MTS, next_values_MTS, ended_MT)),
        *(result_MTS, matches, float(gamma), float(gamma * decay)),
        *(length, seats, RUNNING, _LANES),
    )
    return result_MTS


@triton.jit  # type: ignore[untyped-decorator]
def _scan(  # type: ignore[no-untyped-def]
    rewards_MTS,
    values_MTS,
    next_values_MTS,
    ended_MT,
    result_MTS,
    matches,
    gamma,
    carry,
    T: tl.constexpr,
    S: tl.constexpr,
    GOES_ON: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    lane_L = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    match_L, seat_L = lane_L // S, lane_L % S
    real_L = match_L < matches
    advantage_L = tl.zeros((LANES,), tl.float32)
    for back in range(T):
        moment_L = match_L * T + (T - 1 - back)
        at_L = moment_L * S + seat_L
        aim_L = tl.load(rewards_MTS + at_L, real_L) + gamma * tl.load(
            next_values_MTS + at_L, real_L
        )
        goes_on_L = tl.load(ended_MT + moment_L, real_L) == GOES_ON
        later_L = tl.where(goes_on_L, carry * advantage_L, 0.0)
        advantage_L = aim_L - tl.load(values_MTS + at_L, real_L) + later_L
        tl.store(result_MTS + at_L, advantage_L, real_L)
