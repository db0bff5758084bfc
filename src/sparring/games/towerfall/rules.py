"""One tick of the game, in the order of docs/games.md. The server's quirks are kept."""

import math

from sparring.games.towerfall import geometry
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables, terrain_of
from sparring.games.towerfall.geometry import SLACK, Terrain, advance, cell_of, wrap
from sparring.games.towerfall.marks import ALL, mark, marked_from
from sparring.games.towerfall.state import VX, VY, World, X, Y
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import HALF_PI, ONE, PI, TINY, ZERO, flag, length
from sparring.kernels.simd import where

CONTACT_CONE = f32(0.2 * math.pi)


@inline_rule
def launch_speed(held: float) -> float:
    return f32(20) * math.sqrt(f32(2000) * min(held / s.FULL_CHARGE, ONE))


@inline_rule
def set_motion(body: Array, x: float, y: float, vx: float, vy: float) -> None:
    body[X], body[Y], body[VX], body[VY] = x, y, vx, vy


@inline_rule
def append_arrow(m: int, world: World, owner: int, kind: float, vx: float, vy: float) -> None:
    """Put an arrow where its owner is, in the lowest free slot."""
    counters, player = world.counters[m], world.players[m, owner]
    for slot in range(world.arrows.shape[1]):
        arrow = world.arrows[m, slot]
        if arrow[s.KIND] == s.EMPTY:
            set_motion(arrow, player[X], player[Y], vx, vy)
            arrow[s.KIND], arrow[s.OWNER] = kind, f32(owner)
            world.order[m, counters[s.ARROW_COUNT]] = slot
            counters[s.ARROW_COUNT] += 1
            return
    counters[s.LOST_ARROWS] += 1


@inline_rule
def respawn(player: Array, spawns: Array, point: int) -> None:
    """Arrows, jumps and a drawn bow carry over."""
    set_motion(player, spawns[point, 0], spawns[point, 1], ZERO, ZERO)
    player[s.DEAD] = player[s.RESPAWN_IN] = ZERO


@inline_rule
def has_key_event(event: Array) -> bool:
    return bool((event[s.MOVE] != s.NO_EVENT) | (event[s.VERTICAL] != s.NO_EVENT))


@inline_rule
def press_keys(player: Array, event: Array) -> None:
    """Any key event first advances the player, through whatever is in the way."""
    x, y, vx, vy = advance(player[X], player[Y], player[VX], player[VY], event[s.PHASE])
    move, vertical = event[s.MOVE], event[s.VERTICAL]
    stops = (move == s.RELEASE_A) & (vx < ZERO) | (move == s.RELEASE_D) & (vx > ZERO)
    vx = where(move == s.PRESS_A, -s.RUN_SPEED, where(stops, ZERO, vx))
    vx = where(move == s.PRESS_D, s.RUN_SPEED, vx)
    jumps = ((vertical == s.PRESS_W) | (vertical == s.PRESS_S)) & (player[s.JUMPS] < s.MAX_JUMPS)
    vy = where(jumps, where(vertical == s.PRESS_W, -s.JUMP_SPEED, s.JUMP_SPEED), vy)
    player[s.JUMPS] += flag(jumps)
    set_motion(player, x, y, vx, vy)


@inline_rule
def take_input(m: int, world: World, seat: int, dt: float) -> None:
    player, event = world.players[m, seat], world.inputs[m, seat]
    drawing = player[s.DRAWING] != ZERO
    held = player[s.CHARGE] + event[s.PHASE]
    if drawing:
        player[s.CHARGE] += dt
    if player[s.DEAD] != ZERO:
        player[s.RESPAWN_IN] -= dt
        return
    if has_key_event(event):
        press_keys(player, event)
    if event[s.BOW] == s.DRAW and not drawing and player[s.ARROWS] > ZERO:
        player[s.DRAWING], player[s.CHARGE] = ONE, dt - event[s.PHASE]
    elif event[s.BOW] >= s.RELEASE and drawing:
        player[s.DRAWING] = player[s.CHARGE] = ZERO
        if event[s.BOW] == s.RELEASE:
            player[s.ARROWS] -= ONE
            world.tallies[m, seat, s.SHOTS] += ONE
            dx, dy = event[s.TARGET_X] - player[X], event[s.TARGET_Y] - player[Y]
            scale = launch_speed(held) / max(length(dx, dy), TINY)
            append_arrow(m, world, seat, s.LOOSED, dx * scale, dy * scale)


