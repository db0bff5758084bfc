"""Wrestlers slide on a shrinking ring of ice, and the last one on it wins.

Each pushes off in one of eight directions, counted from the nearest rival, and may dash. A dash
that lands sends the rival flying, and one that misses does the same to its owner.
"""

import math

from sparring.plugin import (
    TEAM_COLOURS,
    Array,
    Disc,
    Head,
    Key,
    KitGame,
    Line,
    Match,
    Score,
    Shape,
    View,
    atan2,
    cos,
    f32,
    length,
    rule,
    sin,
    uniform,
)

# A wrestler's fields, with their usual sizes. Each holds a copy of the ring's radius.
FIELDS = {"x": 400, "y": 400, "vx": 200, "vy": 200, "face_x": 1, "face_y": 1}
FIELDS |= {"rest": 30, "ring": 300, "out": 1}
X, Y, VX, VY, FACE_X, FACE_Y, REST, RING, OUT = range(len(FIELDS))
PUSH, DASH = range(2)  # the action heads

# Pixels and seconds. Every number that meets a float is an f32, so that a GPU stays in 32 bits.
TICK_SECONDS, DECISION_TICKS = 0.025, 4
DT, ZERO, HALF, ONE = f32(TICK_SECONDS), f32(0), f32(0.5), f32(1)
TAU, EIGHTH = f32(math.tau), f32(math.tau / 8)
GIRTH, SHRINKING = f32(60), f32(15)
THRUST, GLIDE = f32(400), f32(0.97)  # GLIDE is the share of its speed that a tick leaves
DASH_SPEED, REST_TICKS = f32(260), f32(60)
FAR, FAST = f32(200), f32(200)


@rule
def face_rivals(players: Array) -> None:
    """Turn each wrestler to the nearest other one that is still in."""
    for seat in range(len(players)):
        me, least = players[seat], f32(1e9)
        for other in range(len(players)):
            dx, dy = players[other, X] - me[X], players[other, Y] - me[Y]
            distance = length(dx, dy)
            if players[other, OUT] == ZERO and ZERO < distance < least:
                me[FACE_X], me[FACE_Y], least = dx / distance, dy / distance, distance


@rule
def seen_by(me: Array, x: float, y: float) -> tuple[float, float]:
    """A vector, as so much ahead of a wrestler and so much to its right."""
    return x * me[FACE_X] + y * me[FACE_Y], y * me[FACE_X] - x * me[FACE_Y]


@rule
def to_centre(match: Match, me: Array) -> tuple[float, float]:
    return seen_by(me, HALF * match.width - me[X], HALF * match.height - me[Y])


@rule
def start(match: Match, key: Key) -> None:
    players, ring = match.players, f32(0.4) * min(match.width, match.height)
    for seat in range(len(players)):
        angle = TAU * (uniform(key, 0) + f32(seat) / f32(len(players)))
        radius = ring * (f32(0.4) + f32(0.3) * uniform(key, 1 + seat))
        players[seat, X] = HALF * match.width + radius * cos(angle)
        players[seat, Y] = HALF * match.height + radius * sin(angle)
        players[seat, RING] = ring
    face_rivals(players)


@rule
def slide(me: Array, action: Array) -> None:
    gain, angle = THRUST * DT, EIGHTH * f32(action[PUSH])
    if me[REST] > ZERO:
        me[REST] -= ONE
    elif action[DASH] == 1:
        gain, me[REST] = DASH_SPEED, REST_TICKS
    ahead, right = gain * cos(angle), gain * sin(angle)
    me[VX] = GLIDE * me[VX] + ahead * me[FACE_X] - right * me[FACE_Y]
    me[VY] = GLIDE * me[VY] + ahead * me[FACE_Y] + right * me[FACE_X]
    me[X], me[Y] = me[X] + me[VX] * DT, me[Y] + me[VY] * DT


@rule
def bounce(me: Array, other: Array) -> None:
    dx, dy = other[X] - me[X], other[Y] - me[Y]
    closing = (me[VX] - other[VX]) * dx + (me[VY] - other[VY]) * dy
    if length(dx, dy) < GIRTH and closing > ZERO:
        share = closing / (dx * dx + dy * dy)
        me[VX], me[VY] = me[VX] - share * dx, me[VY] - share * dy
        other[VX], other[VY] = other[VX] + share * dx, other[VY] + share * dy


