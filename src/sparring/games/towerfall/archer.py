"""The scripted players: `random`, the Go project's own `chaser`, and the archer's four levels.

The archer reads only the state that a policy does. Its rules and the `expert` row of LEVELS are
the yardstick that results are quoted against: a stronger player gets a new name.
"""

from sparring.games.towerfall import controller as c
from sparring.games.towerfall import senses
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables
from sparring.games.towerfall.controller import Wish
from sparring.games.towerfall.geometry import Terrain, across, advance, shaft_of, solid_at
from sparring.games.towerfall.marks import marked_from
from sparring.games.towerfall.senses import FORECAST_STEP, NOBODY, SHOT_STEPS, Route, Shot
from sparring.games.towerfall.state import VX, VY, X, Y
from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, HUGE, ONE, TAU, TWO, ZERO, atan2, clamp, length

ASSUMED_ARROW_SPEED, SIDE_MARGIN = f32(632), f32(50)  # the chaser's

(
    AIM_ERROR,  # radians, at most
    ALERTNESS,  # the chance, at each decision, of noticing arrows in flight
    TRIGGER,  # the chance, at each decision, of taking a good shot
    LONGEST_SHOT,  # seconds of flight, with one arrow left
    PER_SPARE_ARROW,  # seconds more, for each other arrow
    SURE_SHOT,  # seconds of flight at a target that has no jump left, or no way to shoot back
    READY_CHARGE,  # seconds of charge, under which it keeps away from a better-drawn enemy
    CAUTION,  # pixels that it then keeps away
    DETOUR,  # pixels that it goes out of its way for each arrow missing
) = range(9)
LEVELS = {
    "beginner": (0.30, 0.00, 0.35, 0.60, 0.05, 0.60, 0.0, 0.0, 0.0),
    "intermediate": (0.16, 0.15, 0.50, 0.50, 0.04, 0.50, 0.0, 0.0, 20.0),
    "advanced": (0.08, 0.45, 0.75, 0.40, 0.03, 0.40, 0.0, 0.0, 40.0),
    "expert": (0.00, 1.00, 1.00, 0.20, 0.015, 0.20, 0.6, 200.0, 90.0),
}

PATIENCE = f32(1.6)  # seconds without getting closer, after which it counts itself as stuck
WANDER_SECONDS, NO_DETOUR_SECONDS = f32(0.5), f32(2)
DODGE_STEPS = 14
SAFE_GAP = f32(34)  # from a player's centre to a shaft: its radius, and room for the unknown delay


@inline_rule
def random_wish(key: Key) -> Wish:
    return Wish(below(key, 0, 3), below(key, 1, 3), below(key, 2, 2), 0, TAU * uniform(key, 3))


@inline_rule
def toward(dx: float, dead_zone: float) -> int:
    return c.RIGHT if dx > dead_zone else c.LEFT if dx < -dead_zone else c.STAY


@rule
def chaser_wish(players: Array, seat: int, width: float, since_shot: float) -> Wish:
    me, enemy = players[seat], senses.enemy_by_rank(players, seat, 0)
    if enemy == NOBODY:
        return Wish(toward(HALF * width - me[X], f32(50)), c.LEVEL, int(me[s.DRAWING]), 0, ZERO)
    target = players[enemy]
    dx, dy = target[X] - me[X], target[Y] - me[Y]
    distance = length(dx, dy)

    move = toward(dx, f32(20))
    if move == c.LEFT and me[X] < SIDE_MARGIN:
        move = c.RIGHT
    elif move == c.RIGHT and me[X] > width - SIDE_MARGIN:
        move = c.LEFT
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
    return Wish(move, c.JUMP if climb or stuck else c.LEVEL, c.HOLD if hold else c.LET_GO, 0, angle)


@inline_rule
def _best_shot(terrain: Terrain, players: Array, seat: int, steps: int) -> tuple[int, int, Shot]:
    """The rank and seat of the enemy that a clear shot reaches soonest, or else of the nearest."""
    best_rank, best_enemy, best, last = 0, NOBODY, Shot(False, False, ZERO, HUGE), NOBODY
    for rank in range(min(c.TARGETS, players.shape[0] - 1)):
        enemy = senses.enemy_by_rank(players, seat, rank)
        if enemy == last:
            break
        shot, last = senses.solve_shot(terrain, players[seat], players[enemy], steps), enemy
        if rank == 0 or (shot.clear and (shot.seconds < best.seconds or not best.clear)):
            best_rank, best_enemy, best = rank, enemy, shot
    return best_rank, best_enemy, best


