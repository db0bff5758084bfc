"""Objects and events as the wire spells them.

Each is JSON text, an object's with its key. The server does little else, and the json module, with
its 17 digits to a number, is slow at it.
"""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from math import atan2
from typing import Any

import numpy as np

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.members import Member

EPOCH = time.time() - time.perf_counter()  # so that stamps never step with the system's clock
RADIUS, GROUNDED = int(s.RADIUS), float(s.GROUNDED)
FLAGS = ("false", "true")

_quoted = lru_cache(maxsize=limits.MAX_ROOMS * limits.MAX_PLAYERS)(json.dumps)


@dataclass
class SentArrow:
    id: str
    owner: str
    stamp: float
    state: list[float]


@lru_cache(maxsize=4 * limits.MAX_ROOMS)
def timestamp(at: float) -> str:
    return datetime.fromtimestamp(EPOCH + at, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def player(member: Member, state: list[float], stamp: float) -> str:
    drawn = "" if member.drawn_at_ms is None else f',"shts":{member.drawn_at_ms}'
    return (
        f'"{member.id}":{{"id":"{member.id}","objectType":"player","name":{_quoted(member.name)},'
        f'{_motion(state)},"dir":{member.direction:.6f},"rad":{RADIUS},"h":100,'
        f'"dead":{FLAGS[state[s.DEAD] != 0]},"sht":{FLAGS[state[s.DRAWING] != 0]},'
        f'"jc":{int(state[s.JUMPS])},"ac":{int(state[s.ARROWS])},'
        f'"llut":"{timestamp(stamp)}"{drawn}}}'
    )


def arrow(each: SentArrow) -> str:
    state = each.state
    spent = ',"d":true' if state[s.SPENT] else ""
    return (
        f'"{each.id}":{{"id":"{each.id}","objectType":"arrow",{_motion(state)},'
        f'"dir":{atan2(state[s.VY], state[s.VX]):.6f},"ag":{FLAGS[state[s.KIND] == GROUNDED]},'
        f'"own":"{each.owner}","llut":"{timestamp(each.stamp)}"{spent}}}'
    )


@lru_cache(maxsize=limits.MAX_ROOMS)
def blocks(layout: Map) -> str:
    """All of a map's, with commas between them."""
    objects = {}
    for row, column in (np.argwhere(layout.solid()) * 20).tolist():
        key = f"block-{column}-{row}"
        points = [{"X": column + x, "Y": row + y} for x, y in ((0, 0), (20, 0), (20, 20), (0, 20))]
        objects[key] = {"id": key, "objectType": "block", "pts": points}
    return json.dumps(objects, separators=(",", ":"))[1:-1]


def collision(x: float, y: float) -> str:
    return f'{{"type":"collision","data":{{"x":{x:.4f},"y":{y:.4f}}}}}'


def event(kind: str, **data: Any) -> str:
    return json.dumps({"type": kind, "data": data}, separators=(",", ":"))


def _motion(body: list[float]) -> str:
    return f'"x":{body[s.X]:.4f},"y":{body[s.Y]:.4f},"dx":{body[s.VX]:.4f},"dy":{body[s.VY]:.4f}'
