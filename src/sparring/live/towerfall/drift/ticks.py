"""Replays each of a server's ticks from the state before it, in the simulator.

The real server stamps a state a little after it works it out, and extrapolates a player when it
reads it. So a tick's length is taken from how far the body went sideways, wherever it did.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.ticker import Ticker
from sparring.live.towerfall.drift.tracks import Tracks
from sparring.live.towerfall.mirror import Arrow, Player

SHORTEST, LONGEST = 0.01, 0.03  # seconds between two states that are taken to be one tick apart
LAG = 0.005  # seconds by which a stamp or a reading may be out
PIXELS = 0.1  # also for velocities, in pixels a second
GRAVITY = float(s.GRAVITY)
WALL, FLOOR, LANDING = "wall", "floor", "arrow landing"


class Tick(NamedTuple):
    met: str | None  # on the server or in the simulator
    met_alike: bool  # both were stopped by it, or neither
    matched: bool


def seconds_moved(old: Player | Arrow, new: Player | Arrow) -> float | None:
    """By the body's own motion. None if it did not keep going sideways, or if it wrapped."""
    vx = old.motion[s.VX]
    if abs(vx) < 50 or new.motion[s.VX] != vx:
        return None
    seconds = (new.motion[s.X] - old.motion[s.X]) / vx
    return seconds if seconds > 0 else None


def is_stopped(vy: float) -> bool:
    """Whether a floor or a ceiling has just stopped a player, allowing for a late reading."""
    return 0 <= vy < GRAVITY * LAG


def replay(rooms: Sequence[Tracks]) -> list[Tick]:
    steps = [
        (index, old, new, dt)
        for index, tracks in enumerate(rooms)
        for old, new in tracks.free_steps()
        for stamped in [new.stamp - old.stamp]
        for dt in [seconds_moved(old, new) or stamped]
        if SHORTEST < stamped < LONGEST and abs(dt - stamped) < LAG
    ]
    if not steps:
        return []
    ticker = Ticker(Atlas([tracks.map for tracks in rooms], routes=False), len(steps), 1, 1)
    players_MF, arrows_MF = ticker.world.players[:, 0].numpy(), ticker.world.arrows[:, 0].numpy()
    ticker.world.map_ids[:] = torch.tensor([index for index, *_ in steps])
    ticker.timing.dt[:] = torch.tensor([dt for *_, dt in steps])
    for row, (_, old, _, _) in enumerate(steps):
        if isinstance(old, Arrow):
            arrows_MF[row, : s.OWNER] = *old.motion, s.FLYING
            players_MF[row, [s.DEAD, s.RESPAWN_IN]] = 1
        else:
            players_MF[row, : s.VY] = old.motion[: s.VY]
            players_MF[row, s.VY] = 0 if is_stopped(old.motion[s.VY]) else old.motion[s.VY]
    ticker.world.counters[:, s.ARROW_COUNT] = torch.from_numpy(arrows_MF[:, s.KIND] != s.EMPTY)
    ticker.tick()
    return [
        _compare(old, new, (arrows_MF if isinstance(old, Arrow) else players_MF)[row].tolist())
        for row, (_, old, new, _) in enumerate(steps)
    ]


def _compare(old: Player | Arrow, new: Player | Arrow, ours: list[float]) -> Tick:
    _, _, vx, vy = old.motion
    if isinstance(new, Arrow):
        met, stops = LANDING, (new.grounded, ours[s.KIND] == s.GROUNDED)
    elif vx and not (new.motion[s.VX] and ours[s.VX]):
        met, stops = WALL, (not new.motion[s.VX], not ours[s.VX])
    else:
        met, stops = FLOOR, (is_stopped(new.motion[s.VY]), is_stopped(ours[s.VY]))
    exact = not any(stops) and not is_stopped(vy) and seconds_moved(old, new)
    allowed = PIXELS + (0 if exact else LAG) * np.array([abs(vx), abs(vy), 0, GRAVITY])
    matched = bool((abs(np.subtract(ours[: s.VY + 1], new.motion)) <= allowed).all())
    return Tick(met if any(stops) else None, bool(stops[0] == stops[1]), matched)
