"""Scripted players. Each chooses among the action heads, from the features that a network gets.

All but the expert draw their habits anew for each round: a gun, a power, a pace and a temper.
"""

from sparring.games.tankroyale.bot import controls as c
from sparring.games.tankroyale.bot import layout as m
from sparring.games.tankroyale.bot.senses import FAR, FEATURES
from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, inline_rule, rule

LEVELS = ("random", "turret", "chaser", "circler", "patrol", "beginner", "intermediate", "expert")
RANDOM, TURRET, CHASER, CIRCLER, PATROL, BEGINNER, INTERMEDIATE, EXPERT = range(len(LEVELS))
WAY, TIMER, BEND = range(3)  # what a player remembers: 1 ahead or -1 back, decisions, a turn choice

STOP, AHEAD, BACK, SLOWLY = 0, 1, 2, 2  # SLOWLY is added to AHEAD or BACK
SWEEP = 1
NO_SHOT, FEEBLE, WEAK, LIGHT, MEDIUM, HEAVY = range(len(c.POWERS))

(ENERGY, SPEED, HEAT, MELEE, BUMPED, ASKEW, WALL_AHEAD, WALL_BEHIND, WALL_LEFT, WALL_RIGHT) = map(
    FEATURES.index,
    [
        "energy",
        "speed",
        "heat",
        "melee",
        "bumped",
        "askew",
        "wall_ahead",
        "wall_behind",
        "wall_left",
        "wall_right",
    ],
)
(TARGET, DISTANCE, COS, SIN, ITS_ENERGY, RELOADED, SCORES, ORBIT_AHEAD, ORBIT_BACK) = map(
    FEATURES.index,
    (
        *("target", "distance", "bearing_cos", "bearing_sin", "target_energy", "target_reloaded"),
        *("head_on_score", "orbit_ahead", "orbit_back"),
    ),
)
(PUSH, IN_LINE, WAVE, DANGERS, NEXT_DANGERS) = map(
    FEATURES.index,
    ("push_ahead", "ally_in_line", "first_wave", "first_danger_ahead", "second_danger_ahead"),
)


@inline_rule
def _turn(left: float) -> int:
    """For an error that is squashed as the features' orbits are."""
    size = abs(left)
    choice = 1 if size > 1.1 else 3 if size > 0.65 else 5
    return 0 if size < 0.25 else choice + int(left < 0.0)


@inline_rule
def _drive(way: int) -> int:
    return AHEAD if way > 0 else BACK


@inline_rule
def _orbit(seen: Array, way: int) -> int:
    return _turn(seen[ORBIT_AHEAD if way > 0 else ORBIT_BACK])


@inline_rule
def _radar(seen: Array) -> int:
    return SWEEP if seen[MELEE] and seen[HEAT] > 0.6 else c.LOCK


@inline_rule
def _surf(seen: Array, mind: Array) -> int:
    """Goes where the coming waves are least likely to hold a bullet. With none, keeps its way."""
    drift = 0.02 * mind[WAY] + 0.3 * seen[PUSH] + 0.06 * (seen[WALL_BEHIND] - seen[WALL_AHEAD])
    ahead = seen[DANGERS] + 0.3 * seen[NEXT_DANGERS] - drift
    back = seen[DANGERS + 2] + 0.3 * seen[NEXT_DANGERS + 2] + drift
    if seen[WAVE]:
        still = seen[DANGERS + 1] + 0.3 * seen[NEXT_DANGERS + 1] + 0.3 * max(-seen[DISTANCE], 0.0)
        if still < min(ahead, back):
            return STOP
    elif abs(seen[PUSH]) < 0.5:
        return _drive(mind[WAY])
    mind[WAY] = 1 if ahead <= back else -1
    return _drive(mind[WAY])


@inline_rule
def _best_gun(seen: Array) -> int:
    best = m.CIRCULAR
    for gun in (m.LEARNT, m.LINEAR, m.HEAD_ON):
        if seen[SCORES + gun] > seen[SCORES + best] + 0.01:
            best = gun
    return best


