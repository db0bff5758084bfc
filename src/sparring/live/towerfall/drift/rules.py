"""Sets a server's tracks beside the simulator: each tick, from the state before it, and each rule.

The real server stamps a state a little after it works it out, and extrapolates a player when it
reads it. So a tick's length is taken from how far the body went sideways, wherever it did.
"""

import inspect
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from sparring.games.towerfall import rules
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.ticker import Ticker
from sparring.live.interface import RuleCheck
from sparring.live.towerfall.drift.probes import AIM, RESTING_SPEED, Tracks
from sparring.live.towerfall.mirror import Arrow, Player

Samples = Iterator[float]
launch_speed = inspect.unwrap(rules.launch_speed)  # only a kernel can call the rule itself
FULL_SPEED = float(launch_speed(s.FULL_CHARGE))
WALL, FLOOR, LANDING = "wall", "floor", "arrow landing"
NEEDS_A_MAP = (WALL, "wrap margin")  # a server may have none on which they can be seen
CONTACT_TOLERANCE = 50.0  # percent: the real server visits the cells of a corner in a random order
LONGEST_STEP = 0.1  # seconds, from which a launch is still worked out
SHORTEST, LONGEST = 0.01, 0.03  # seconds between two states that are taken to be one tick apart
LAG = 0.005  # seconds by which a stamp or a reading may be out
PIXELS = 0.1  # also for velocities, in pixels a second
GRAVITY = float(s.GRAVITY)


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


class Gauge(NamedTuple):
    name: str
    unit: str
    simulator: float
    tolerance: float
    measure: Callable[[Tracks], Samples]
    summary: Callable[[list[float]], float] = statistics.median


def judge(rooms: Sequence[Tracks], ticks: Sequence[Tick]) -> list[RuleCheck]:
    checks = []
    for rule in _rules():
        samples = [sample for tracks in rooms for sample in rule.measure(tracks)]
        found = rule.summary(samples) if samples else None
        values = found, float(rule.simulator), rule.tolerance, len(samples)
        checks.append(RuleCheck(rule.name, rule.unit, *values, rule.name in NEEDS_A_MAP))
    for met in (FLOOR, WALL, LANDING):
        samples = [100.0 * tick.met_alike for tick in ticks if tick.met == met]
        found = statistics.mean(samples) if samples else None
        values = found, 100.0, CONTACT_TOLERANCE, len(samples)
        checks.append(RuleCheck(met, "% of stops alike", *values, met in NEEDS_A_MAP))
    return checks


