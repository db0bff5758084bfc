"""One turn of a round, step by step. Each step finishes for all bots before the next begins."""

from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import absolute, bearing, unit
from sparring.games.tankroyale.geometry import cross, in_sweep, touches
from sparring.games.tankroyale.state import Setup, World
from sparring.kernels.rng import Key, below, fork, uniform
from sparring.kernels.rule import Array, clear, fill, inline_rule, rule

CELL = 50  # pixels: each bot starts in a cell of its own
QUIET_DRAIN, SURVIVAL_POINTS, POINTS_PER_DEAD = 0.1, 50.0, 10.0
TOUCHING, RAMMING = 1, 2


@inline_rule
def _event(m: int, world: World, kind: int, seat: int, other: int) -> int:
    """A new row. Bullets that all cross at once could overfill the list, and then share its end."""
    at: int = min(world.counters[m, s.EVENTS], world.events.shape[1] - 1)
    world.counters[m, s.EVENTS], event = at + 1, world.events[m, at]
    event[t.KIND], event[t.SEAT], event[t.OTHER] = kind, seat, other
    return at


@inline_rule
def _show_bullet(event: Array, at: int, bullet: Array) -> None:
    event[at + t.ITS_X], event[at + t.ITS_Y] = bullet[s.B_X], bullet[s.B_Y]
    event[at + t.ITS_HEADING], event[at + t.ITS_POWER] = bullet[s.B_HEADING], bullet[s.B_POWER]
    event[at + t.ITS_ID] = bullet[s.B_ID]


@inline_rule
def _show_bot(event: Array, bot: Array) -> None:
    event[t.ITS_ENERGY], event[t.ITS_X], event[t.ITS_Y] = bot[t.ENERGY], bot[t.X], bot[t.Y]
    event[t.ITS_HEADING], event[t.ITS_SPEED] = bot[t.HEADING], bot[t.SPEED]


@inline_rule
def _is_enabled(bot: Array) -> bool:
    energy: float = bot[t.ENERGY]
    return energy >= s.DISABLED_BELOW


@inline_rule
def _work_gun(m: int, world: World, seat: int, setup: Setup) -> None:
    bot, intent, counters = world.bots[m, seat], world.intents[m, seat], world.counters[m]
    if bot[t.HEAT] != 0.0 or not _is_enabled(bot):
        bot[t.HEAT] = max(bot[t.HEAT] - setup.cooling, 0.0)
    elif t.LEAST_POWER <= intent[t.TO_FIRE] < bot[t.ENERGY]:
        power, heading = min(intent[t.TO_FIRE], t.MOST_POWER), bot[t.GUN]
        if intent[t.FIRE_ASSIST] and bot[s.HAS_SCAN] and heading == bot[t.RADAR]:
            heading = absolute(bearing(bot[s.SCAN_X] - bot[t.X], bot[s.SCAN_Y] - bot[t.Y]))
        bot[t.ENERGY] -= intent[t.TO_FIRE]
        bot[t.HEAT] = 1.0 + power / 5.0
        bullet = world.bullets[m, counters[s.BULLETS]]
        counters[s.BULLETS] += 1
        counters[s.LAST_ID] += 1
        bullet[s.B_ID], bullet[s.B_OWNER], bullet[s.B_POWER] = counters[s.LAST_ID], seat, power
        bullet[s.B_X] = bullet[s.B_FROM_X] = bot[t.X]
        bullet[s.B_Y] = bullet[s.B_FROM_Y] = bot[t.Y]
        bullet[s.B_HEADING], bullet[s.B_AGE] = heading, 0.0
        bullet[s.B_UX], bullet[s.B_UY] = unit(heading)
        _show_bullet(world.events[m, _event(m, world, t.FIRED, seat, seat)], 0, bullet)


