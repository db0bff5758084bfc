"""Tells from random play whether a PettingZoo game's agents compete, and in which teams.

Shapes: T decisions, S seats.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sparring.errors import SparringError

EVIDENCE = 3  # decisions at which one seat gained


def find_teams(rewards_TS: NDArray[np.float32]) -> list[int]:
    """Two seats are rivals if, whenever one earns more than is usual for it, the other earns less.

    Seats join the first team in which they have no rival.
    """
    usual_S = np.median(rewards_TS, axis=0)
    gains_TS, losses_TS = rewards_TS > np.maximum(usual_S, 0), rewards_TS < usual_S
    # In a game of one decision, half may be losses, so that a loss is what is usual.
    gains_TS |= (rewards_TS > 0) & (zero_sum_T1 := _sums_to_zero(rewards_TS))
    losses_TS |= (rewards_TS < 0) & zero_sum_T1
    gains_S1 = gains_TS.sum(axis=0)[:, None]
    costs_SS = (gains_TS.T.astype(int) @ losses_TS == gains_S1) & (gains_S1 >= EVIDENCE)
    rivals_SS, teams = costs_SS | costs_SS.T, list[int]()
    for rivals_S in rivals_SS:
        taken = {team for team, rival in zip(teams, rivals_S, strict=False) if rival}
        teams.append(min(set(range(len(taken) + 1)) - taken))
    return teams


def checked_teams(teams: Sequence[int], agents: Sequence[str]) -> list[int]:
    """As given in a setting, and numbered from 0."""
    if len(teams) != len(agents):
        raise SparringError(
            f"environment.teams lists {len(teams)}: give a number for each of {', '.join(agents)}"
        )
    return [list(dict.fromkeys(teams)).index(team) for team in teams]


def _sums_to_zero(rewards_TS: NDArray[np.float32]) -> NDArray[np.bool_]:
    return np.asarray(np.abs(rewards_TS.sum(axis=1, keepdims=True)) < 1e-6)
