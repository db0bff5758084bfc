"""The action heads, and how a decision's choices become each turn's intent."""

from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.aiming import learnt_factor, meeting
from sparring.games.tankroyale.bot.angles import bearing, relative, unit
from sparring.games.tankroyale.bot.dodging import widest_angle
from sparring.games.tankroyale.bot.tracking import SWEEP_TURNS
from sparring.kernels.rule import Array, inline_rule, rule

DECISION_TURNS = 3
HEAD_NAMES = ("drive", "turn", "gun", "radar", "fire")
DRIVE, STEER, AIM, SCAN, FIRE = range(len(HEAD_NAMES))

SPEEDS = (0.0, 8.0, -8.0, 5.0, -5.0)
TURN_RATES = (0.0, 10.0, -10.0, 4.0, -4.0, 1.5, -1.5)
# The gun turns against the body, or aims in one of the scored ways, or at a guess factor.
GUN_RATES = (0.0, 20.0, -20.0, 6.0, -6.0)
FACTORS = tuple(0.15 * step for step in (-6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6))
FIRST_GUN, FIRST_FACTOR = len(GUN_RATES), len(GUN_RATES) + m.GUNS
RADAR_RATES = (0.0, 45.0, -45.0)  # against the gun
LOCK = len(RADAR_RATES)
POWERS = (0.0, 0.1, 0.5, 1.0, 2.0, 3.0)
HEAD_SIZES = (len(SPEEDS), len(TURN_RATES), FIRST_FACTOR + len(FACTORS), LOCK + 1, len(POWERS))

OVERSHOOT = 15.0  # degrees, by which a locked radar sweeps past its target
RESERVE = 0.01  # of energy, which keeps a bot from being disabled by its own shot


def decides(turn: int) -> bool:
    """Whether a decision follows the tick of this turn."""
    return (turn - 1) % DECISION_TURNS == 0


@inline_rule
def can_load(memory: Array) -> bool:
    """Whether `gun` and `fire` count: the gun will be cool by the next decision, and is free."""
    turns: float = memory[t.HEAT] / memory[m.COOLING]
    loaded: float = memory[m.LOADED]
    return loaded == 0.0 and turns < DECISION_TURNS + 1e-6


@inline_rule
def give_orders(memory: Array, choices: Array) -> None:
    """Each choice must be within its head."""
    memory[m.DRIVE], memory[m.STEER] = SPEEDS[choices[DRIVE]], TURN_RATES[choices[STEER]]
    memory[m.SCAN] = float(choices[SCAN])
    if can_load(memory):
        memory[m.AIM], memory[m.LOADED] = float(choices[AIM]), POWERS[choices[FIRE]]
        memory[m.AIMED] = 1.0 if choices[AIM] < FIRST_GUN else 0.0
        memory[m.PATIENCE] = 2.0 * DECISION_TURNS


@inline_rule
def line_of_sight(memory: Array) -> float:
    """To where the target should be now. There must be one."""
    it = int(memory[m.TARGET])
    moved = (memory[m.TURN] - memory[it + m.C_SEEN_AT]) * memory[it + m.C_SPEED]
    dx = memory[it + m.C_X] + moved * memory[it + m.C_UX] - memory[t.X]
    return bearing(dx, memory[it + m.C_Y] + moved * memory[it + m.C_UY] - memory[t.Y])


@rule
def aim_at(memory: Array, choice: int, power: float, speed: float) -> float:
    """The direction for a shot that leaves after this turn, in which the bot moves at `speed`."""
    it, (ux, uy), gun = int(memory[m.TARGET]), unit(memory[t.HEADING]), choice - FIRST_GUN
    x, y, flight = memory[t.X] + speed * ux, memory[t.Y] + speed * uy, t.bullet_speed(power)
    if gun == m.LINEAR:
        return meeting(memory, it, x, y, flight, 0.0)
    if gun == m.CIRCULAR:
        return meeting(memory, it, x, y, flight, memory[it + m.C_RATE])
    factor = learnt_factor(memory, it) if gun == m.LEARNT else 0.0
    if choice >= FIRST_FACTOR:
        factor = FACTORS[choice - FIRST_FACTOR]
    lead: float = factor * widest_angle(flight) * memory[it + m.C_SIDE]
    return bearing(memory[it + m.C_X] - x, memory[it + m.C_Y] - y) + lead


@inline_rule
def radar_rate(memory: Array, choice: int, sight: float, gun_turn: float) -> float:
    """`gun_turn` is by how much the gun, and so the radar on it, turns anyway."""
    it = int(memory[m.TARGET])
    if choice != LOCK:
        return RADAR_RATES[choice]
    if it == 0 or memory[m.TURN] - memory[it + m.C_SEEN_AT] > SWEEP_TURNS + 1:
        return t.RADAR_RATE_LIMIT
    way = relative(sight - memory[t.RADAR])
    return t.clamp(way + (OVERSHOOT if way >= 0.0 else -OVERSHOOT) - gun_turn, t.RADAR_RATE_LIMIT)


@inline_rule
def write_intent(memory: Array, intent: Array) -> None:
    """Its five numbers, for the coming turn. Of the flags, a bot sets only `rescan`."""
    speed = t.next_speed(memory[t.SPEED], memory[m.DRIVE])
    turn, choice = t.clamp(memory[m.STEER], t.turn_limit(speed)), int(memory[m.AIM])
    power = min(memory[m.LOADED], memory[t.ENERGY] - RESERVE)
    fires = power >= t.LEAST_POWER and memory[m.AIMED] != 0.0 and memory[t.HEAT] == 0.0
    gun, sight = GUN_RATES[choice] if choice < FIRST_GUN else 0.0, 0.0
    if memory[m.TARGET] != 0.0:
        sight = line_of_sight(memory)
        if choice >= FIRST_GUN:
            aims = power >= t.LEAST_POWER and not fires
            if aims:
                memory[m.LEAD] = relative(aim_at(memory, choice, power, speed) - sight)
            gun = relative(sight + memory[m.LEAD] - memory[t.GUN] - turn)
            memory[m.AIMED] = 1.0 if aims and abs(gun) <= t.GUN_RATE_LIMIT else 0.0
            gun = t.clamp(gun, t.GUN_RATE_LIMIT)
    intent[t.TO_SPEED], intent[t.TO_TURN], intent[t.TO_TURN_GUN] = memory[m.DRIVE], turn, gun
    intent[t.TO_TURN_RADAR] = radar_rate(memory, int(memory[m.SCAN]), sight, turn + gun)
    intent[t.TO_FIRE] = power if fires else 0.0
    memory[m.PATIENCE] -= 1.0
    if memory[m.PATIENCE] <= 0.0:
        memory[m.LOADED] = 0.0