@inline_rule
def _move(bot: Array, intent: Array) -> None:
    speed, (ux, uy) = t.next_speed(bot[t.SPEED], intent[t.TO_SPEED]), unit(bot[t.HEADING])
    bot[t.SPEED], bot[t.X], bot[t.Y] = speed, bot[t.X] + ux * speed, bot[t.Y] + uy * speed
    body = bot[t.TURN_RATE] = t.clamp(intent[t.TO_TURN], t.turn_limit(speed))
    gun = bot[t.GUN_RATE] = t.clamp(intent[t.TO_TURN_GUN], t.GUN_RATE_LIMIT)
    radar = bot[t.RADAR_RATE] = t.clamp(intent[t.TO_TURN_RADAR], t.RADAR_RATE_LIMIT)
    gun_turn = body + gun - (body if intent[t.FREE_GUN] else 0.0)
    sweep = gun_turn + radar
    if intent[t.RADAR_FREE_OF_GUN]:
        sweep = sweep - gun + (body if intent[t.FREE_GUN] else 0.0)
    sweep = bot[t.SWEEP] = sweep - (body if intent[t.RADAR_FREE_OF_BODY] else 0.0)
    old = bot[t.HEADING], bot[t.GUN], bot[t.RADAR]
    new = absolute(old[0] + body), absolute(old[1] + gun_turn), absolute(old[2] + sweep)
    bot[t.HEADING], bot[t.GUN], bot[t.RADAR] = new
    bot[s.STIRRED] = new[0] != old[0] or new[1] != old[1] or new[2] != old[2]


@inline_rule
def _confine(bot: Array, setup: Setup) -> bool:
    """Back along its path, so that it never slides. Returns whether that moved it."""
    x, y = bot[t.X], bot[t.Y]
    out_x = x - t.RADIUS < 0.0 or x + t.RADIUS > setup.width
    out_y = y - t.RADIUS < 0.0 or y + t.RADIUS > setup.height
    if not (out_x or out_y):
        return False
    dx, dy = x - bot[s.OLD_X], y - bot[s.OLD_Y]
    if out_x:
        bot[t.X] = t.RADIUS if x - t.RADIUS < 0.0 else setup.width - t.RADIUS
        if dx != 0.0:
            bot[t.Y] = bot[s.OLD_Y] + dy * (bot[t.X] - bot[s.OLD_X]) / dx
    if out_y:
        bot[t.Y] = t.RADIUS if y - t.RADIUS < 0.0 else setup.height - t.RADIUS
        if dy != 0.0:
            bot[t.X] = bot[s.OLD_X] + dx * (bot[t.Y] - bot[s.OLD_Y]) / dy
    moved: bool = bot[t.X] != x or bot[t.Y] != y
    return moved


@inline_rule
def _meet_walls(m: int, world: World, seat: int, setup: Setup) -> None:
    bot = world.bots[m, seat]
    stopped = _confine(bot, setup)
    hurt = bot[s.AT_WALL] = stopped and not bot[s.AT_WALL]
    if hurt:
        bot[t.ENERGY] -= t.wall_damage(bot[t.SPEED])
        _event(m, world, t.HIT_WALL, seat, seat)
    if stopped:
        bot[t.SPEED] = 0.0


@inline_rule
def _contact(bot: Array, dx: float, dy: float) -> int:
    ux, uy = unit(bot[t.HEADING])
    return RAMMING if bot[t.SPEED] * (ux * dx + uy * dy) > 0.0 else TOUCHING


@inline_rule
def _ram(m: int, world: World, setup: Setup) -> None:
    bots, ramming, found = world.bots[m], world.ramming[m], False
    for a in range(len(bots)):
        for b in range(a + 1, len(bots)):
            dx, dy = bots[b, t.X] - bots[a, t.X], bots[b, t.Y] - bots[a, t.Y]
            close = dx * dx + dy * dy <= 4.0 * t.RADIUS * t.RADIUS
            ramming[a, b] = 0
            if close and bots[a, s.PRESENT] and bots[b, s.PRESENT]:
                ramming[a, b], ramming[b, a] = (
                    _contact(bots[a], dx, dy),
                    _contact(bots[b], -dx, -dy),
                )
                found = True
    for a in range(len(bots) if found else 0):
        for b in range(a + 1, len(bots)):
            for seat, other in ((a, b), (b, a)):
                if ramming[a, b]:
                    _collide(m, world, seat, other, ramming[seat, other] == RAMMING)
    for seat in range(len(bots)):
        _confine(bots[seat], setup)


