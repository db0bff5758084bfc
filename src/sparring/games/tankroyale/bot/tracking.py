"""Takes a tick into a bot's memory: `note_state`, and then `note_event` in the order of kinds."""

from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import relative, unit
from sparring.games.tankroyale.bot.dodging import expect_bullet, learn_from_bullet
from sparring.kernels.rule import Array, inline_rule, rule

SWEEP_TURNS = 8  # that a radar takes to go round
RELOAD_HEAT = 1.0  # a shot leaves more


@rule
def begin(memory: Array, width: float, height: float, cooling: float, seat: int) -> None:
    """Before a round's first tick. Nothing is kept from earlier rounds."""
    for at in range(len(memory)):
        memory[at] = 0.0
    memory[m.WIDTH], memory[m.HEIGHT], memory[m.COOLING] = width, height, cooling
    memory[m.ME], memory[m.SEATS] = float(seat), float((len(memory) - m.CONTACTS) // m.CONTACT_SIZE)
    memory[m.WAY], memory[m.POWER] = 1.0, 2.0
    memory[m.SEEN_HEAD_ON], memory[m.SEEN_LINEAR] = 1.0, 0.5


@inline_rule
def befriend(memory: Array, seat: int) -> None:
    memory[m.contact(seat) + m.C_ALLY] = 1.0


@inline_rule
def note_state(memory: Array, turn: int, state: Array) -> None:
    memory[m.OLD_X], memory[m.OLD_Y] = memory[t.X], memory[t.Y]
    memory[m.OLD_HEADING], memory[m.OLD_SPEED] = memory[t.HEADING], memory[t.SPEED]
    if memory[t.SPEED] != 0.0:
        memory[m.WAY] = 1.0 if memory[t.SPEED] > 0.0 else -1.0
        if memory[t.SPEED] * state[t.SPEED] <= 0.0:
            memory[m.CHANGED_AT] = float(turn)
    memory[m.TURN] = float(turn)
    for at in range(len(t.STATE)):
        memory[at] = state[at]


@inline_rule
def note_event(memory: Array, event: Array) -> None:
    """One of those that the server sends to this bot."""
    kind, ours = int(event[t.KIND]), event[t.SEAT] == memory[m.ME]
    it = m.contact(event[t.OTHER] if ours else event[t.SEAT])
    if kind == t.SCANNED:
        _note_scan(memory, it, event)
    elif kind == t.FIRED:
        memory[m.SHOTS] += 1.0
        memory[m.POWER], memory[m.LOADED] = event[t.ITS_POWER], 0.0
    elif kind == t.HIT_WALL:
        memory[m.BUMPED_AT] = memory[m.TURN]
    elif kind == t.COLLIDED:
        memory[m.BUMPED_AT] = memory[m.TURN]
        memory[it + m.C_OWED] -= t.RAM_DAMAGE
    elif kind == t.BULLETS_MET:
        at = t.SECOND if ours else 0
        x, y, power = event[at + t.ITS_X], event[at + t.ITS_Y], event[at + t.ITS_POWER]
        learn_from_bullet(memory, it, x, y, power)
    elif kind == t.HIT:
        _note_hit(memory, it, event, ours)


@inline_rule
def _note_hit(memory: Array, it: int, event: Array, ours: bool) -> None:
    memory[m.HIT_AT] = memory[m.TURN]
    if ours:
        memory[m.HITS] += 1.0
        memory[m.DEALT] += event[t.AMOUNT]
        memory[it + m.C_OWED] -= event[t.AMOUNT]
        if event[t.ITS_ENERGY] < 0.0:
            memory[it + m.C_SEEN_AT] = 0.0
    else:
        memory[m.STRUCK] += 1.0
        memory[m.TAKEN] += event[t.AMOUNT]
        memory[it + m.C_OWED] += t.GAIN_PER_POWER * event[t.ITS_POWER]
        learn_from_bullet(memory, it, event[t.ITS_X], event[t.ITS_Y], event[t.ITS_POWER])


@inline_rule
def _note_scan(memory: Array, it: int, event: Array) -> None:
    now, speed, before = memory[m.TURN], event[t.ITS_SPEED], memory[it + m.C_SPEED]
    turns, turned = now - memory[it + m.C_SEEN_AT], event[t.ITS_HEADING] - memory[it + m.C_HEADING]
    memory[it + m.C_RATE] = memory[it + m.C_SPEEDING] = 0.0
    if memory[it + m.C_SEEN_AT] > 0.0 and turns <= SWEEP_TURNS + 1:
        memory[it + m.C_RATE] = relative(turned) / turns
        memory[it + m.C_SPEEDING] = abs(speed) - abs(before)
        if before != 0.0 and speed * before <= 0.0:
            memory[it + m.C_CHANGED_AT] = now
        if memory[it + m.C_ALLY] == 0.0:
            _note_energy(memory, it, event, turns)
    if turned != 0.0 or memory[it + m.C_SEEN_AT] == 0.0:
        memory[it + m.C_UX], memory[it + m.C_UY] = unit(event[t.ITS_HEADING])
    memory[it + m.C_SEEN_AT], memory[it + m.C_OWED] = now, 0.0
    memory[it + m.C_X], memory[it + m.C_Y] = event[t.ITS_X], event[t.ITS_Y]
    memory[it + m.C_HEADING], memory[it + m.C_SPEED] = event[t.ITS_HEADING], speed
    memory[it + m.C_ENERGY] = event[t.ITS_ENERGY]


@inline_rule
def _note_energy(memory: Array, it: int, event: Array, turns: float) -> None:
    """A drop that nothing else explains is a shot."""
    drop = memory[it + m.C_ENERGY] + memory[it + m.C_OWED] - event[t.ITS_ENERGY]
    if drop < t.LEAST_POWER - 1e-6:
        return
    x, y = event[t.ITS_X], event[t.ITS_Y]
    to_wall = min(min(x, memory[m.WIDTH] - x), min(y, memory[m.HEIGHT] - y))
    if event[t.ITS_SPEED] == 0.0 and to_wall < t.RADIUS + 1e-6:
        drop -= t.wall_damage(min(abs(memory[it + m.C_SPEED]) + 1.0, t.TOP_SPEED))
    cooled = (memory[m.TURN] - memory[it + m.C_FIRED_AT]) * memory[m.COOLING] > RELOAD_HEAT
    if cooled and t.LEAST_POWER - 1e-6 <= drop <= t.MOST_POWER + 1e-6:
        turns_ago = 0.5 * (turns - 1.0)
        memory[it + m.C_FIRED_AT], memory[it + m.C_POWER] = memory[m.TURN] - turns_ago, drop
        expect_bullet(memory, it, drop, turns_ago)
