"""The one encoder. Every direction is taken from a ship's own course, and no side is special."""

from sparring.games.dogfight import state as s
from sparring.games.dogfight.expert import NOBODY, expert_aim, nearest_enemy
from sparring.games.dogfight.rules import Torus, course, towards
from sparring.games.dogfight.senses import approach, in_frame, lead, shot_chance, threat
from sparring.games.dogfight.state import VX, VY
from sparring.games.interface import EDGE_DISTANCE, EDGE_PRESENT, Observation, Snapshot
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import ONE, TINY, TWO, ZERO, atan2, flag, length, squash

BODY = ("alive", "health", "power", "low_power", "can_fire", "reload", "speed", "slip")
SIDES = ("allies_alive", "enemies_alive", "health_lead")
TARGET = (
    *("target_nearness", "target_distance", "lead_cos", "lead_sin", "lead_fine"),
    *("expert_error", "target_ahead_speed", "target_right_speed", "target_health", "target_facing"),
)
AIMS = ("straight", "left", "right", "sharp_left", "sharp_right")  # the steers that differ in aim
TOKEN_FEATURES = (
    *BODY,
    *SIDES,
    *TARGET,
    *(f"hit_chance_{aim}" for aim in AIMS),
    *("hits_coming", "hurts_coming"),
)
SIDES_AT = len(BODY)
TARGET_AT = SIDES_AT + len(SIDES)
AIMS_AT = TARGET_AT + len(TARGET)
HITS_COMING, HURTS_COMING = AIMS_AT + len(AIMS), AIMS_AT + len(AIMS) + 1

EDGE_FEATURES = (
    *("present", "distance", "nearness", "bearing_cos", "bearing_sin", "ahead_speed"),
    *("right_speed", "closest_in", "miss_right", "danger", "enemy", "bullet"),
)
DANGER, ENEMY, BULLET = range(9, 12)
SEEN_BULLETS = 2  # the likeliest to hit
LEAST_THREAT = f32(0.01)  # of a bullet that is seen

FAR, NEAR = f32(300), f32(60)  # pixels
FAST = f32(150)  # pixels a second
WIDEST_SHOT = f32(0.5)  # the cosine of the bearing beyond which no aim and no lead can reach
FINE_ANGLE = f32(0.2)  # radians


@inline_rule
def _clear(features: Array, count: int) -> None:
    for index in range(count):
        features[index] = ZERO


@inline_rule
def _write_body(token: Array, ship: Array, speed: float) -> None:
    token[0], token[1], token[2] = ONE, ship[s.HEALTH] / s.FULL, TWO * ship[s.POWER] / s.FULL - ONE
    token[3] = ONE - squash(ship[s.POWER], f32(10))
    reloaded = ship[s.RELOAD] < f32(s.TICKS_PER_DECISION)
    token[4] = flag(reloaded and ship[s.POWER] >= s.SHOT_COST)
    token[5], token[6] = ship[s.RELOAD] / s.RELOAD_TICKS, TWO * (speed / FAST) - ONE
    token[7] = f32(4) * ship[s.TURN_RATE] * s.DT


@inline_rule
def _side(ships: Array, team: float) -> tuple[float, float]:
    """The share of a team that lives, which means the same at any size, and its health."""
    count = living = health = ZERO
    for seat in range(ships.shape[0]):
        ours = flag(ships[seat, s.TEAM] == team)
        count, living = count + ours, living + ours * flag(ships[seat, s.HEALTH] > ZERO)
        health += ours * ships[seat, s.HEALTH]
    return living / max(count, ONE), health


@inline_rule
def _write_sides(tokens: Array, ships: Array) -> None:
    """For wrecks too, which share their team's fate."""
    first, second = _side(ships, ZERO), _side(ships, ONE)
    for seat in range(ships.shape[0]):
        ours, theirs = (first, second) if ships[seat, s.TEAM] == ZERO else (second, first)
        tokens[seat, SIDES_AT], tokens[seat, SIDES_AT + 1] = ours[0], theirs[0]
        tokens[seat, SIDES_AT + 2] = TWO * (ours[1] - theirs[1]) / max(ours[1] + theirs[1], ONE)


@inline_rule
def _write_target(
    token: Array, torus: Torus, ship: Array, ux: float, uy: float, target: Array, distance: float
) -> None:
    aim = lead(torus, ship, ux, uy, target)
    reach = max(length(aim.ahead, aim.right), TINY)
    token[TARGET_AT] = TWO - TWO * squash(distance, NEAR)
    token[TARGET_AT + 1] = TWO * squash(distance, FAR)
    token[TARGET_AT + 2], token[TARGET_AT + 3] = aim.ahead / reach, aim.right / reach
    token[TARGET_AT + 4] = TWO * squash(atan2(aim.right, aim.ahead), FINE_ANGLE)
    ahead, right = expert_aim(ship, target, torus, distance)
    token[TARGET_AT + 5] = TWO * squash(atan2(right, ahead), FINE_ANGLE)
    ahead, right = in_frame(target[VX], target[VY], ux, uy)
    token[TARGET_AT + 6], token[TARGET_AT + 7] = ahead / FAST, right / FAST
    token[TARGET_AT + 8] = target[s.HEALTH] / s.FULL
    dx, dy = towards(torus, target, ship)
    token[TARGET_AT + 9] = (target[s.HX] * dx + target[s.HY] * dy) / max(distance, ONE)


