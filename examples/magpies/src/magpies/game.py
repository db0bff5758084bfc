"""Magpies race for falling coins, in a wind that changes. The real game is real/magpies.js."""

from sparring.plugin import (
    TEAM_COLOURS,
    Array,
    Continuous,
    Disc,
    Head,
    Key,
    KitGame,
    Match,
    Score,
    Shape,
    f32,
    length,
    rule,
    uniform,
)

X, Y, VX, VY = range(4)  # of a bird, and the first two of a coin
WIND = STAMINA = 0  # of the match, and of a bird's private fields
FLY_X, FLY_Y, DASH = range(3)

# Pixels and seconds.
TICK_SECONDS = 0.025
DT, ZERO, HALF, ONE = f32(TICK_SECONDS), f32(0), f32(0.5), f32(1)
THRUST, GLIDE, BOUNCE = f32(600), f32(0.95), f32(0.6)
DASH_GAIN, TIRING, RESTING = f32(2.5), f32(1.2), f32(0.3)
GIRTH, SHOVE, REACH = f32(50), f32(40), f32(30)
FALL, DRIFT, MARGIN = f32(45), f32(0.2), f32(60)
GUST, GUST_ODDS = f32(150), f32(0.01)
WINNING = 15


@rule
def scatter(match: Match, thing: Array, key: Key, draw: int) -> None:
    thing[X] = MARGIN + (match.width - MARGIN - MARGIN) * uniform(key, draw)
    thing[Y] = MARGIN + (match.height - MARGIN - MARGIN) * uniform(key, draw + 1)


@rule
def start(match: Match, key: Key) -> None:
    for seat in range(len(match.players)):
        scatter(match, match.players[seat], key, 100 + 2 * seat)
        match.private[seat, STAMINA] = ONE
    for slot in range(len(match.projectiles)):
        scatter(match, match.projectiles[slot], key, 2 * slot)


@rule
def fly(match: Match, seat: int, action: Array) -> None:
    me, mine, thrust = match.players[seat], match.private[seat], THRUST
    if action[DASH] == ONE and mine[STAMINA] >= TIRING * DT:
        thrust, mine[STAMINA] = THRUST * DASH_GAIN, mine[STAMINA] - TIRING * DT
    else:
        mine[STAMINA] = min(mine[STAMINA] + RESTING * DT, ONE)
    me[VX] = GLIDE * me[VX] + (thrust * action[FLY_X] + match.state[WIND]) * DT
    me[VY] = GLIDE * me[VY] + thrust * action[FLY_Y] * DT
    for axis in (X, Y):
        side = match.width if axis == X else match.height
        me[axis] += me[VX + axis] * DT
        if me[axis] < ZERO or me[axis] > side:
            me[axis], me[VX + axis] = min(max(me[axis], ZERO), side), -BOUNCE * me[VX + axis]


@rule
def jostle(me: Array, other: Array) -> None:
    dx, dy = other[X] - me[X], other[Y] - me[Y]
    distance = length(dx, dy)
    if ZERO < distance < GIRTH:
        push = SHOVE / distance
        me[VX], me[VY] = me[VX] - push * dx, me[VY] - push * dy
        other[VX], other[VY] = other[VX] + push * dx, other[VY] + push * dy


@rule
def play(match: Match, actions: Array, score: Score, key: Key) -> bool:
    birds, over = match.players, False
    for seat in range(len(birds)):
        fly(match, seat, actions[seat])
    for seat in range(len(birds)):
        for other in range(seat):
            jostle(birds[seat], birds[other])
    for slot in range(len(match.projectiles)):
        coin, taker, least = match.projectiles[slot], -1, REACH
        coin[X], coin[Y] = coin[X] + DRIFT * match.state[WIND] * DT, coin[Y] + FALL * DT
        for seat in range(len(birds)):
            distance = length(coin[X] - birds[seat, X], coin[Y] - birds[seat, Y])
            if distance < least:
                taker, least = seat, distance
        if taker >= 0:
            score.points[taker] += 1
            score.rewards[taker] += f32(0.2)
            over = over or score.points[taker] >= WINNING
        if taker >= 0 or coin[Y] > match.height:
            scatter(match, coin, key, 2 + 2 * slot)
    if uniform(key, 0) < GUST_ODDS:
        match.state[WIND] = GUST * (uniform(key, 1) - HALF) / HALF
    return over


@rule
def expert(match: Match, seat: int, action: Array, key: Key) -> None:
    """Make for the nearest coin, and dash while it is far."""
    me, least = match.players[seat], f32(1e9)
    for slot in range(len(match.projectiles)):
        dx, dy = match.projectiles[slot, X] - me[X], match.projectiles[slot, Y] - me[Y]
        if length(dx, dy) < least:
            least = length(dx, dy)
            action[FLY_X] = (dx - f32(0.2) * me[VX]) / REACH
            action[FLY_Y] = (dy - f32(0.2) * me[VY]) / REACH
            action[DASH] = ONE if least > f32(150) else ZERO


def draw(match: Match) -> list[Shape]:
    shapes: list[Shape] = [Disc(x, y, 8, "#f2c14e") for x, y in match.projectiles.tolist()]
    for me, team in zip(match.players.tolist(), match.teams, strict=True):
        shapes.append(Disc(me[X], me[Y], float(GIRTH) / 2, TEAM_COLOURS[team]))
    return shapes


MAGPIES = KitGame(
    name="magpies",
    start=start,
    play=play,
    expert=expert,
    draw=draw,
    heads=(Continuous("fly_x"), Continuous("fly_y"), Head("dash", 2)),
    player_fields={"x": 400, "y": 300, "vx": 300, "vy": 300},
    private_fields={"stamina": 1},
    projectile_fields={"x": 400, "y": 300},
    projectile_slots=3,
    match_fields={"wind": 150},
    point="coin",
    tick_seconds=TICK_SECONDS,
    decision_ticks=4,
    max_seats=4,
    match_seconds=20,
)
