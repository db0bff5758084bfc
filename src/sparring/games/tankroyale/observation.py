"""A round as a snapshot, and a snapshot as an observation. All that a bot knows is private."""

from sparring.games.interface import EDGE_PRESENT, GameObservation, Snapshot
from sparring.games.tankroyale import state as s
from sparring.games.tankroyale.bot import controls as c
from sparring.games.tankroyale.bot import terms as t
from sparring.games.tankroyale.bot.angles import unit
from sparring.games.tankroyale.bot.senses import FEATURES
from sparring.games.tankroyale.spec import TANK_FIELDS
from sparring.games.tankroyale.state import World
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, clear, inline_rule

X, Y, VX, VY, HEADING_X, HEADING_Y, GUN_X, GUN_Y, RADAR_X, RADAR_Y = range(10)
SWEEP, ENERGY, ALIVE, TEAM = range(10, len(TANK_FIELDS))
POWER, OWNER = 4, 5
CAN_LOAD = FEATURES.index("can_load")


@inline_rule
def show_tanks(m: int, world: World, height: float, tanks: Array) -> None:
    for seat in range(len(tanks)):
        bot, tank = world.bots[m, seat], tanks[seat]
        (ux, uy), speed = unit(-bot[t.HEADING]), bot[t.SPEED] * s.TURNS_A_SECOND * bot[s.PRESENT]
        tank[X], tank[Y], tank[VX], tank[VY] = bot[t.X], height - bot[t.Y], speed * ux, speed * uy
        tank[HEADING_X], tank[HEADING_Y] = ux, uy
        tank[GUN_X], tank[GUN_Y] = unit(-bot[t.GUN])
        tank[RADAR_X], tank[RADAR_Y] = unit(-bot[t.RADAR])
        tank[SWEEP], tank[ENERGY] = -bot[t.SWEEP], max(bot[t.ENERGY], 0.0)
        tank[ALIVE], tank[TEAM] = bot[s.PRESENT], bot[s.TEAM]


@inline_rule
def show_shells(m: int, world: World, height: float, shells: Array) -> None:
    clear(shells)
    for at in range(world.counters[m, s.BULLETS]):
        bullet = world.bullets[m, at]
        shell = shells[int(bullet[s.B_ID]) % len(shells)]
        speed = t.bullet_speed(bullet[s.B_POWER]) * s.TURNS_A_SECOND
        shell[X], shell[Y] = bullet[s.B_X], height - bullet[s.B_Y]
        shell[VX], shell[VY] = speed * bullet[s.B_UX], -speed * bullet[s.B_UY]
        shell[POWER], shell[OWNER] = bullet[s.B_POWER], bullet[s.B_OWNER]


@inline_rule
def observe_match(m: int, snapshot: Snapshot, _constants: int, out: GameObservation) -> None:
    seen: Array = out
    for seat in range(snapshot.players.shape[1]):
        known: Array = snapshot.private[m, seat]
        alive = seen.tokens[m, seat, 0] = snapshot.players[m, seat, ALIVE]
        seen.edges[m, seat, seat, EDGE_PRESENT] = alive
        for at in range(len(FEATURES)):
            seen.private[m, seat, at] = known[at]
        for head in range(len(c.HEAD_SIZES)):
            loads = head == c.AIM or head == c.FIRE
            seen.masks[m, seat, head] = alive != 0 and (known[CAN_LOAD] != 0 or not loads)


OBSERVE = Kernel(observe_match)