@inline_rule
def _collide(m: int, world: World, seat: int, other: int, rams: bool) -> None:
    """One side of a collision: what it does to the other bot."""
    victim, done = world.bots[m, other], world.done_to[m, seat, other]
    lived = victim[t.ENERGY] >= 0.0
    victim[t.ENERGY] -= t.RAM_DAMAGE
    victim[t.X], victim[t.Y] = victim[s.OLD_X], victim[s.OLD_Y]
    if rams:
        world.bots[m, seat, t.SPEED] = 0.0
        done[s.RAMS] += 1.0
        if lived and victim[t.ENERGY] < 0.0:
            done[s.RAMMED_DEAD] = 1.0
    event = world.events[m, _event(m, world, t.COLLIDED, seat, other)]
    _show_bot(event, victim)
    event[t.AMOUNT] = rams


@inline_rule
def _scan(m: int, world: World, seat: int) -> None:
    bots, bot = world.bots[m], world.bots[m, seat]
    moved = bot[s.STIRRED] or bot[t.X] != bot[s.OLD_X] or bot[t.Y] != bot[s.OLD_Y]
    bot[s.HAS_SCAN] = 0.0
    if bot[s.DROID] or not (moved or world.intents[m, seat, t.RESCAN]):
        return
    began, ended = unit(absolute(bot[t.RADAR] - bot[t.SWEEP])), unit(bot[t.RADAR])
    first, last = (began, ended) if bot[t.SWEEP] >= 0.0 else (ended, began)
    for other in range(len(bots)):
        dx, dy = bots[other, t.X] - bot[t.X], bots[other, t.Y] - bot[t.Y]
        if other != seat and bots[other, s.PRESENT] and in_sweep(first, last, dx, dy):
            _show_bot(world.events[m, _event(m, world, t.SCANNED, seat, other)], bots[other])
            if not bot[s.HAS_SCAN]:
                bot[s.HAS_SCAN], bot[s.SCAN_X], bot[s.SCAN_Y] = (
                    1.0,
                    bots[other, t.X],
                    bots[other, t.Y],
                )


@inline_rule
def _fly(m: int, world: World, bullet: Array, setup: Setup) -> None:
    bullet[s.B_AGE] += 1.0
    speed, age = t.bullet_speed(bullet[s.B_POWER]), bullet[s.B_AGE]
    x = bullet[s.B_X] = bullet[s.B_FROM_X] + bullet[s.B_UX] * (speed * age)
    y = bullet[s.B_Y] = bullet[s.B_FROM_Y] + bullet[s.B_UY] * (speed * age)
    bullet[s.B_NEXT_X] = bullet[s.B_FROM_X] + bullet[s.B_UX] * (speed * (age + 1.0)) - x
    bullet[s.B_NEXT_Y] = bullet[s.B_FROM_Y] + bullet[s.B_UY] * (speed * (age + 1.0)) - y
    bullet[s.B_GONE] = 0.0
    if x <= 0.0 or y <= 0.0 or x >= setup.width or y >= setup.height:
        bullet[s.B_GONE], owner = 1.0, int(bullet[s.B_OWNER])
        _show_bullet(world.events[m, _event(m, world, t.MISSED, owner, owner)], 0, bullet)


@inline_rule
def _drop_gone(m: int, world: World) -> None:
    bullets, kept = world.bullets[m], 0
    for at in range(world.counters[m, s.BULLETS]):
        if not bullets[at, s.B_GONE]:
            for column in range(s.BULLET_SIZE if kept < at else 0):
                bullets[kept, column] = bullets[at, column]
            kept += 1
    world.counters[m, s.BULLETS] = kept


@inline_rule
def _cross_bullets(m: int, world: World) -> None:
    bullets, count = world.bullets[m], world.counters[m, s.BULLETS]
    for first in range(count):
        for second in range(first + 1, count):
            a, b = bullets[first], bullets[second]
            dx, dy = b[s.B_X] - a[s.B_X], b[s.B_Y] - a[s.B_Y]
            if dx * dx + dy * dy <= 1600.0 and cross(
                a[s.B_NEXT_X], a[s.B_NEXT_Y], dx, dy, b[s.B_NEXT_X], b[s.B_NEXT_Y]
            ):
                a[s.B_GONE] = b[s.B_GONE] = 1.0
                event = world.events[
                    m, _event(m, world, t.BULLETS_MET, int(a[s.B_OWNER]), int(b[s.B_OWNER]))
                ]
                _show_bullet(event, 0, a)
                _show_bullet(event, t.SECOND, b)


