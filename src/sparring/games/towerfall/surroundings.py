"""Kernels that describe a moment to the world model's next-state heads."""

import math

from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Tables, terrain_of
from sparring.games.towerfall.geometry import OWN_CELL, Terrain, cell_of, near_cells
from sparring.games.towerfall.rules import launch_speed, set_motion
from sparring.games.towerfall.state import VX, VY, X, Y
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, f32, inline_rule, rule
from sparring.kernels.scalar import ONE, TWO, ZERO, cos, flag, sin, squash

# Probes lie on a grid around the player, as far out as it can move in one decision.
PROBE_ROWS, PROBE_COLUMNS = 7, 5
PROBE_DY, PROBE_DX = f32(13), f32(11)
PROBE_RANGE = f32(32)  # pixels; a wall beyond this is not felt
CELLS_DOWN, CELLS_ACROSS = 4, 3  # that lie within range of a probe

BODY = (
    *("vx", "vy", "slow_vy", "running", "terminal_vy"),
    *("no_jump_used", "one_jump_used", "both_jumps_used", "drawing", "has_arrow", "full_quiver"),
)
PROBES_AT = len(BODY)
PLAYER_FEATURES = (
    *BODY,
    *(f"room_{row}_{column}" for row in range(PROBE_ROWS) for column in range(PROBE_COLUMNS)),
)


@inline_rule
def _probe(features: Array, terrain: Terrain, x: float, y: float) -> None:
    """The gap that a player at each probe would have to the nearest wall; below 0 inside one."""
    for index in range(PROBES_AT, len(PLAYER_FEATURES)):
        features[index] = PROBE_RANGE * PROBE_RANGE
    for row in range(cell_of(y) - CELLS_DOWN, cell_of(y) + CELLS_DOWN + 1):
        for column in range(cell_of(x) - CELLS_ACROSS, cell_of(x) + CELLS_ACROSS + 1):
            if near_cells(terrain, row, column) & OWN_CELL == 0:
                continue
            for down in range(PROBE_ROWS):
                top = f32(row) * s.CELL - y - f32(down - PROBE_ROWS // 2) * PROBE_DY
                dy = max(top, -s.CELL - top, ZERO)
                for right in range(PROBE_COLUMNS if dy < PROBE_RANGE else 0):
                    left = f32(column) * s.CELL - x - f32(right - PROBE_COLUMNS // 2) * PROBE_DX
                    dx = max(left, -s.CELL - left, ZERO)
                    index = PROBES_AT + down * PROBE_COLUMNS + right
                    features[index] = min(features[index], dx * dx + dy * dy)
    for index in range(PROBES_AT, len(PLAYER_FEATURES)):
        features[index] = TWO * squash(math.sqrt(features[index]) - s.RADIUS, f32(10))


@rule
def describe_players(n: int, players: Array, map_ids: Array, tables: Tables, out: Array) -> None:
    terrain = terrain_of(tables, map_ids[n])
    for seat in range(players.shape[1]):
        player, features = players[n, seat], out[n, seat]
        features[0], features[1] = player[VX] / s.RUN_SPEED, player[VY] / s.RUN_SPEED
        features[2], features[3] = squash(player[VY], f32(20)), abs(features[0])
        features[4] = max(player[VY] / f32(100) - f32(5), ZERO)
        features[5], features[6] = flag(player[s.JUMPS] == ZERO), flag(player[s.JUMPS] == ONE)
        features[7], features[8] = flag(player[s.JUMPS] >= s.MAX_JUMPS), player[s.DRAWING]
        features[9] = flag(player[s.ARROWS] > ZERO)
        features[10] = flag(player[s.ARROWS] >= s.QUIVER)
        _probe(features, terrain, player[X], player[Y])


@rule
def describe_shots(n: int, players: Array, actions: Array, out: Array) -> None:
    """For each seat that lets go of a drawn bow, the arrow as aimed. `out` starts as zeros."""
    for seat in range(players.shape[1]):
        player, arrow = players[n, seat], out[n, seat]
        drawn = player[s.DEAD] == ZERO and player[s.DRAWING] != ZERO
        if drawn and actions[n, seat, c.BOW_HEAD] == c.LET_GO:
            angle = c.wish_of(players[n], seat, actions[n, seat]).angle
            speed = launch_speed(player[s.CHARGE] + f32(s.DECISION_SECONDS / 2))
            set_motion(arrow, player[X], player[Y], speed * cos(angle), speed * sin(angle))
            arrow[s.KIND], arrow[s.OWNER] = s.FLYING, f32(seat)


DESCRIBE_PLAYERS, DESCRIBE_SHOTS = Kernel(describe_players), Kernel(describe_shots)