@inline_rule
def _follow(terrain: Terrain, me: Array, route: Route, blocked: bool) -> tuple[int, int]:
    """The keys that lead toward a waypoint."""
    move = toward(route.dx, f32(12))
    grounded = senses.standing(terrain, me)
    if me[s.JUMPS] >= s.MAX_JUMPS:
        return move, c.LEVEL
    if route.dy < f32(-35) or (blocked and route.dy < f32(35)):
        # A jump sets the speed and does not add to it, so the second one waits for the apex.
        return move, c.JUMP if me[VY] > f32(-60) else c.LEVEL
    if grounded and move == c.STAY and route.dy > f32(25):
        # Caught on the lip of the drop: step toward the open side.
        lip_on_left = solid_at(terrain, me[X] - s.RADIUS, me[Y] + s.RADIUS + TWO)
        return c.RIGHT if lip_on_left else c.LEFT, c.LEVEL
    if not grounded and route.dy > f32(50) and me[VY] < ZERO:
        return move, c.DIVE
    return move, c.LEVEL


@inline_rule
def _is_stuck(private: Array, route: Route, key: Key) -> bool:
    """Whether to wander off for a moment. Walls that leak can trap a player who only follows.

    STALLED counts the seconds since it last got closer. Once stuck, it counts up from below zero.
    """
    private[s.STALLED] += f32(s.DECISION_SECONDS)
    gain = private[s.CLOSEST] - route.distance
    idle = route.dx == ZERO and route.dy == ZERO
    if idle or gain > s.CELL or gain < f32(-250):  # the last means another goal
        private[s.CLOSEST], private[s.STALLED] = route.distance, min(private[s.STALLED], ZERO)
    elif private[s.STALLED] > PATIENCE:
        private[s.CLOSEST], private[s.STALLED] = route.distance, -NO_DETOUR_SECONDS
        private[s.WANDER] = f32(c.LEFT if uniform(key, 4) < HALF else c.RIGHT)
    return bool(private[s.STALLED] < WANDER_SECONDS - NO_DETOUR_SECONDS)


@rule
def _gap(
    terrain: Terrain,
    me: Array,
    arrows: Array,
    seat: int,
    threats: int,
    keys: tuple[int, int],
    to_beat: float,
) -> float:
    """How close any arrow would come with these keys, up to SAFE_GAP. It gives up at `to_beat`."""
    (move, vertical), least, slot = keys, SAFE_GAP, marked_from(threats, 0)
    while slot < arrows.shape[0]:
        arrow, slot = arrows[slot], marked_from(threats, slot + 1)
        if not senses.is_threat(arrow, seat):
            continue
        x, y, vx, vy = me[X], me[Y], me[VX], me[VY]
        ax, ay, avx, avy = arrow[X], arrow[Y], arrow[VX], arrow[VY]
        dx, dy = across(terrain, ax - x, ay - y)
        for step in range(DODGE_STEPS):
            if step == 1:  # the keys take about one step to arrive
                vx = -s.RUN_SPEED if move == c.LEFT else s.RUN_SPEED if move == c.RIGHT else ZERO
                if vertical != c.LEVEL:
                    vy = -s.JUMP_SPEED if vertical == c.JUMP else s.JUMP_SPEED
            x, y, vx, vy = senses.glide(terrain, x, y, vx, vy)
            ax, ay, avx, avy = advance(ax, ay, avx, avy, FORECAST_STEP)
            ay += HALF * s.GRAVITY * s.TICK * FORECAST_STEP
            tip_x, tip_y = shaft_of(avx, avy)
            # The shaft swept from its last tail to its new tip, as the player sees it.
            from_x, from_y = dx, dy
            dx, dy = across(terrain, ax - x, ay - y)
            sweep_x, sweep_y = dx + tip_x - from_x, dy + tip_y - from_y
            sweep = max(sweep_x * sweep_x + sweep_y * sweep_y, ONE)
            share = clamp(-(from_x * sweep_x + from_y * sweep_y) / sweep, ZERO, ONE)
            if sweep < f32(200 * 200):  # or else it passed the far side of the wrap
                least = min(least, length(from_x + share * sweep_x, from_y + share * sweep_y))
            if least <= to_beat:
                return least
            if solid_at(terrain, ax + tip_x, ay + tip_y):
                break
    return least