@inline_rule
def move_arrows(m: int, world: World, terrain: Terrain, dt: float, awake: int) -> bool:
    """Returns whether any arrow was marked."""
    marked, age, count = False, marked_from(awake, 0), world.counters[m, s.ARROW_COUNT]
    while age < count:
        arrow, age = world.arrows[m, world.order[m, age]], marked_from(awake, age + 1)
        kind = arrow[s.KIND]
        if arrow[s.SPENT] != ZERO:
            arrow[s.SPENT], marked = s.MARKED, True
        elif kind in (s.FLYING, s.LOOSED):
            seconds = dt
            if kind == s.LOOSED:
                seconds -= world.inputs[m, int(arrow[s.OWNER]), s.PHASE]
                arrow[s.KIND] = s.FLYING
            x, y, vx, vy = advance(arrow[X], arrow[Y], arrow[VX], arrow[VY], seconds)
            if geometry.shaft_meets_wall(terrain, x, y, vx, vy):
                arrow[s.KIND], vx, vy = s.GROUNDED, ZERO, ZERO
            set_motion(arrow, wrap(x, terrain.width), wrap(y, terrain.height), vx, vy)
    return marked


@inline_rule
def meet_walls(
    terrain: Terrain, points: Array, old: Array, x: float, y: float
) -> tuple[bool, bool, bool]:
    """For a player that would move from `old` to (x, y): x blocked, y blocked, on the ground."""
    row, column = cell_of(y), cell_of(x)
    cells = geometry.near_cells(terrain, row, column)
    cells &= geometry.cells_in_reach(x - f32(column) * s.CELL, y - f32(row) * s.CELL)
    blocked_x = blocked_y = on_ground = False
    while cells:
        left, top = geometry.first_corner(cells, row, column)
        left, top, cells = left - x, top - y, cells & cells - 1
        gap = length(max(left, -s.CELL - left, ZERO), max(top, -s.CELL - top, ZERO))
        if gap > s.RADIUS:
            continue
        so_far_x = where(blocked_x, old[X] - x, ZERO)
        so_far_y = where(blocked_y, old[Y] - y, ZERO)
        angle = HALF_PI
        if gap > s.RADIUS - SLACK or not geometry.plainly_below(top, so_far_x, so_far_y):
            count = geometry.contact_points(points, left, top)
            if count == 0:
                continue
            angle = geometry.contact_angle(points, count, so_far_x, so_far_y)
        below = abs(angle - HALF_PI) < CONTACT_CONE
        above = abs(angle + HALF_PI) < CONTACT_CONE
        on_right, on_left = abs(angle) < CONTACT_CONE, (angle > PI - CONTACT_CONE) & (angle < PI)
        blocked_x |= on_right & (old[VX] > ZERO) | on_left & (old[VX] < ZERO)
        blocked_y |= below & (old[VY] > ZERO) | above & (old[VY] < ZERO)
        on_ground |= below
    return blocked_x, blocked_y, on_ground


@inline_rule
def meet_arrows(
    m: int,
    world: World,
    spawns: Array,
    seat: int,
    x: float,
    y: float,
    instant_respawn: bool,
    awake: int,
) -> bool:
    """Pick up, or be hit by, the arrows around (x, y). Spent ones still count."""
    player, hit = world.players[m, seat], False
    age, count = marked_from(awake, 0), world.counters[m, s.ARROW_COUNT]
    while age < count:
        arrow, age = world.arrows[m, world.order[m, age]], marked_from(awake, age + 1)
        dx, dy = arrow[X] - x, arrow[Y] - y
        if max(abs(dx), abs(dy)) > s.RADIUS + s.SHAFT:
            continue
        owner = int(arrow[s.OWNER])
        if arrow[s.KIND] == s.GROUNDED:
            if player[s.ARROWS] < s.QUIVER and length(dx, dy) <= s.PICKUP_REACH:
                player[s.ARROWS] += ONE
                world.tallies[m, seat, s.PICKUPS] += ONE
                arrow[s.SPENT] = max(arrow[s.SPENT], ONE)
        elif arrow[s.KIND] == s.DROPPED or owner == seat:
            continue
        elif geometry.shaft_meets_player(dx, dy, arrow[VX], arrow[VY]):
            hit = True
            world.kills[m, owner, seat] += 1
            arrow[s.SPENT] = max(arrow[s.SPENT], ONE)
            player[VX] = player[VY] = ZERO
            player[s.DEAD], player[s.RESPAWN_IN] = ONE, s.RESPAWN_SECONDS
            if instant_respawn:
                respawn(player, spawns, int(world.inputs[m, seat, s.SPAWN]))
            if player[s.ARROWS] > ZERO:
                append_arrow(m, world, seat, s.DROPPED, ZERO, ZERO)
    return hit