@rule
def play(match: Match, actions: Array, score: Score, key: Key) -> bool:
    """One tick. Whoever is still in scores a point for each wrestler that falls."""
    players, fallen, standing = match.players, 0, 0
    for seat in range(len(players)):
        me = players[seat]
        me[RING] -= SHRINKING * DT
        if me[OUT] == ZERO:
            slide(me, actions[seat])
            if length(*to_centre(match, me)) > me[RING]:
                me[OUT], me[VX], me[VY], fallen = ONE, ZERO, ZERO, fallen + 1
                score.rewards[seat] -= ONE
    for seat in range(len(players)):
        if players[seat, OUT] == ZERO:
            standing += 1
            score.points[seat] += fallen
            score.rewards[seat] += f32(fallen) / f32(len(players) - 1)
            for other in range(seat):
                if players[other, OUT] == ZERO:
                    bounce(players[seat], players[other])
    face_rivals(players)
    return standing <= 1


@rule
def look(match: Match, seat: int, view: View) -> None:
    me, token = match.players[seat], view.token
    view.masks[PUSH] = me[OUT] == ZERO
    view.masks[DASH] = me[OUT] == ZERO and me[REST] < f32(DECISION_TICKS)
    ahead, right = to_centre(match, me)
    token[0], token[1], token[2] = me[OUT], me[REST] / REST_TICKS, me[RING] / FAR
    token[3], token[4], token[5] = ahead / FAR, right / FAR, (me[RING] - length(ahead, right)) / FAR
    token[6], token[7] = seen_by(me, me[VX] / FAST, me[VY] / FAST)
    for other in range(len(match.players)):
        rival, edge = match.players[other], view.edges[other]
        if other != seat and rival[OUT] == ZERO:
            dx, dy = (rival[X] - me[X]) / FAR, (rival[Y] - me[Y]) / FAR
            edge[0], edge[1] = ONE, length(dx, dy)
            edge[2], edge[3] = seen_by(me, dx, dy)
            edge[4], edge[5] = seen_by(me, rival[VX] / FAST, rival[VY] / FAST)


@rule
def expert(match: Match, seat: int, action: Array, key: Key) -> None:
    """Lean on the rival without drifting from the centre, and dash from the inside."""
    me = match.players[seat]
    ahead, right = to_centre(match, me)
    speed_ahead, speed_right = seen_by(me, me[VX], me[VY])
    lean = HALF * (me[RING] - speed_ahead)
    angle = atan2(right - HALF * speed_right, ahead + lean)
    action[PUSH] = int(angle / EIGHTH + f32(8.5)) % 8
    for other in range(len(match.players)):
        rival = match.players[other]
        near = length(rival[X] - me[X], rival[Y] - me[Y]) < f32(1.5) * GIRTH
        outside = length(*to_centre(match, rival)) > length(ahead, right)
        if near and outside and rival[OUT] == ZERO and action[PUSH] == 0:
            action[DASH] = 1


def draw(match: Match) -> list[Shape]:
    """Plain Python, and optional: without it, each wrestler is a small disc."""
    ring = max(float(match.players[0, RING]), 0)
    shapes: list[Shape] = [Disc(match.width / 2, match.height / 2, ring, "#2c4460")]
    for me, team in zip(match.players.tolist(), match.teams, strict=True):
        colour = TEAM_COLOURS[team % len(TEAM_COLOURS)] + ("40" if me[OUT] else "ff")
        nose = me[X] + 24 * me[FACE_X], me[Y] + 24 * me[FACE_Y]
        shapes.append(Disc(me[X], me[Y], float(GIRTH) / 2, colour))
        shapes.append(Line([(me[X], me[Y]), nose], "#11151f" if me[REST] else "#ffffff", 5))
    return shapes


SUMO = KitGame(
    name="sumo",
    start=start,
    play=play,
    look=look,
    expert=expert,
    draw=draw,
    heads=(Head("push", 8), Head("dash", 2)),
    player_fields=FIELDS,
    player_flags=("out",),
    token_features=(
        *("out", "rest", "ring", "centre_ahead", "centre_right", "margin"),
        *("speed_ahead", "speed_right"),
    ),
    edge_features=("present", "distance", "ahead", "right", "speed_ahead", "speed_right"),
    tick_seconds=TICK_SECONDS,
    decision_ticks=DECISION_TICKS,
    max_seats=8,
    public=True,  # no wrestler hides anything from another
    world_size=(800, 800),
    match_seconds=30,
)
