"""What the server and a bot agree on. Units are pixels, degrees and turns; y is up."""

from sparring.kernels.rule import inline_rule

RADIUS, TOP_SPEED = 18.0, 8.0
GUN_RATE_LIMIT, RADAR_RATE_LIMIT = 20.0, 45.0
LEAST_POWER, MOST_POWER = 0.1, 3.0
RAM_DAMAGE, GAIN_PER_POWER = 0.6, 3.0

# A bot's own state in a tick, by the wire's names.
STATE = (
    *("energy", "x", "y", "direction", "gunDirection", "radarDirection", "radarSweep", "speed"),
    *("turnRate", "gunTurnRate", "radarTurnRate", "gunHeat", "enemyCount"),
)
ENERGY, X, Y, HEADING, GUN, RADAR, SWEEP, SPEED = range(8)
TURN_RATE, GUN_RATE, RADAR_RATE, HEAT, ENEMIES = range(8, len(STATE))

INTENT = (
    *("targetSpeed", "turnRate", "gunTurnRate", "radarTurnRate", "firepower"),
    *("adjustGunForBodyTurn", "adjustRadarForBodyTurn", "adjustRadarForGunTurn"),
    *("rescan", "fireAssist"),
)
TO_SPEED, TO_TURN, TO_TURN_GUN, TO_TURN_RADAR, TO_FIRE = range(5)
FREE_GUN, RADAR_FREE_OF_BODY, RADAR_FREE_OF_GUN, RESCAN, FIRE_ASSIST = range(5, len(INTENT))

# Kinds of event, in the order in which a turn makes them.
FIRED, HIT_WALL, COLLIDED, SCANNED, MISSED, BULLETS_MET, HIT, DIED = range(8)
# An event's row. SEAT is whose it is, and OTHER whom that bot saw or struck, or whose bullet.
# ITS_ENERGY is OTHER's. AMOUNT is a hit's damage, or 1 for a ram.
KIND, SEAT, OTHER, ITS_ENERGY, AMOUNT = range(5)
# Then a body: OTHER, or SEAT's bullet. Where bullets meet, OTHER's follows at SECOND.
ITS_X, ITS_Y, ITS_HEADING, ITS_SPEED, ITS_ID = range(5, 10)
ITS_POWER, SECOND, EVENT_SIZE = ITS_SPEED, 5, 15


@inline_rule
def clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline_rule
def next_speed(speed: float, target: float) -> float:
    if speed == 0.0:
        return clamp(target, 1.0)
    way = 1.0 if speed > 0.0 else -1.0
    speed, target = way * speed, way * target
    if target > 0.0:
        return way * min(speed + min(max(target - speed, -2.0), 1.0), TOP_SPEED)
    return 0.0 if target == 0.0 else way * (speed / 2.0 - 1.0)


@inline_rule
def turn_limit(speed: float) -> float:
    return 10.0 - 0.75 * abs(speed)


@inline_rule
def bullet_speed(power: float) -> float:
    return 20.0 - 3.0 * power


@inline_rule
def wall_damage(speed: float) -> float:
    return max(abs(speed) / 2.0 - 1.0, 0.0)
