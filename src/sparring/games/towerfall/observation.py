"""The one encoder: public state and a seat's last wish become tokens, edges and masks."""

from sparring.games.interface import GameObservation, Snapshot
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import senses, survey
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables, terrain_of
from sparring.games.towerfall.geometry import PAD, Terrain, across
from sparring.games.towerfall.marks import marked_from
from sparring.games.towerfall.rules import launch_speed
from sparring.games.towerfall.senses import NOBODY, SHOT_STEPS, Route, enemy_by_rank
from sparring.games.towerfall.state import VX, VY, X, Y
from sparring.kernels.instructions import prefetch
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import HALF, HUGE, ONE, TAU, TWO, ZERO, cos, flag, length, sin, squash
from sparring.kernels.simd import where

BODY = (
    *("x", "y", "vx", "vy", "alive", "respawn_in", "drawing", "charge", "launch_speed"),
    *("arrows", "has_arrow", "jumps", "can_jump", "standing"),
)
WALLS = (
    *("wall_right", "wall_left", "wall_down", "wall_up"),
    *("wall_down_right", "wall_down_left", "wall_up_right", "wall_up_left"),
    *("room_right", "room_left", "room_down", "room_up"),
)
GOAL = ("present", "side", "dx", "dy", "distance", "route_dx", "route_dy", "route_distance")
SHOT = ("possible", "clear", "seconds", "soon", "lift", "sin", "cos", "fine_sin", "fine_cos")
TOKEN_FEATURES = (
    *BODY,
    *WALLS,
    *(f"enemy_{name}" for name in GOAL),
    *(f"pickup_{name}" for name in GOAL),
    *(f"shot_{name}" for name in SHOT),
)
WALLS_AT = len(BODY)
ENEMY_AT = WALLS_AT + len(WALLS)
PICKUP_AT = ENEMY_AT + len(GOAL)
SHOT_AT = PICKUP_AT + len(GOAL)

EDGE_FEATURES = (
    *("present", "distance", "dx", "dy", "near_dx", "near_dy", "dvx", "dvy", "closing_speed"),
    *("closest_in", "miss_dx", "miss_dy", "danger", "enemy", "nearest_enemy", "flying"),
)
ENEMY, NEAREST_ENEMY, FLYING = range(13, 16)
SEEN_ARROWS = 3  # other players' arrows in flight, nearest first

PRIVATE_FEATURES = ("left", "right", "jump", "dive", "hold", "blocked")

FAR, NEAR = f32(300), f32(40)  # pixels


@inline_rule
def _clear(features: Array, start: int, stop: int) -> None:
    for index in range(start, stop):
        features[index] = ZERO


@inline_rule
def _write_body(token: Array, terrain: Terrain, player: Array) -> None:
    token[0] = TWO * player[X] / terrain.width - ONE
    token[1] = TWO * player[Y] / terrain.height - ONE
    token[2], token[3] = player[VX] / s.RUN_SPEED, player[VY] / s.RUN_SPEED
    token[4], token[5] = ONE - player[s.DEAD], player[s.RESPAWN_IN] / s.RESPAWN_SECONDS
    token[6], token[7] = player[s.DRAWING], min(player[s.CHARGE], s.FULL_CHARGE)
    token[8] = min(launch_speed(player[s.CHARGE]) / s.MAX_SPEED, ONE)
    token[9], token[10] = HALF * player[s.ARROWS], flag(player[s.ARROWS] > ZERO)
    token[11], token[12] = HALF * player[s.JUMPS], flag(player[s.JUMPS] < s.MAX_JUMPS)
    token[13] = flag(senses.standing(terrain, player))


