"""Reads the data sets of Boost and Broadside, the program whose game this is.

Shapes: R stored ticks, N decisions, K ticks of a decision, S seats, H action heads.
"""

import numpy as np
from numpy.typing import NDArray

from sparring.games.dogfight import state as s
from sparring.games.foreign import Arrays, ForeignLayout
from sparring.games.open_world import OpenWorlds

# A tick moves a ship by its new velocity, which float16 holds to a tenth of a pixel a second.
JUMP = 0.05  # pixels


class BoostAndBroadside(ForeignLayout):
    program = "Boost and Broadside"
    map_document = OpenWorlds([(s.WORLD_SIDE, s.WORLD_SIDE)]).documents()[0]
    motion_arrays = ("position", "velocity")
    history_ticks = int(s.RELOAD_TICKS)

    def __init__(self) -> None:
        self.tops = {
            "position": (s.WORLD_SIDE + 1,),  # a wrap can round up to the side itself
            "is_shooting": (2,),
            "team_ids": (2,),
            "actions": s.HEAD_SIZES,
            "expert_actions": s.HEAD_SIZES,
        }

    def arrays(self, seats: int) -> dict[str, tuple[tuple[int, ...], type]]:
        return {
            "position": ((seats, 2), np.float32),
            **dict.fromkeys(("velocity", "attitude"), ((seats, 2), np.float16)),
            **dict.fromkeys(("health", "power", "ang_vel"), ((seats,), np.float16)),
            **dict.fromkeys(("is_shooting", "team_ids"), ((seats,), np.uint8)),
            **dict.fromkeys(("actions", "expert_actions"), ((seats, len(s.HEADS)), np.uint8)),
            **dict.fromkeys(("rewards", "returns", "agent_skills"), ((seats,), np.float32)),
            "action_masks": ((seats,), np.bool_),
            "episode_ids": ((), np.int64),
        }

    def slots(self, seats: int) -> int:
        return seats * s.BULLETS_PER_SHIP

    def jumps(self, ticks: Arrays) -> NDArray[np.bool_]:
        """Its collector leaves out the tick before the last row of a match that it cuts off.

        And when it is busy, a copy's next match overwrites the first rows of the one that ended.
        """
        moves_RS2 = ticks["velocity"][1:].astype(np.float32) * s.DT
        misses_RS2 = np.diff(ticks["position"], axis=0) - moves_RS2
        misses_RS2 -= s.WORLD_SIDE * np.rint(misses_RS2 / s.WORLD_SIDE)
        jumps_R: NDArray[np.bool_] = np.abs(misses_RS2).max(axis=(1, 2)) > JUMP
        return jumps_R

    def decisions(self, ticks: Arrays, starts: NDArray[np.int64]) -> Arrays:
        count, seats = len(starts), ticks["health"].shape[1]
        ships_NSF = np.empty((count, seats, len(s.SHIP_FIELDS)), np.float32)
        for column, name in ((s.X, "position"), (s.VX, "velocity"), (s.HX, "attitude")):
            ships_NSF[..., column : column + 2] = ticks[name][starts]
        scalars = {s.TURN_RATE: "ang_vel", s.HEALTH: "health", s.POWER: "power", s.TEAM: "team_ids"}
        for column, name in scalars.items():
            ships_NSF[..., column] = ticks[name][starts]
        ships_NSF[..., s.RELOAD] = _reloads(ticks["is_shooting"])[starts]
        ships_NSF[..., s.FIRED] = ships_NSF[..., s.RELOAD] == s.RELOAD_TICKS
        return {
            "players": ships_NSF,
            "projectiles": np.zeros((count, self.slots(seats), len(s.BULLET_FIELDS)), np.float32),
            "private": np.zeros((count, seats, 0), np.float32),
            "map_ids": np.zeros(count, np.int32),
            "actions": _held_actions(ticks["actions"], starts),
            "expert_actions": ticks["expert_actions"][starts],
            "action_masks": (ships_NSF[..., s.HEALTH, None] > 0).repeat(len(s.HEADS), axis=2),
            "returns": ticks["returns"][starts],
        }


def _reloads(fired_RS: NDArray[np.uint8]) -> NDArray[np.int64]:
    """The first row's flag is passed over: at a match's start, it is the last match's."""
    rows_R1 = np.arange(len(fired_RS))[:, None]
    ready_RS = np.where((fired_RS > 0) & (rows_R1 > 0), rows_R1 + int(s.RELOAD_TICKS), 0)
    reloads_RS: NDArray[np.int64] = np.maximum.accumulate(ready_RS) - rows_R1
    return reloads_RS.clip(min=0)


def _held_actions(actions_RSH: NDArray[np.uint8], starts: NDArray[np.int64]) -> NDArray[np.uint8]:
    """The commonest choice of a decision's ticks, and of equals the earliest. Any shot counts."""
    rows_KN = np.arange(s.TICKS_PER_DECISION)[:, None] + starts
    choices_KNSH = actions_RSH[rows_KN.clip(max=len(actions_RSH) - 1)]
    stored_KN11 = (rows_KN < len(actions_RSH))[..., None, None]
    votes_KNSH = ((choices_KNSH[:, None] == choices_KNSH) & stored_KN11).sum(axis=1)
    held_NSH: NDArray[np.uint8] = np.take_along_axis(choices_KNSH, votes_KNSH.argmax(0)[None], 0)[0]
    held_NSH[..., s.FIRE] = choices_KNSH[..., s.FIRE].max(axis=0)
    return held_NSH