@inline_rule
def _strike(m: int, world: World, bullet: Array) -> None:
    bots, owner, power = world.bots[m], int(bullet[s.B_OWNER]), bullet[s.B_POWER]
    for seat in range(len(bots)):
        victim = bots[seat]
        dx, dy = victim[t.X] - bullet[s.B_X], victim[t.Y] - bullet[s.B_Y]
        if dx * dx + dy * dy > 1600.0 or seat == owner or not victim[s.PRESENT]:
            continue
        if touches(bullet[s.B_NEXT_X], bullet[s.B_NEXT_Y], dx, dy):
            damage, before = 4.0 * power + 2.0 * max(power - 1.0, 0.0), victim[t.ENERGY]
            victim[t.ENERGY] -= damage
            if bots[owner, s.PRESENT]:
                bots[owner, t.ENERGY] += t.GAIN_PER_POWER * power
            world.done_to[m, owner, seat, s.BULLET_DAMAGE] += min(damage, max(before, 0.0))
            if 0.0 <= before < damage:
                world.done_to[m, owner, seat, s.SHOT_DEAD] = 1.0
            bullet[s.B_GONE], world.counters[m, s.QUIET_TURNS] = 1.0, 0
            event = world.events[m, _event(m, world, t.HIT, owner, seat)]
            _show_bullet(event, 0, bullet)
            event[t.AMOUNT], event[t.ITS_ENERGY] = damage, before - damage


@inline_rule
def _bury(m: int, world: World) -> None:
    bots, points, living, died = world.bots[m], world.points[m], 0, 0
    for seat in range(len(bots)):
        if bots[seat, s.PRESENT] and bots[seat, t.ENERGY] < 0.0:
            died += 1
            _event(m, world, t.DIED, seat, seat)
        elif bots[seat, s.PRESENT]:
            living += 1
            for column in range(0 if _is_enabled(bots[seat]) else t.TO_FIRE + 1):
                world.intents[m, seat, column] = 0.0
    for seat in range(len(bots) if died else 0):
        lives = bots[seat, s.PRESENT] != 0.0 and bots[seat, t.ENERGY] >= 0.0
        if lives:
            points[seat, s.SURVIVAL] += SURVIVAL_POINTS
        if (living == 1 and lives) or (living == 0 and bots[seat, s.PRESENT]):
            points[seat, s.LAST_SURVIVOR] += POINTS_PER_DEAD * (len(bots) - living)
        bots[seat, s.PRESENT] = lives


@inline_rule
def _take_stock(m: int, world: World) -> None:
    """Each bot's count of enemies, and whether the round is over."""
    bots, living, stuck = world.bots[m], 0, 0  # a bit for each team
    for seat in range(len(bots)):
        enemies = 0
        for other in range(len(bots)):
            allied = bots[seat, s.PRESENT] != 0.0 and bots[other, s.TEAM] == bots[seat, s.TEAM]
            enemies += bots[other, s.PRESENT] != 0.0 and not allied  # the dead have no team
        bots[seat, t.ENEMIES] = enemies
        if bots[seat, s.PRESENT]:
            team = 1 << int(bots[seat, s.TEAM])
            living, stuck = living | team, stuck | (0 if _is_enabled(bots[seat]) else team)
    stalled = stuck == living and world.counters[m, s.BULLETS] == 0
    world.counters[m, s.OVER] = living & (living - 1) == 0 or stalled