@inline_rule
def move_players(
    m: int,
    world: World,
    terrain: Terrain,
    spawns: Array,
    dt: float,
    instant_respawn: bool,
    awake: int,
) -> bool:
    """Returns whether any player was hit, or went through the wrap."""
    upset = False
    for seat in range(world.players.shape[1]):
        player, event = world.players[m, seat], world.inputs[m, seat]
        if player[s.DEAD] != ZERO:
            continue
        seconds = where(has_key_event(event), dt - event[s.PHASE], dt)
        x, y, vx, vy = advance(player[X], player[Y], player[VX], player[VY], seconds)
        blocked_x, blocked_y, on_ground = meet_walls(terrain, world.contacts[m], player, x, y)
        player[s.JUMPS] = where(on_ground, ZERO, player[s.JUMPS])
        if meet_arrows(m, world, spawns, seat, x, y, instant_respawn, awake):
            upset = True
            continue
        x, vx = where(blocked_x, (player[X], ZERO), (x, vx))
        y, vy = where(blocked_y, (player[Y], ZERO), (y, vy))
        set_motion(player, wrap(x, terrain.width), wrap(y, terrain.height), vx, vy)
        upset |= (player[X] != x) | (player[Y] != y)
    return upset


@inline_rule
def tidy_arrows(m: int, world: World) -> None:
    """Marked arrows go, and dropped ones come into play."""
    kept = 0
    for age in range(world.counters[m, s.ARROW_COUNT]):
        slot = world.order[m, age]
        arrow = world.arrows[m, slot]
        if arrow[s.SPENT] == s.MARKED:
            for column in range(arrow.shape[0]):
                arrow[column] = ZERO
            continue
        if arrow[s.KIND] == s.DROPPED:
            arrow[s.KIND] = s.GROUNDED
        world.order[m, kept] = slot
        kept += 1
    world.counters[m, s.ARROW_COUNT] = kept


@inline_rule
def respawn_the_dead(m: int, world: World, spawns: Array) -> bool:
    """Returns whether any came back."""
    any_back = False
    for seat in range(world.players.shape[1]):
        player = world.players[m, seat]
        if player[s.DEAD] != ZERO and player[s.RESPAWN_IN] <= f32(1e-9):
            respawn(player, spawns, int(world.inputs[m, seat, s.SPAWN]))
            any_back = True
    return any_back


@inline_rule
def awake_arrows(m: int, world: World, seconds: float) -> int:
    """Marks, by age, all but the arrows that lie where no player can get in this time."""
    players, asleep = world.players[m], 0
    reach_x = s.PICKUP_REACH + s.RUN_SPEED * seconds + SLACK
    reach_y = s.PICKUP_REACH + s.MAX_SPEED * seconds + SLACK
    for age in range(world.counters[m, s.ARROW_COUNT]):
        arrow = world.arrows[m, world.order[m, age]]
        lies = (arrow[s.KIND] == s.GROUNDED) & (arrow[s.SPENT] == ZERO)
        for seat in range(players.shape[0]):
            dx, dy = arrow[X] - players[seat, X], arrow[Y] - players[seat, Y]
            lies &= (abs(dx) > reach_x) | (abs(dy) > reach_y)
        asleep |= mark(age, lies)
    return ~asleep


@inline_rule
def tick(
    m: int,
    world: World,
    tables: Tables,
    dt: float,
    arrows_first: bool,
    instant_respawn: bool,
    awake: int,
) -> int:
    """Apply `world.inputs` and play `dt` seconds.

    Takes the arrows that are awake, or ALL, and returns those for the next tick.
    """
    terrain, spawns = terrain_of(tables, world.map_ids[m]), tables.spawns[world.map_ids[m]]
    for seat in range(world.players.shape[1]):
        take_input(m, world, seat, dt)
    upset = False
    for turn in range(2):
        if (turn == 0) == arrows_first:
            upset |= move_arrows(m, world, terrain, dt, awake)
        else:
            upset |= move_players(m, world, terrain, spawns, dt, instant_respawn, awake)
    if upset:
        tidy_arrows(m, world)
    upset |= respawn_the_dead(m, world, spawns)
    return ALL if upset else awake