def _rules() -> list[Gauge]:
    return [
        # A stamp can only be late, so the truest are those that show the most motion.
        Gauge("clock", "s moved in 1 s", 1, 0.1, _clock, lambda x: sorted(x)[len(x) * 9 // 10]),
        Gauge("gravity", "px/s^2", s.GRAVITY, 4, lambda t: _pull(t.unkeyed_steps())),
        Gauge("run speed", "px/s", s.RUN_SPEED, 1, _run_speed),
        Gauge("jump speed", "px/s", s.JUMP_SPEED, 6, partial(_kick, sign=-1)),
        Gauge("dive speed", "px/s", s.JUMP_SPEED, 6, partial(_kick, sign=1)),
        Gauge("jumps", "before landing", s.MAX_JUMPS, 0, _jumps, max),
        Gauge("radius", "px", s.RADIUS, 0.5, _radius),
        Gauge("wrap margin", "px", s.WRAP_MARGIN, 1.5, _wrap_margin, max),
        Gauge("arrows", "at the start", s.QUIVER, 0, _quiver),
        Gauge("shot speed", "px/s at full draw", FULL_SPEED, 15, _shot_speed),
        Gauge("shot aim", "degrees off the click", 0, 0.5, _shot_aim),
        Gauge("arrow gravity", "px/s^2", s.GRAVITY, 4, lambda t: _pull(t.arrow_steps())),
        Gauge("top speed", "px/s", s.MAX_SPEED, 1, _top_speed),
        Gauge("pick-up reach", "px", s.PICKUP_REACH, 1.5, _reach),
        Gauge("respawn", "s after a hit", s.RESPAWN_SECONDS, 0.15, _respawn, min),
    ]


def _clock(tracks: Tracks) -> Samples:
    for old, new in tracks.arrow_steps():
        if seconds := seconds_moved(old, new):
            yield seconds / (new.stamp - old.stamp)


def _pull(steps: Iterator[tuple[Player | Arrow, Player | Arrow]]) -> Samples:
    """Only clear of floors and of the top speed."""
    for old, new in steps:
        speeds = old.motion[s.VY], new.motion[s.VY]
        in_the_air = all(3 * RESTING_SPEED < abs(vy) < 0.8 * s.MAX_SPEED for vy in speeds)
        if in_the_air and (seconds := seconds_moved(old, new)):
            yield (speeds[1] - speeds[0]) / seconds


def _run_speed(tracks: Tracks) -> Samples:
    return (abs(new.motion[s.VX]) for _, new in tracks.player_steps() if new.motion[s.VX])


def _kick(tracks: Tracks, sign: int) -> Samples:
    """The height shows how long before its state the key came, and so what gravity has added."""
    for old, new in tracks.player_steps():
        (_, y, _, vy), (_, next_y, _, next_vy) = old.motion, new.motion
        seconds = new.stamp - old.stamp
        kicked = new.jumps == old.jumps + 1 and min(sign * next_vy, abs(next_vy - vy)) > 100
        if kicked and seconds < LONGEST_STEP:
            since = (next_y - y - vy * seconds) / (next_vy - vy)
            yield abs(next_vy - GRAVITY * since)


def _jumps(tracks: Tracks) -> Samples:
    return (new.jumps for old, new in tracks.player_steps() if new.jumps > old.jumps)


def _radius(tracks: Tracks) -> Samples:
    """How high a player stands, once it has crept all the way down to a floor."""
    solid, cell = tracks.cells or set(), float(s.CELL)
    for walk in tracks.of_players.values():
        for first, last in zip(walk, walk[4:], strict=False):
            x, y, _, vy = last.motion
            if is_stopped(vy) and math.dist(first.motion[:2], (x, y)) < 0.01:
                rows = range(math.floor(y / cell), math.floor(y / cell) + 4)
                floors = [row for row in rows if (row, math.floor(x / cell)) in solid]
                yield from (row * cell - y for row in floors[:1])


def _wrap_margin(tracks: Tracks) -> Samples:
    """A late reading shows a body farther in, never farther out."""
    for old, new in tracks.free_steps():
        for axis, size in enumerate(tracks.map.size):
            wrapped = abs(new.motion[axis] - old.motion[axis]) > size
            if wrapped and new.stamp - old.stamp < LONGEST:
                yield max(-new.motion[axis], new.motion[axis] - size)


def _quiver(tracks: Tracks) -> Samples:
    return (walk[0].arrows for walk in tracks.of_players.values())


def _shots(tracks: Tracks) -> Iterator[tuple[list[Arrow], Player, float]]:
    """Each flight, its archer just before it, and the seconds from the draw to its first state."""
    for flight in tracks.of_arrows.values():
        first = flight[0]
        walk = [each for each in tracks.of_players.get(first.owner, ()) if each.stamp < first.stamp]
        drawing = [each for each in walk if each.drawn_at is not None]
        if drawing and not first.grounded and (drawn_at := drawing[-1].drawn_at):
            yield flight, drawing[-1], first.stamp - drawn_at


def _launches(tracks: Tracks) -> Iterator[tuple[float, float, float]]:
    """The velocity and the seconds of draw, for each weak shot from a standstill."""
    for flight, archer, seconds in _shots(tracks):
        x, _, vx, vy = flight[0].motion
        still = not archer.motion[s.VX] and abs(archer.motion[s.VY]) < 3 * RESTING_SPEED
        if still and vx and 0.2 < seconds < 0.8:
            flown = (x - archer.motion[s.X]) / vx
            if abs(flown) < LONGEST_STEP:
                yield vx, vy - GRAVITY * flown, seconds - flown


def _shot_speed(tracks: Tracks) -> Samples:
    for vx, vy, held in _launches(tracks):
        yield math.hypot(vx, vy) * FULL_SPEED / float(launch_speed(held))


def _shot_aim(tracks: Tracks) -> Samples:
    return (math.degrees(math.atan2(vy, abs(vx)) - AIM) for vx, vy, _ in _launches(tracks))


def _top_speed(tracks: Tracks) -> Samples:
    for flight, _, seconds in _shots(tracks):
        if seconds > 1.1:
            yield from (abs(each.motion[s.VX]) for each in flight[1:] if not each.grounded)


def _reach(tracks: Tracks) -> Samples:
    """A step is 6 px, so each pick-up gives a range: this is its nearest to the simulator's."""
    lying = [
        (next(each for each in flight if each.grounded), tracks.last_seen[key])
        for key, flight in tracks.of_arrows.items()
        if flight[-1].grounded
    ]
    for old, new in tracks.player_steps():
        if new.arrows > old.arrows and new.motion[s.VX]:
            for arrow, gone in lying:
                if arrow.stamp < old.stamp <= gone < new.stamp + LONGEST_STEP:
                    spot = arrow.motion[:2]
                    near, far = sorted(math.dist(each.motion[:2], spot) for each in (old, new))
                    yield min(max(float(s.PICKUP_REACH), near), far)


def _respawn(tracks: Tracks) -> Samples:
    for walk in tracks.of_players.values():
        for old, new in pairwise(walk):
            if old.dead and not new.dead:
                yield new.stamp - old.stamp