@inline_rule
def play_turn(m: int, world: World, setup: Setup) -> None:
    bots, counters = world.bots[m], world.counters[m]
    counters[s.TURN] += 1
    counters[s.EVENTS] = 0
    for seat in range(len(bots)):
        bot = bots[seat]
        bot[s.OLD_X], bot[s.OLD_Y], bot[s.STIRRED] = bot[t.X], bot[t.Y], 0.0
        if bot[s.PRESENT]:
            _work_gun(m, world, seat, setup)
    for seat in range(len(bots)):
        if bots[seat, s.PRESENT]:
            if _is_enabled(bots[seat]) and world.intents[m, seat, s.SENT]:
                _move(bots[seat], world.intents[m, seat])
            _meet_walls(m, world, seat, setup)
    _ram(m, world, setup)
    for seat in range(len(bots)):
        if bots[seat, s.PRESENT]:
            _scan(m, world, seat)
    for at in range(counters[s.BULLETS]):
        _fly(m, world, world.bullets[m, at], setup)
    _drop_gone(m, world)
    _cross_bullets(m, world)
    for at in range(counters[s.BULLETS]):
        _strike(m, world, world.bullets[m, at])
    _drop_gone(m, world)
    for seat in range(len(bots) if counters[s.QUIET_TURNS] > setup.quiet_limit else 0):
        bots[seat, t.ENERGY] -= QUIET_DRAIN
    counters[s.QUIET_TURNS] += 1
    _bury(m, world)
    _take_stock(m, world)


@inline_rule
def _in_cell(bots: Array, count: int, left: float, bottom: float) -> bool:
    taken = False
    for seat in range(count):
        taken |= bots[seat, s.OLD_X] == left and bots[seat, s.OLD_Y] == bottom
    return taken


@rule
def start_round(m: int, world: World, setup: Setup, key: Key) -> None:
    """Up to, but without, its first turn. Each bot keeps its TEAM and DROID."""
    bots, columns, rows = world.bots[m], int(setup.width) // CELL, int(setup.height) // CELL
    wide, high = float(int(setup.width) // columns), float(int(setup.height) // rows)
    fill(world.counters[m], 0)
    clear(world.intents[m])
    clear(world.points[m])
    for seat in range(len(bots)):
        bot, own, cell = bots[seat], fork(key, seat), below(key, len(bots) + seat, columns * rows)
        while _in_cell(bots, seat, cell % columns * wide, cell // columns * high):
            cell = (cell + 1 + below(fork(own, 3), cell, 2)) % (columns * rows)
        team, droid = bot[s.TEAM], bot[s.DROID]
        fill(bot, 0)
        clear(world.done_to[m, seat])
        bot[s.TEAM], bot[s.DROID], bot[s.PRESENT], bot[t.HEAT] = team, droid, 1.0, s.FIRST_HEAT
        bot[t.ENERGY] = s.DROID_ENERGY if droid else s.FULL_ENERGY
        bot[s.OLD_X], bot[s.OLD_Y] = cell % columns * wide, cell // columns * high
        bot[t.X] = bot[s.OLD_X] + t.RADIUS + (wide - 2.0 * t.RADIUS) * uniform(own, 0)
        bot[t.Y] = bot[s.OLD_Y] + t.RADIUS + (high - 2.0 * t.RADIUS) * uniform(own, 1)
        bot[t.HEADING] = bot[t.GUN] = bot[t.RADAR] = 360.0 * uniform(own, 2)


@inline_rule
def score_of(m: int, world: World, seat: int) -> tuple[float, ...]:
    """In the order of SCORE_PARTS."""
    bullets = rams = shot_dead = rammed_dead = 0.0
    for other in range(world.bots.shape[1]):
        done = world.done_to[m, seat, other]
        whole = done[s.BULLET_DAMAGE] + done[s.RAMS] * t.RAM_DAMAGE
        bullets, rams = bullets + done[s.BULLET_DAMAGE], rams + done[s.RAMS]
        shot_dead += whole * done[s.SHOT_DEAD]
        rammed_dead += whole * done[s.RAMMED_DEAD]
    survival, last = world.points[m, seat, s.SURVIVAL], world.points[m, seat, s.LAST_SURVIVOR]
    return survival, last, bullets, 0.2 * shot_dead, 2.0 * (rams * t.RAM_DAMAGE), 0.3 * rammed_dead


SCORE_PARTS = (
    *("survival", "lastSurvivorBonus", "bulletDamage"),
    *("bulletKillBonus", "ramDamage", "ramKillBonus"),
)
