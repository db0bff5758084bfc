"""A scripted team to judge a bot by. Training never meets it, and the fog does not blind it.

Whoever is nearer to the ball runs round it to where it will be, and shoots at the open corner or
clears it. The other stays between the ball and its own goal.
"""

from dataclasses import replace

from soccer.game import (
    HALF,
    KICK,
    ONE,
    POST,
    REACH,
    RUN_X,
    RUN_Y,
    SOCCER,
    SPEED,
    TOUCH,
    VX,
    VY,
    ZERO,
    X,
    Y,
    forwards,
)
from sparring.plugin import Array, Key, Match, clamp, f32, length, rule


@rule
def unit(x: float, y: float) -> tuple[float, float]:
    norm = max(length(x, y), f32(1e-6))
    return x / norm, y / norm


@rule
def meeting(match: Match, me: Array) -> tuple[float, float, float]:
    """Where a player can first reach the rolling ball, and in how many seconds."""
    ball, step = match.projectiles[0], f32(0.1)
    x, y, vx, vy, time = ball[X], ball[Y], ball[VX], ball[VY], ZERO
    while time < f32(6) and length(x - me[X], y - me[Y]) > REACH + SPEED * time:
        x, y, time = x + vx * step, y + vy * step, time + step
        vx *= f32(0.92) if TOUCH < x < match.width - TOUCH else f32(-0.92)
        vy *= f32(0.92) if TOUCH < y < match.height - TOUCH else f32(-0.92)
        x, y = clamp(x, TOUCH, match.width - TOUCH), clamp(y, TOUCH, match.height - TOUCH)
    return x, y, time + f32(1e-4) * length(x - me[X], y - me[Y])


@rule
def coach(match: Match, seat: int, action: Array, key: Key) -> None:
    me, ball, side = match.players[seat], match.projectiles[0], forwards(match, seat)
    middle, goal_x = HALF * match.height, HALF * match.width * (ONE + side)
    x, y, time = meeting(match, me)
    attacks, keeper_y, keeper_far = True, middle, f32(1e9)
    for other in range(len(match.players)):
        them = match.players[other]
        if match.teams[other] == match.teams[seat]:
            attacks &= other == seat or time <= meeting(match, them)[2]
        elif abs(them[X] - goal_x) < keeper_far:
            keeper_y, keeper_far = them[Y], abs(them[X] - goal_x)

    if attacks:
        corner = middle + (HALF if keeper_y < middle else -HALF) * POST
        aim_x, aim_y = unit(goal_x - x, corner - y)
        ahead = (me[X] - x) * aim_x + (me[Y] - y) * aim_y
        beside = (me[Y] - y) * aim_x - (me[X] - x) * aim_y
        wide = (REACH if beside > ZERO else -REACH) if ahead > ZERO else ZERO
        back = min(REACH, f32(10) + abs(beside))
        to_x, to_y = x - back * aim_x - wide * aim_y, y - back * aim_y + wide * aim_x
    else:
        own_x = match.width - goal_x
        out_x, out_y = unit(ball[X] - own_x, ball[Y] - middle)
        out = max(f32(50), f32(0.35) * length(ball[X] - own_x, ball[Y] - middle))
        to_x, to_y = own_x + out * out_x, middle + out * out_y
    # Less the way that it would slide on.
    dx, dy = to_x - me[X] - f32(0.1) * me[VX], to_y - me[Y] - f32(0.1) * me[VY]
    pace = max(length(dx, dy), f32(10))
    action[RUN_X], action[RUN_Y] = dx / pace, dy / pace

    kick_x, kick_y = unit(ball[X] - me[X], ball[Y] - me[Y])
    left = abs(goal_x - ball[X])
    on_target = abs(ball[Y] + kick_y * left / max(kick_x * side, f32(0.01)) - middle) < POST
    clears = left > HALF * match.width and kick_x * side > f32(0.2)
    action[KICK] = f32(on_target or clears or kick_x * side > f32(0.85))


JUDGED = replace(SOCCER, rivals={"coach": coach})
