"""Enemies' bullets, which a bot never sees: it infers their waves, and where on each they lie."""

from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import DEGREES, bearing, length, relative, unit
from sparring.kernels.rule import Array, inline_rule, rule

SPENT = 60.0  # pixels past the bot, at which a wave can hit it no more
SAME_FACTOR = 0.13


@inline_rule
def widest_angle(speed: float) -> float:
    """That a bot can reach before a bullet of this speed does: the arcsine's first terms."""
    ratio = t.TOP_SPEED / speed
    return DEGREES * ratio * (1.0 + ratio * ratio * (1 / 6 + 0.1 * ratio * ratio))


@inline_rule
def factor_at(memory: Array, wave: int, x: float, y: float) -> float:
    seen = bearing(x - memory[wave + m.W_X], y - memory[wave + m.W_Y])
    widest: float = memory[wave + m.W_WIDEST]
    return relative(seen - memory[wave + m.W_BEARING]) / widest


@inline_rule
def gap_to(memory: Array, wave: int, x: float, y: float) -> tuple[float, float]:
    """How far a place is from the wave's origin, and from its front."""
    distance = length(x - memory[wave + m.W_X], y - memory[wave + m.W_Y])
    return distance, distance - (memory[m.TURN] - memory[wave + m.W_TURN]) * memory[
        wave + m.W_SPEED
    ]


@rule
def expect_bullet(memory: Array, it: int, power: float, turns_ago: float) -> None:
    """The contact still has the place of the shot. Its gun was aimed two ticks before this one."""
    wave = m.INCOMING + int(memory[m.THREATS]) % m.MOST_INCOMING * m.INCOMING_SIZE
    memory[m.THREATS] += 1.0
    (ux, uy), speed = unit(memory[m.OLD_HEADING]), memory[m.OLD_SPEED]
    dx = memory[m.OLD_X] - speed * ux - memory[it + m.C_X]
    dy = memory[m.OLD_Y] - speed * uy - memory[it + m.C_Y]
    across = (dx * uy - dy * ux) / length(dx, dy)
    memory[wave + m.W_X], memory[wave + m.W_Y] = memory[it + m.C_X], memory[it + m.C_Y]
    memory[wave + m.W_TURN] = memory[m.TURN] - turns_ago - 2.0  # a bullet is tested a stride ahead
    memory[wave + m.W_SPEED], memory[wave + m.W_BEARING] = t.bullet_speed(power), bearing(dx, dy)
    widest = widest_angle(t.bullet_speed(power))
    memory[wave + m.W_WIDEST] = widest if across * memory[m.WAY] >= 0.0 else -widest
    memory[wave + m.W_LINEAR] = abs(across * speed) / t.TOP_SPEED
    memory[wave + m.W_WHOSE], memory[wave + m.W_PASSED] = float(it), 0.0


@rule
def learn_from_bullet(memory: Array, it: int, x: float, y: float, power: float) -> None:
    """One of this contact's has shown itself here, by a hit or by meeting another bullet."""
    found, least = 0, SPENT
    for wave in range(m.INCOMING, m.OUTGOING, m.INCOMING_SIZE):
        alike = abs(memory[wave + m.W_SPEED] - t.bullet_speed(power)) < 0.5
        if alike and memory[wave + m.W_WHOSE] == it:
            gap = abs(gap_to(memory, wave, x, y)[1])
            if gap < least:
                found, least = wave, gap
    if found:
        factor = factor_at(memory, found, x, y)
        memory[found + m.W_SPEED] = 0.0
        head_on = abs(factor) < SAME_FACTOR
        linear = abs(factor - memory[found + m.W_LINEAR]) < SAME_FACTOR
        memory[m.SEEN_HEAD_ON] = 0.7 * memory[m.SEEN_HEAD_ON] + (1.0 if head_on else 0.0)
        memory[m.SEEN_LINEAR] = 0.7 * memory[m.SEEN_LINEAR] + (1.0 if linear else 0.0)
        memory[m.SEEN_FACTORS + int(memory[m.SEEN_COUNT]) % m.KEPT_HITS] = factor
        memory[m.SEEN_COUNT] += 1.0


@inline_rule
def next_waves(memory: Array) -> tuple[int, int]:
    """The two that will come soonest, or 0. It notes the place of the bot on those that pass."""
    first, second, soonest, next_soonest = 0, 0, 1e9, 1e9
    for wave in range(m.INCOMING, m.OUTGOING, m.INCOMING_SIZE):
        if memory[wave + m.W_SPEED] == 0.0:
            continue
        gap = gap_to(memory, wave, memory[t.X], memory[t.Y])[1]
        turns = gap / memory[wave + m.W_SPEED]
        if gap < -SPENT:
            memory[wave + m.W_SPEED] = 0.0
        elif gap <= 0.0:
            if memory[wave + m.W_PASSED] == 0.0:
                memory[wave + m.W_PASSED] = 1.0
                memory[m.VISITS + m.bin_of(factor_at(memory, wave, memory[t.X], memory[t.Y]))] += (
                    1.0
                )
        elif turns < soonest:
            first, second, soonest, next_soonest = wave, first, turns, soonest
        elif turns < next_soonest:
            second, next_soonest = wave, turns
    return first, second


@inline_rule
def travel(speed: float, turns: float) -> float:
    """About how far a bot gets at full throttle, from this speed, which may be the wrong way."""
    behind = 0.0
    if speed < 0.0:
        behind, turns, speed = 0.4 * speed, max(turns + speed / 4.0, 0.0), 0.0
    rising = min(turns, t.TOP_SPEED - speed)
    return behind + rising * (speed + 0.5 * (rising + 1.0)) + t.TOP_SPEED * (turns - rising)


@inline_rule
def _bump(apart: float, sharpness: float) -> float:
    return 1.0 / (1.0 + apart * apart * sharpness)


@inline_rule
def danger(memory: Array, wave: int, factor: float, sharpness: float) -> float:
    """The share of what is known of enemies' aim that points near this guess factor."""
    head_on, linear = memory[m.SEEN_HEAD_ON], memory[m.SEEN_LINEAR]
    total = head_on * _bump(factor, sharpness)
    total += linear * _bump(factor - memory[wave + m.W_LINEAR], sharpness)
    count, weight = int(min(memory[m.SEEN_COUNT], m.KEPT_HITS)), 0.5
    for at in range(count):
        total += weight * _bump(factor - memory[m.SEEN_FACTORS + at], sharpness)
    share: float = total / (head_on + linear + weight * count)
    return share


@inline_rule
def visits(memory: Array, factor: float) -> float:
    """How often the bot has been near this guess factor, which is what a learning gun knows."""
    at = m.VISITS + min(max(m.bin_of(factor), 1), m.BINS - 2)
    share: float = (memory[at - 1] + 2.0 * memory[at] + memory[at + 1]) / (memory[m.THREATS] + 4.0)
    return share