@inline_rule
def _thrifty_power(seen: Array, score: float) -> int:
    """Heavy when a hit is likely, and no more than it can spare or than would kill."""
    energy, theirs = 50.0 * (seen[ENERGY] + 1.0), 50.0 * (seen[ITS_ENERGY] + 1.0)
    if FAR * (seen[DISTANCE] + 1.0) < 170.0 or score > 1.2:
        spared = HEAVY
    else:
        spared = (
            MEDIUM
            if energy > 25.0
            else LIGHT
            if energy > 12.0
            else WEAK
            if energy > 5.0
            else FEEBLE
        )
    needed = (
        HEAVY if theirs >= 10.0 else MEDIUM if theirs >= 4.0 else LIGHT if theirs >= 2.0 else WEAK
    )
    return min(spared, needed)


@inline_rule
def _roam(level: int, seen: Array, mind: Array, habits: Key, key: Key) -> tuple[int, int]:
    """The drive and the turn of a player that dodges nothing."""
    slow, restless = SLOWLY * below(habits, 2, 2), uniform(habits, 3)
    wall = seen[WALL_AHEAD if mind[WAY] > 0 else WALL_BEHIND]
    mind[TIMER] -= 1
    if level == CHASER:
        left = seen[SIN] if seen[COS] > 0.0 else 1.0 if seen[SIN] > 0.0 else -1.0
        return AHEAD if seen[COS] > 1.8 * restless - 1.0 else STOP, _turn(5.0 * left)
    if level == TURRET:
        if mind[TIMER] < -int(60.0 * restless * restless) or seen[BUMPED]:
            mind[WAY], mind[TIMER] = -mind[WAY], 2 + below(key, 0, 7)
        return _drive(mind[WAY]) if mind[TIMER] > 0 else STOP, _turn(-3.0 * seen[COS] * seen[SIN])
    if level == CIRCLER:
        if mind[BEND] == 0 or (mind[TIMER] < 0 and restless > 0.4):
            mind[BEND], mind[TIMER] = 1 + below(key, 0, 4), 5 + below(key, 1, 20)
        if seen[BUMPED] and below(key, 2, 2):
            mind[WAY] = -mind[WAY]
        return _drive(mind[WAY]) + slow, int(mind[BEND])
    # A patrol drives straight, and turns away from a wall: on the spot, or in its stride.
    if wall > 1.0 + 0.7 * restless:
        if mind[BEND] == 0:
            mind[BEND] = 1 + int((seen[WALL_LEFT] > seen[WALL_RIGHT]) == (mind[WAY] > 0))
        return STOP if restless > 0.5 else _drive(mind[WAY]) + SLOWLY, int(mind[BEND])
    mind[WAY], mind[BEND] = -mind[WAY] if seen[BUMPED] else mind[WAY], 0
    return _drive(mind[WAY]), _turn(-1.5 * seen[ASKEW]) if slow else 0


@rule
def choose(level: int, seen: Array, mind: Array, habits: Key, key: Key, choices: Array) -> None:
    """`mind` is zeros as a round begins, and `habits` is the same key all through it."""
    if level == RANDOM:
        for head in range(len(c.HEAD_SIZES)):
            if mind[WAY] == 0 or below(key, 2 * head, 4) == 0:
                choices[head] = below(key, 2 * head + 1, c.HEAD_SIZES[head])
        mind[WAY] = 1
        return
    if mind[WAY] == 0:
        mind[WAY] = 1
    gun, power = m.HEAD_ON if below(habits, 0, 3) else m.LINEAR, LIGHT + below(habits, 1, 3)
    if level == EXPERT:
        drive, gun = _surf(seen, mind), _best_gun(seen)
        turn, power = _orbit(seen, mind[WAY]), _thrifty_power(seen, seen[SCORES + gun])
    elif level >= BEGINNER:
        if seen[BUMPED] or uniform(key, 0) < 0.03 + 0.15 * uniform(habits, 3):
            mind[WAY] = -mind[WAY]
        drive, turn = _drive(mind[WAY]), _orbit(seen, mind[WAY])
        if level == INTERMEDIATE:  # some stop before each shot, and go when it has left
            drive = STOP if below(habits, 2, 2) and 0.0 < seen[RELOADED] < 0.9 else drive
            gun = m.LINEAR + below(habits, 0, 3)
            power = _thrifty_power(seen, seen[SCORES + gun])
    else:
        drive, turn = _roam(level, seen, mind, habits, key)
    choices[c.DRIVE], choices[c.STEER], choices[c.SCAN] = drive, turn, _radar(seen)
    choices[c.AIM] = c.FIRST_GUN + gun
    choices[c.FIRE] = power if seen[TARGET] and seen[IN_LINE] < 0.5 else NO_SHOT
