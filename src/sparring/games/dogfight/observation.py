"""The one encoder. Every direction is taken from a ship's own course, and no side is special."""

from sparring.games.dogfight import state as s
from sparring.games.dogfight.expert import expert_aim, nearest_enemy
from sparring.games.dogfight.rules import Torus, course, towards
from sparring.games.dogfight.senses import Lead, approach, in_frame, lead, shot_chance, threat
from sparring.games.dogfight.state import VX, VY
from sparring.games.interface import GameObservation, Snapshot
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import ONE, TINY, TWO, ZERO, atan2, flag, length, squash
from sparring.kernels.simd import among, anywhere, groups, pick, put_row, take_row, where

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
AIMS_AT = len(BODY) + len(SIDES) + len(TARGET)
HITS_COMING, HURTS_COMING = AIMS_AT + len(AIMS), AIMS_AT + len(AIMS) + 1

EDGE_FEATURES = (
    *("present", "distance", "nearness", "bearing_cos", "bearing_sin", "ahead_speed"),
    *("right_speed", "closest_in", "miss_right", "danger", "enemy", "bullet"),
)
DANGER = EDGE_FEATURES.index("danger")
SEEN_BULLETS = 2  # the likeliest to hit
LEAST_THREAT = f32(0.01)  # of a bullet that is seen

FAR, NEAR = f32(300), f32(60)  # pixels
FAST = f32(150)  # pixels a second
WIDEST_SHOT = f32(0.5)  # the cosine of the bearing beyond which no aim and no lead can reach
FINE_ANGLE = f32(0.2)  # radians

NO_CHANCES = (ZERO,) * (len(TOKEN_FEATURES) - AIMS_AT)
NO_MEASURES = (ZERO,) * (len(EDGE_FEATURES) - 1)  # what follows `present`, where nothing is


@inline_rule
def _body(ship: Array, speed: float) -> tuple[float, ...]:
    reloaded = ship[s.RELOAD] < f32(s.TICKS_PER_DECISION)
    return (
        ONE,
        ship[s.HEALTH] / s.FULL,
        TWO * ship[s.POWER] / s.FULL - ONE,
        ONE - squash(ship[s.POWER], f32(10)),
        flag(reloaded & (ship[s.POWER] >= s.SHOT_COST)),
        ship[s.RELOAD] / s.RELOAD_TICKS,
        TWO * (speed / FAST) - ONE,
        f32(4) * ship[s.TURN_RATE] * s.DT,
    )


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
def _target(
    torus: Torus, ship: Array, ux: float, uy: float, target: Array, distance: float
) -> tuple[float, ...]:
    aim = lead(torus, ship, ux, uy, target)
    reach = max(length(aim.ahead, aim.right), TINY)
    ahead, right = expert_aim(ship, target, torus, distance)
    ahead_speed, right_speed = in_frame(target[VX], target[VY], ux, uy)
    dx, dy = towards(torus, target, ship)
    return (
        TWO - TWO * squash(distance, NEAR),
        TWO * squash(distance, FAR),
        aim.ahead / reach,
        aim.right / reach,
        TWO * squash(atan2(aim.right, aim.ahead), FINE_ANGLE),
        TWO * squash(atan2(right, ahead), FINE_ANGLE),
        ahead_speed / FAST,
        right_speed / FAST,
        target[s.HEALTH] / s.FULL,
        (target[s.HX] * dx + target[s.HY] * dy) / max(distance, ONE),
    )


@inline_rule
def _write_tokens(tokens: Array, torus: Torus, ships: Array) -> None:
    """All but the chances, which start from zero. A wreck still shares its team's fate."""
    first, second = _side(ships, ZERO), _side(ships, ONE)
    for seats in groups(ships):
        ship = take_row(ships, (seats,), s.SHIP_FIELDS)
        alive, (speed, ux, uy) = ship[s.HEALTH] > ZERO, course(ship)
        body = where(alive, _body(ship, speed), ZERO)
        ours = where(ship[s.TEAM] == ZERO, first, second)
        theirs = where(ship[s.TEAM] == ZERO, second, first)
        sides = ours[0], theirs[0], TWO * (ours[1] - theirs[1]) / max(ours[1] + theirs[1], ONE)
        found, enemy, distance = nearest_enemy(ships, torus, ship)
        target = where(alive & found, _target(torus, ship, ux, uy, enemy, distance), ZERO)
        put_row(tokens, (seats,), body + sides + target + NO_CHANCES)


@inline_rule
def _measures(torus: Torus, ship: Array, ux: float, uy: float, other: Array) -> tuple[float, ...]:
    """An edge's features from `distance` to `miss_right`."""
    dx, dy = towards(torus, ship, other)
    distance, closest = length(dx, dy), approach(torus, ship, other)
    ahead, right = in_frame(dx, dy, ux, uy)
    inverse = ONE / max(distance, ONE)
    ahead_speed, right_speed = in_frame(other[VX], other[VY], ux, uy)
    return (
        TWO * squash(distance, FAR),
        TWO - TWO * squash(distance, NEAR),
        ahead * inverse,
        right * inverse,
        TWO * squash(ahead_speed, FAST),
        TWO * squash(right_speed, FAST),
        TWO * closest.seconds,
        TWO * squash(in_frame(closest.dx, closest.dy, ux, uy)[1], TWO * s.HIT_RADIUS),
    )


