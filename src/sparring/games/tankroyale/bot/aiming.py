"""Four ways to lead a target, and waves that show how each would have fared."""

from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import DEGREES, bearing, length, relative, unit
from sparring.games.tankroyale.bot.dodging import factor_at, gap_to, widest_angle
from sparring.kernels.rule import Array, inline_rule, rule

STRAIGHT = 0.05  # degrees a turn
SCORE_RATE = 0.03


@rule
def meeting(memory: Array, it: int, x: float, y: float, speed: float, rate: float) -> float:
    """The direction from (x, y) in which a bullet meets a contact that keeps turning at `rate`."""
    ux, uy, pace = memory[it + m.C_UX], memory[it + m.C_UY], memory[it + m.C_SPEED]
    start_x, start_y = memory[it + m.C_X], memory[it + m.C_Y]
    late, dx, dy = memory[m.TURN] - memory[it + m.C_SEEN_AT] + 0.5, start_x - x, start_y - y
    for _ in range(3):
        turns = late + length(dx, dy) / speed
        ahead, left = pace * turns, 0.0
        if abs(rate) > STRAIGHT:
            cosine, sine = unit(rate * turns)
            radius = pace * DEGREES / rate
            ahead, left = radius * sine, radius * (1.0 - cosine)
        dx = min(max(start_x + ahead * ux - left * uy, t.RADIUS), memory[m.WIDTH] - t.RADIUS) - x
        dy = min(max(start_y + ahead * uy + left * ux, t.RADIUS), memory[m.HEIGHT] - t.RADIUS) - y
    return bearing(dx, dy)


@inline_rule
def learnt_factor(memory: Array, it: int) -> float:
    """Where the contact has most often been, after moving as it does now."""
    best: float = memory[it + m.C_BEST + int(memory[it + m.C_SEGMENT])]
    return best / (m.BINS // 2)


@inline_rule
def launch_wave(memory: Array, it: int) -> None:
    """As if a bullet of the bot's usual power left now."""
    x, y, speed = memory[t.X], memory[t.Y], t.bullet_speed(memory[m.POWER])
    sight = bearing(memory[it + m.C_X] - x, memory[it + m.C_Y] - y)
    widest, rate = widest_angle(speed) * memory[it + m.C_SIDE], memory[it + m.C_RATE]
    linear = circular = relative(meeting(memory, it, x, y, speed, 0.0) - sight) / widest
    if abs(rate) > STRAIGHT:
        circular = relative(meeting(memory, it, x, y, speed, rate) - sight) / widest
    memory[it + m.C_LINEAR], memory[it + m.C_CIRCULAR] = linear, circular
    if memory[m.LAUNCHED] - memory[m.LANDED] < m.MOST_OUTGOING:
        wave = m.OUTGOING + int(memory[m.LAUNCHED]) % m.MOST_OUTGOING * m.OUTGOING_SIZE
        memory[m.LAUNCHED] += 1.0
        memory[wave + m.W_X], memory[wave + m.W_Y] = x, y
        memory[wave + m.W_TURN], memory[wave + m.W_SPEED] = memory[m.TURN] + 0.5, speed
        memory[wave + m.W_BEARING], memory[wave + m.W_WIDEST] = sight, widest
        memory[wave + m.W_LINEAR], memory[wave + m.W_CIRCULAR] = linear, circular
        memory[wave + m.W_LEARNT], memory[wave + m.W_WHOSE] = learnt_factor(memory, it), float(it)
        memory[wave + m.W_SEGMENT] = memory[it + m.C_SEGMENT]


@inline_rule
def land_waves(memory: Array) -> None:
    """Those that have reached their contact, oldest first."""
    while memory[m.LANDED] < memory[m.LAUNCHED]:
        wave = m.OUTGOING + int(memory[m.LANDED]) % m.MOST_OUTGOING * m.OUTGOING_SIZE
        it = int(memory[wave + m.W_WHOSE])
        if m.is_fresh(memory, it):
            distance, gap = gap_to(memory, wave, memory[it + m.C_X], memory[it + m.C_Y])
            if gap > 0.0:
                return
            turns = memory[m.TURN] - memory[it + m.C_SEEN_AT] + gap / memory[wave + m.W_SPEED]
            moved = t.clamp(turns, 4.0) * memory[it + m.C_SPEED]
            x = memory[it + m.C_X] + moved * memory[it + m.C_UX]
            y = memory[it + m.C_Y] + moved * memory[it + m.C_UY]
            width = t.RADIUS * DEGREES / (distance * abs(memory[wave + m.W_WIDEST]))
            _score(memory, wave, it, factor_at(memory, wave, x, y), width)
        memory[m.LANDED] += 1.0


@inline_rule
def _score(memory: Array, wave: int, it: int, factor: float, width: float) -> None:
    for gun in range(m.GUNS):
        guess = memory[wave + m.W_LINEAR + gun - m.LINEAR] if gun != m.HEAD_ON else 0.0
        hit = 1.0 if abs(factor - guess) < width else 0.0
        memory[it + m.C_SCORES + gun] += SCORE_RATE * (hit - memory[it + m.C_SCORES + gun])
    segment, at = int(memory[wave + m.W_SEGMENT]), m.bin_of(factor)
    bins, best = it + m.C_BINS + segment * m.BINS, it + m.C_BEST + segment
    weight = 1.0 + 0.02 * memory[m.LANDED]  # what is recent counts for more
    memory[bins + at] += weight
    memory[bins + max(at - 1, 0)] += 0.4 * weight
    memory[bins + min(at + 1, m.BINS - 1)] += 0.4 * weight
    if memory[bins + at] > memory[bins + int(memory[best]) + m.BINS // 2]:
        memory[best] = float(at - m.BINS // 2)