@inline_rule
def _write_walls(token: Array, tables: Tables, index: int, player: Array) -> None:
    """How far the centre sees in eight directions, and how far the body can move in four."""
    row, column = senses.table_cell(tables, index, player[X], player[Y])
    sight = tables.sight[index]
    for direction in range(8):
        cells = f32(sight[row, column, direction])
        token[WALLS_AT + direction] = TWO * squash(cells, f32(5)) - ONE
    inside_x = player[X] - f32(column - PAD) * s.CELL
    inside_y = player[Y] - f32(row - PAD) * s.CELL
    # The body also spans the closer of the neighbouring rows, and of the neighbouring columns.
    row2, column2 = senses.table_cell(
        tables,
        index,
        player[X] + where(inside_x > HALF * s.CELL, s.CELL, -s.CELL),
        player[Y] + where(inside_y > HALF * s.CELL, s.CELL, -s.CELL),
    )
    for direction in range(4):
        sideways = direction < survey.DOWN
        beside = sight[row2, column, direction] if sideways else sight[row, column2, direction]
        inside = inside_x if sideways else inside_y
        to_edge = inside if direction & 1 else s.CELL - inside
        room = f32(min(sight[row, column, direction], beside)) * s.CELL + to_edge - s.RADIUS
        token[WALLS_AT + 8 + direction] = TWO * squash(room, NEAR) - ONE


@inline_rule
def _write_goal(token: Array, at: int, dx: float, dy: float, route: Route) -> None:
    token[at], token[at + 1] = ONE, where(dx >= ZERO, ONE, -ONE)
    token[at + 2], token[at + 3], token[at + 4] = dx / FAR, dy / FAR, length(dx, dy) / FAR
    token[at + 5], token[at + 6] = TWO * squash(route.dx, NEAR), TWO * squash(route.dy, NEAR)
    token[at + 7] = TWO * squash(route.distance, FAR)


@inline_rule
def _write_shot(token: Array, terrain: Terrain, players: Array, seat: int, enemy: int) -> None:
    shot = senses.solve_shot(terrain, players[seat], players[enemy], SHOT_STEPS)
    token[SHOT_AT], token[SHOT_AT + 1] = flag(shot.possible), flag(shot.clear)
    token[SHOT_AT + 2] = TWO * shot.seconds
    token[SHOT_AT + 3] = max(TWO - f32(4) * shot.seconds, ZERO) if shot.clear else ZERO
    # Waves let a linear layer single out one of many aims, which a plain number does not.
    turn = c.lift_index(players, seat, 0, shot.angle) / f32(len(c.LIFTS))
    token[SHOT_AT + 4] = f32(4) * (turn - HALF)
    token[SHOT_AT + 5], token[SHOT_AT + 6] = sin(TAU * turn), cos(TAU * turn)
    token[SHOT_AT + 7], token[SHOT_AT + 8] = sin(f32(4) * TAU * turn), cos(f32(4) * TAU * turn)


@rule
def _write_edge(edge: Array, terrain: Terrain, player: Array, other: Array, fall: float) -> None:
    """`fall` is how much faster than the player the other thing accelerates downward."""
    dx, dy = across(terrain, other[X] - player[X], other[Y] - player[Y])
    vx, vy = other[VX] - player[VX], other[VY] - player[VY]
    distance, seconds = length(dx, dy), senses.closest_approach(dx, dy, vx, vy)
    seconds = senses.closest_approach(dx, dy, vx, vy + HALF * fall * seconds)
    miss_x, miss_y = dx + vx * seconds, dy + (vy + HALF * fall * seconds) * seconds
    edge[0], edge[1], edge[2], edge[3] = ONE, distance / FAR, dx / FAR, dy / FAR
    edge[4], edge[5] = squash(dx, NEAR), squash(dy, NEAR)
    edge[6], edge[7] = vx / s.MAX_SPEED, vy / s.MAX_SPEED
    edge[8], edge[9] = -(dx * vx + dy * vy) / (max(distance, ONE) * s.MAX_SPEED), TWO * seconds
    edge[10], edge[11] = TWO * squash(miss_x, NEAR), TWO * squash(miss_y, NEAR)
    edge[12] = TWO * NEAR * NEAR / (NEAR * NEAR + miss_x * miss_x + miss_y * miss_y)
    edge[ENEMY] = edge[NEAREST_ENEMY] = edge[FLYING] = ZERO