@inline_rule
def _write_edges(edges: Array, torus: Torus, ships: Array) -> None:
    """Those to ships, as yet with no danger. Those to bullets are cleared."""
    for seats in groups(ships):
        ship = take_row(ships, (seats,), s.SHIP_FIELDS)
        _, ux, uy = course(ship)
        for other in range(edges.shape[1]):
            if other >= ships.shape[0] or ships[other, s.HEALTH] <= ZERO:
                put_row(edges, (seats, other), (flag(seats == other), *NO_MEASURES))
                continue
            seen = (ship[s.HEALTH] > ZERO) & (seats != other)
            enemy = flag(ships[other, s.TEAM] != ship[s.TEAM])
            edge = (*_measures(torus, ship, ux, uy, ships[other]), ZERO, enemy, ZERO)
            put_row(
                edges, (seats, other), (flag(seen | (seats == other)), *where(seen, edge, ZERO))
            )


@inline_rule
def _chance(aim: Lead, steer: int) -> float:
    return TWO * shot_chance(aim, s.OFFSET_COS[steer], s.OFFSET_SIN[steer])


@inline_rule
def _chances(aim: Lead) -> tuple[float, ...]:
    """For each of AIMS."""
    return _chance(aim, 0), _chance(aim, 1), _chance(aim, 2), _chance(aim, 3), _chance(aim, 4)


@inline_rule
def _see_aims(tokens: Array, edges: Array, torus: Torus, ships: Array, seats: int) -> None:
    """These seats' chances of a hit, and the danger that they are to others."""
    ship = take_row(ships, (seats,), s.SHIP_FIELDS)
    _, ux, uy = course(ship)
    for other in range(ships.shape[0]):
        dx, dy = towards(torus, ship, ships[other])
        bearing = in_frame(dx, dy, ux, uy)[0] * (ONE / max(length(dx, dy), ONE))
        alive = (ship[s.HEALTH] > ZERO) & (ships[other, s.HEALTH] > ZERO)
        in_sight = alive & (seats != other) & (bearing > WIDEST_SHOT)
        if not anywhere(in_sight):
            continue
        aim = lead(torus, ship, ux, uy, ships[other])
        chances = _chances(aim)
        for seat in among(seats, in_sight):
            enemy, likeliest = ships[other, s.TEAM] != ships[seat, s.TEAM], ZERO
            for steer in range(len(AIMS)):
                chance = pick(chances[steer], seat)
                tokens[seat, AIMS_AT + steer] += chance if enemy else -chance
                likeliest = max(likeliest, chance * flag(enemy))
            if edges.shape[1]:
                edges[other, seat, DANGER] = likeliest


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
        put_row(seen, (place,), (ONE, *_measures(torus, ship, ux, uy, bullet), danger, ZERO, ONE))


@inline_rule
def _see_bullets(tokens: Array, edges: Array, torus: Torus, ships: Array, bullets: Array) -> None:
    """Every seat's edges to bullets, and what each bullet promises its owner and its victims."""
    for slot in range(bullets.shape[0]):
        if bullets[slot, s.TICKS_LEFT] == ZERO:
            continue
        owner = slot // s.BULLETS_PER_SHIP
        for seats in groups(ships):
            chances = threat(torus, take_row(ships, (seats,), s.SHIP_FIELDS), bullets[slot])
            for seat in among(seats, (chances > LEAST_THREAT) & (seats != owner)):
                if ships[seat, s.HEALTH] <= ZERO:
                    continue
                chance = pick(chances, seat)
                enemy = ships[owner, s.TEAM] != ships[seat, s.TEAM]
                tokens[seat, HURTS_COMING] += chance
                tokens[owner, HITS_COMING] += chance if enemy else -chance
                if edges.shape[1]:
                    seen = edges[seat, ships.shape[0] :]
                    _rank_bullet(seen, torus, ships[seat], bullets[slot], TWO * chance)


@rule
def observe_match(m: int, snapshot: Snapshot, sizes: Array, out: GameObservation) -> None:
    """`out` may have no room for edges, which are then not worked out."""
    ships: Array = snapshot.players[m]
    tokens: Array = out.tokens[m]
    edges: Array = out.edges[m]
    index = int(snapshot.map_ids[m])
    torus = Torus(sizes[index, 0], sizes[index, 1])
    for seat in range(ships.shape[0]):
        for head in range(len(s.HEAD_SIZES)):
            out.masks[m, seat, head] = ships[seat, s.HEALTH] > ZERO
    _write_tokens(tokens, torus, ships)
    _write_edges(edges, torus, ships)
    for seats in groups(ships):
        _see_aims(tokens, edges, torus, ships, seats)
    _see_bullets(tokens, edges, torus, ships, snapshot.projectiles[m])


OBSERVE = Kernel(observe_match)