@inline_rule
def _write_edge(edge: Array, torus: Torus, ship: Array, ux: float, uy: float, other: Array) -> None:
    dx, dy = towards(torus, ship, other)
    distance, closest = length(dx, dy), approach(torus, ship, other)
    edge[EDGE_PRESENT], edge[EDGE_DISTANCE] = ONE, TWO * squash(distance, FAR)
    edge[2] = TWO - TWO * squash(distance, NEAR)
    ahead, right = in_frame(dx, dy, ux, uy)
    inverse = ONE / max(distance, ONE)
    edge[3], edge[4] = ahead * inverse, right * inverse
    ahead, right = in_frame(other[VX], other[VY], ux, uy)
    edge[5], edge[6] = TWO * squash(ahead, FAST), TWO * squash(right, FAST)
    edge[7] = TWO * closest.seconds
    edge[8] = TWO * squash(in_frame(closest.dx, closest.dy, ux, uy)[1], TWO * s.HIT_RADIUS)


@inline_rule
def _see_ships(
    tokens: Array, edges: Array, torus: Torus, ships: Array, seat: int, ux: float, uy: float
) -> None:
    """A seat's edges to the ships, its chances of a hit, and the danger that it is to others."""
    ship = ships[seat]
    for other in range(ships.shape[0]):
        if other == seat or ships[other, s.HEALTH] <= ZERO:
            continue
        enemy, likeliest = ships[other, s.TEAM] != ship[s.TEAM], ZERO
        dx, dy = towards(torus, ship, ships[other])
        if in_frame(dx, dy, ux, uy)[0] * (ONE / max(length(dx, dy), ONE)) > WIDEST_SHOT:
            aim = lead(torus, ship, ux, uy, ships[other])
            for steer in range(len(AIMS)):
                chance = TWO * shot_chance(aim, s.OFFSET_COS[steer], s.OFFSET_SIN[steer])
                tokens[seat, AIMS_AT + steer] += chance if enemy else -chance
                likeliest = max(likeliest, chance * flag(enemy))
        if edges.shape[1]:
            _write_edge(edges[seat, other], torus, ship, ux, uy, ships[other])
            edges[seat, other, ENEMY], edges[other, seat, DANGER] = flag(enemy), likeliest


@inline_rule
def _rank_bullet(seen: Array, torus: Torus, ship: Array, bullet: Array, danger: float) -> None:
    """Put it among a ship's edges to bullets, which are in order of their danger."""
    place = SEEN_BULLETS
    while place > 0 and danger > seen[place - 1, DANGER]:
        place -= 1
        if place + 1 < SEEN_BULLETS:
            for column in range(len(EDGE_FEATURES)):
                seen[place + 1, column] = seen[place, column]
    if place < SEEN_BULLETS:
        _, ux, uy = course(ship)
        _write_edge(seen[place], torus, ship, ux, uy, bullet)
        seen[place, DANGER], seen[place, BULLET] = danger, ONE


@inline_rule
def _see_bullets(tokens: Array, edges: Array, torus: Torus, ships: Array, bullets: Array) -> None:
    """Every seat's edges to bullets, and what each bullet promises its owner and its victims."""
    seats = ships.shape[0]
    for slot in range(bullets.shape[0]):
        if bullets[slot, s.TICKS_LEFT] == ZERO:
            continue
        owner = slot // s.BULLETS_PER_SHIP
        for seat in range(seats):
            if ships[seat, s.HEALTH] <= ZERO:
                continue
            chance = threat(torus, ships[seat], bullets[slot])
            if chance > LEAST_THREAT and seat != owner:
                enemy = ships[owner, s.TEAM] != ships[seat, s.TEAM]
                tokens[seat, HURTS_COMING] += chance
                tokens[owner, HITS_COMING] += chance if enemy else -chance
                if edges.shape[1]:
                    seen = edges[seat, seats:]
                    _rank_bullet(seen, torus, ships[seat], bullets[slot], TWO * chance)


@rule
def observe_match(m: int, snapshot: Snapshot, sizes: Array, out: Observation) -> None:
    """`out` may have no room for edges, which are then not worked out."""
    ships: Array = snapshot.players[m]
    tokens: Array = out.tokens[m]
    edges: Array = out.edges[m]
    index, seats = int(snapshot.map_ids[m]), ships.shape[0]
    torus = Torus(sizes[index, 0], sizes[index, 1])
    for seat in range(seats):  # all are cleared first, since seats write to each other's
        _clear(tokens[seat], len(TOKEN_FEATURES))
        for other in range(edges.shape[1]):
            _clear(edges[seat, other], len(EDGE_FEATURES))
            edges[seat, other, EDGE_PRESENT] = flag(other == seat)
        for head in range(len(s.HEAD_SIZES)):
            out.masks[m, seat, head] = ships[seat, s.HEALTH] > ZERO
    for seat in range(seats):
        ship = ships[seat]
        if ship[s.HEALTH] <= ZERO:
            continue
        speed, ux, uy = course(ship)
        _write_body(tokens[seat], ship, speed)
        enemy, distance = nearest_enemy(ships, torus, seat)
        if enemy != NOBODY:
            _write_target(tokens[seat], torus, ship, ux, uy, ships[enemy], distance)
        _see_ships(tokens, edges, torus, ships, seat, ux, uy)
    _write_sides(tokens, ships)
    _see_bullets(tokens, edges, torus, ships, snapshot.projectiles[m])


OBSERVE = Kernel(observe_match)