@inline_rule
def _write_edges(
    edges: Array, terrain: Terrain, players: Array, arrows: Array, seat: int, nearest: int
) -> None:
    player, seats = players[seat], players.shape[0]
    for other in range(seats):
        if other == seat or players[other, s.DEAD] != ZERO:
            _clear(edges[other], 0, len(EDGE_FEATURES))
            edges[other, 0] = ONE  # the dead stay in view: they come back, and with their arrows
            edges[other, 1] = ZERO if other == seat else TWO
        else:
            _write_edge(edges[other], terrain, player, players[other], ZERO)
            edges[other, ENEMY], edges[other, NEAREST_ENEMY] = ONE, flag(other == nearest)
    passed, threats = -ONE, senses.threats_among(arrows, seat)
    for place in range(seats, seats + SEEN_ARROWS):
        best, least, slot = NOBODY, HUGE, marked_from(threats, 0)
        while passed < HUGE and slot < arrows.shape[0]:
            if senses.is_threat(arrows[slot], seat):
                dx, dy = across(terrain, arrows[slot, X] - player[X], arrows[slot, Y] - player[Y])
                if passed < length(dx, dy) < least:
                    best, least = slot, length(dx, dy)
            slot = marked_from(threats, slot + 1)
        passed = least
        if best == NOBODY:
            _clear(edges[place], 0, len(EDGE_FEATURES))
        else:
            fall = s.GRAVITY * flag(senses.standing(terrain, player))
            _write_edge(edges[place], terrain, player, arrows[best], fall)
            edges[place, FLYING] = ONE


@inline_rule
def _write_private(features: Array, private: Array, player: Array) -> None:
    move, vertical = int(private[s.MOVE]), int(private[s.VERTICAL])
    features[0], features[1] = flag(move == c.LEFT), flag(move == c.RIGHT)
    features[2], features[3] = flag(vertical == c.JUMP), flag(vertical == c.DIVE)
    features[4], features[5] = private[s.BOW], flag((move != c.STAY) & (player[VX] == ZERO))


@inline_rule
def _fetch_surveyed(tables: Tables, index: int, player: Array) -> None:
    senses.fetch_routes(tables, index, player)
    row, column = senses.table_cell(tables, index, player[X], player[Y])
    for beside in range(-1, 2):
        prefetch(tables.sight[index, min(max(row + beside, 0), tables.sight.shape[1] - 1), column])


@rule
def observe(m: int, snapshot: Snapshot, slots: int, tables: Tables, out: GameObservation) -> None:
    """Only the first `slots` may hold arrows."""
    players: Array = snapshot.players[m]
    arrows: Array = snapshot.projectiles[m, :slots]
    index = int(snapshot.map_ids[m])
    terrain, living, pickups = terrain_of(tables, index), 0, senses.pickups_among(arrows)
    prefetch(tables.regions[index])
    for seat in range(players.shape[0]):
        living += 1 if players[seat, s.DEAD] == ZERO else 0
        _fetch_surveyed(tables, index, players[seat])
    for seat in range(players.shape[0]):
        player, token, masks = players[seat], out.tokens[m, seat], out.masks[m, seat]
        alive, enemy = player[s.DEAD] == ZERO, enemy_by_rank(players, seat, 0)
        drawn = alive & (player[s.DRAWING] != ZERO)
        _write_body(token, terrain, player)
        _write_edges(out.edges[m, seat], terrain, players, arrows, seat, enemy)
        _write_private(out.private[m, seat], snapshot.private[m, seat], player)
        _clear(token, ENEMY_AT, len(TOKEN_FEATURES))
        if drawn and enemy != NOBODY:
            _write_shot(token, terrain, players, seat, enemy)
        _write_walls(token, tables, index, player)
        if alive and enemy != NOBODY:
            dx, dy = players[enemy, X] - player[X], players[enemy, Y] - player[Y]
            route = senses.route_to(tables, index, terrain, player, players[enemy])
            _write_goal(token, ENEMY_AT, dx, dy, route)
        if alive:
            slot, route = senses.nearest_pickup(tables, index, terrain, player, arrows, pickups)
            if slot != NOBODY:
                dx, dy = across(terrain, arrows[slot, X] - player[X], arrows[slot, Y] - player[Y])
                _write_goal(token, PICKUP_AT, dx, dy, route)
        masks[c.MOVE_HEAD] = masks[c.VERTICAL_HEAD] = alive
        masks[c.BOW_HEAD] = alive & (player[s.ARROWS] > ZERO)
        masks[c.TARGET_HEAD], masks[c.AIM_HEAD] = drawn & (living > 2), drawn & (living > 1)


@inline_rule
def observe_match(m: int, snapshot: Snapshot, tables: Tables, out: GameObservation) -> None:
    observe(m, snapshot, snapshot.projectiles.shape[1], tables, out)


OBSERVE = Kernel(observe_match)
