"""The two plainest scripted players: `random`, and `chaser`, the Go project's own bot."""

from sparring.games.towerfall import state as s
from sparring.games.towerfall.controller import HOLD, JUMP, LEFT, LET_GO, LEVEL, RIGHT, STAY, Wish
from sparring.games.towerfall.senses import NOBODY, enemy_by_rank
from sparring.games.towerfall.state import VX, VY, X, Y
from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, ONE, TAU, ZERO, atan2, clamp, length

ASSUMED_ARROW_SPEED = f32(632)
SIDE_MARGIN = f32(50)


@inline_rule
def random_wish(key: Key) -> Wish:
    return Wish(below(key, 0, 3), below(key, 1, 3), below(key, 2, 2), 0, TAU * uniform(key, 3))


@inline_rule
def toward(dx: float, dead_zone: float) -> int:
    return RIGHT if dx > dead_zone else LEFT if dx < -dead_zone else STAY


@rule
def chaser_wish(players: Array, seat: int, width: float, since_shot: float) -> Wish:
    me, enemy = players[seat], enemy_by_rank(players, seat, 0)
    if enemy == NOBODY:
        return Wish(toward(HALF * width - me[X], f32(50)), LEVEL, int(me[s.DRAWING]), 0, ZERO)
    target = players[enemy]
    dx, dy = target[X] - me[X], target[Y] - me[Y]
    distance = length(dx, dy)

    move = toward(dx, f32(20))
    if move == LEFT and me[X] < SIDE_MARGIN:
        move = RIGHT
    elif move == RIGHT and me[X] > width - SIDE_MARGIN:
        move = LEFT
    climb = dy < f32(-40) and me[s.JUMPS] < s.MAX_JUMPS
    stuck = me[VX] == ZERO and abs(dx) > f32(50)

    if me[s.DRAWING] != ZERO:
        power = clamp(f32(0.2) + f32(0.8 / 500) * (distance - f32(100)), f32(0.2), ONE)
        hold = me[s.CHARGE] < power * s.FULL_CHARGE
    else:
        hold = me[s.ARROWS] > ZERO and f32(50) <= distance <= f32(500) and since_shot >= HALF

    seconds = distance / ASSUMED_ARROW_SPEED
    aim_x, aim_y = dx + target[VX] * seconds, dy + target[VY] * seconds
    seconds = length(aim_x, aim_y) / ASSUMED_ARROW_SPEED
    angle = atan2(aim_y - HALF * s.GRAVITY * seconds * seconds, aim_x)
    return Wish(move, JUMP if climb or stuck else LEVEL, HOLD if hold else LET_GO, 0, angle)