@inline_rule
def _dodge(
    terrain: Terrain, me: Array, arrows: Array, seat: int, move: int, vertical: int
) -> tuple[int, int]:
    """The smallest change of keys that is safe, or else the keys that come closest to it."""
    best_move, best_vertical, widest = move, vertical, -ONE
    threats = senses.threats_among(arrows, seat)
    for other_vertical in range(3 if me[s.JUMPS] < s.MAX_JUMPS else 1):
        for other_move in range(3):
            keys = (move + other_move) % 3, (vertical + other_vertical) % 3
            gap = _gap(terrain, me, arrows, seat, threats, keys, widest)
            if gap >= SAFE_GAP:
                return keys
            if gap > widest:
                best_move, best_vertical, widest = keys[0], keys[1], gap
    return best_move, best_vertical


@inline_rule
def _choose_route(
    tables: Tables,
    index: int,
    terrain: Terrain,
    players: Array,
    arrows: Array,
    seat: int,
    level: Array,
    detours: bool,
) -> Route:
    me, nearest = players[seat], senses.enemy_by_rank(players, seat, 0)
    missing = s.QUIVER - me[s.ARROWS]
    slot, pickup = NOBODY, Route(ZERO, ZERO, HUGE)
    if missing > ZERO:
        slot, pickup = senses.nearest_pickup(
            tables, index, terrain, me, arrows, senses.pickups_among(arrows)
        )
    if nearest == NOBODY:
        return pickup
    enemy = players[nearest]
    outdrawn = me[s.CHARGE] < level[READY_CHARGE] and enemy[s.CHARGE] > me[s.CHARGE] + f32(0.1)
    flee = Route(s.RADIUS if me[X] > enemy[X] else -s.RADIUS, ZERO, ZERO)
    if me[s.ARROWS] == ZERO:
        return pickup if slot != NOBODY else flee
    if outdrawn and senses.distance_between(me, enemy) < level[CAUTION]:
        return flee
    if detours and pickup.distance < missing * level[DETOUR]:
        return pickup
    return senses.route_to(tables, index, terrain, me, enemy)


@rule
def archer_wish(
    tables: Tables,
    index: int,
    terrain: Terrain,
    players: Array,
    arrows: Array,
    seat: int,
    private: Array,
    level: Array,
    aims_always: bool,
    key: Key,
) -> Wish:
    """Without `aims_always`, the target and the angle mean something only if it shoots."""
    me = players[seat]
    if me[s.DEAD] != ZERO:
        return Wish(c.STAY, c.LEVEL, c.HOLD, 0, ZERO)
    senses.fetch_routes(tables, index, me)

    # A drawn bow costs nothing, so it is always drawn, and loosed only for a shot that is quick.
    bow, rank, angle = c.HOLD, 0, ZERO
    if me[s.DRAWING] != ZERO:
        longest = level[LONGEST_SHOT] + (me[s.ARROWS] - ONE) * level[PER_SPARE_ARROW]
        steps = min(int(max(longest, level[SURE_SHOT]) / FORECAST_STEP) + 2, SHOT_STEPS)
        rank, enemy, shot = _best_shot(terrain, players, seat, SHOT_STEPS if aims_always else steps)
        angle = shot.angle + level[AIM_ERROR] * (uniform(key, 0) - uniform(key, 1))
        if shot.clear:
            if players[enemy, s.DRAWING] == ZERO:
                longest = level[SURE_SHOT]
            if shot.seconds <= longest and uniform(key, 2) < level[TRIGGER]:
                bow = c.LET_GO

    detours = private[s.STALLED] >= ZERO
    route = _choose_route(tables, index, terrain, players, arrows, seat, level, detours)
    move, vertical = _follow(terrain, me, route, int(private[s.MOVE]) != c.STAY and me[VX] == ZERO)
    if _is_stuck(private, route, key):
        move = int(private[s.WANDER])
        if me[VX] == ZERO and private[s.MOVE] == private[s.WANDER]:
            vertical = c.JUMP if uniform(key, 5) < f32(0.7) else c.DIVE
    if uniform(key, 3) < level[ALERTNESS]:
        move, vertical = _dodge(terrain, me, arrows, seat, move, vertical)
    return Wish(move, vertical, bow, rank, angle)
