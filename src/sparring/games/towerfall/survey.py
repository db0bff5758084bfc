"""Derives a map's tables from its cells: distances to walls, and routes between places.

These rules run once for each map, on the CPU. Routes lead to a lattice of landmarks and not to
every cell, which keeps the table small; near its landmark, a goal is approached directly.
"""

from typing import NamedTuple

import numpy as np

from sparring.games.towerfall.geometry import OWN_CELL
from sparring.kernels.rule import Array, inline_rule, rule

# (column, row) steps: right, left, down, up, then the diagonals.
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_STEPS = np.array(DIRECTIONS)
_OPPOSITE = np.array([DIRECTIONS.index((-dx, -dy)) for dx, dy in DIRECTIONS])
RIGHT, LEFT, DOWN, UP = range(4)
SIGHT = 20  # cells
LANDMARK_COLUMNS, LANDMARK_ROWS = 8, 6
LANDMARKS = LANDMARK_COLUMNS * LANDMARK_ROWS
LOOKAHEAD = 4  # cells from a place to its waypoint
NO_ROUTE = 127  # in place of a route's length, which is in units of two cells

_BODY = 0x0E0E0E00  # the three by three cells around a cell, in a mask of near cells
_UNREACHED = 1 << 30
COST, NEXT, QUEUE, QUEUED, TIGHTNESS, BEST = range(6)
ROOMY, AGAINST_WALL, IN_WALL = range(3)  # a cell's tightness


class Survey(NamedTuple):
    near: Array  # (maps, rows, columns) int32: a mask of the near cells that are solid
    periods: Array  # (maps, 2) int32: the columns and rows after which the world repeats
    sight: Array  # (maps, rows, columns, 8) int8: empty cells in each direction
    regions: Array  # (maps, rows, columns) int8: the closest landmark by route
    routes: Array  # (maps, rows, columns, landmarks, 3) int8: waypoint x and y, and length
    scratch: Array  # (maps, 6, rows * columns) int32
    neighbours: Array  # (maps, rows * columns, 8) uint16 scratch: the cell in each direction


@inline_rule
def _link_cells(near: Array, scratch: Array, neighbours: Array, columns: int, rows: int) -> None:
    for row in range(rows):
        for column in range(columns):
            cell, around = row * columns + column, near[row, column]
            tightness = IN_WALL if around & OWN_CELL else AGAINST_WALL if around & _BODY else ROOMY
            scratch[TIGHTNESS, cell], scratch[BEST, cell] = tightness, _UNREACHED
            for direction in range(8):
                y, x = row + _STEPS[direction, 1], column + _STEPS[direction, 0]
                neighbours[cell, direction] = _wrapped(y, rows) * columns + _wrapped(x, columns)


@inline_rule
def _measure_sight(scratch: Array, neighbours: Array, cell: int, sight: Array) -> None:
    for direction in range(8):
        cells, ahead = 0, neighbours[cell, direction]
        while cells < SIGHT and scratch[TIGHTNESS, ahead] != IN_WALL:
            cells, ahead = cells + 1, neighbours[ahead, direction]
        sight[direction] = cells


@inline_rule
def _place_landmark(near: Array, landmark: int, columns: int, rows: int) -> int:
    """The cell with room for a player that lies closest to this point of the lattice."""
    x = (2 * (landmark % LANDMARK_COLUMNS) + 1) * columns // (2 * LANDMARK_COLUMNS)
    y = (2 * (landmark // LANDMARK_COLUMNS) + 1) * rows // (2 * LANDMARK_ROWS)
    if near[y, x] & _BODY == 0:
        return y * columns + x
    best, least = 0, _UNREACHED
    for row in range(rows):
        for column in range(columns):
            distance = (column - x) * (column - x) + (row - y) * (row - y)
            if distance < least and near[row, column] & _BODY == 0:
                best, least = row * columns + column, distance
    return best


@inline_rule
def _wrapped(index: int, period: int) -> int:
    if index < 0:
        return index + period
    return index - period if index >= period else index


@inline_rule
def _search(scratch: Array, neighbours: Array, goal: int, cells: int) -> None:
    """Find each cell's cost of reaching the goal, ten to a cell, and its first step."""
    for cell in range(cells):
        scratch[COST, cell], scratch[QUEUED, cell] = _UNREACHED, 0
    scratch[COST, goal], scratch[QUEUE, 0] = 0, goal
    head, tail = 0, 1
    while head != tail:  # it is never full, since the cell at hand is not in it
        cell = scratch[QUEUE, head]
        head, scratch[QUEUED, cell] = head + 1 if head + 1 < cells else 0, 0
        cost, tightness = scratch[COST, cell], scratch[TIGHTNESS, cell]
        for direction in range(8):
            dx, dy = DIRECTIONS[direction]
            origin = neighbours[cell, _OPPOSITE[direction]]
            through = cost + (14 if dx and dy else 10) + (5 if dy < 0 else 0) + 40 * tightness
            # A route may start against a wall or, since walls leak, in one, but never tightens.
            if through < scratch[COST, origin] and scratch[TIGHTNESS, origin] >= tightness:
                scratch[COST, origin], scratch[NEXT, origin] = through, direction
                scratch[QUEUE, tail] = origin
                tail += 1 - scratch[QUEUED, origin]
                tail, scratch[QUEUED, origin] = tail if tail < cells else 0, 1


@inline_rule
def _record_route(scratch: Array, neighbours: Array, start: int, route: Array) -> None:
    cell, cost, x, y = start, scratch[COST, start], 0, 0
    for _ in range(LOOKAHEAD if cost < _UNREACHED else 0):
        if scratch[COST, cell] == 0:
            break
        direction = scratch[NEXT, cell]
        dx, dy = _STEPS[direction, 0], _STEPS[direction, 1]
        # A waypoint round the end of a ledge would steer the player back onto the ledge.
        if abs(y) > 1 and dx != 0:
            beside, back = neighbours[cell, RIGHT if dx > 0 else LEFT], UP if y > 0 else DOWN
            hidden = False
            for _ in range(abs(y) + 1):
                hidden |= scratch[TIGHTNESS, beside] != ROOMY
                beside = neighbours[beside, back]
            if hidden:
                break
        cell, x, y = neighbours[cell, direction], x + dx, y + dy
    route[0], route[1] = x, y
    route[2] = min(cost // 20, NO_ROUTE - 1) + (cost == _UNREACHED)


@rule
def survey_map(index: int, survey: Survey) -> None:
    near, scratch, neighbours = survey.near[index], survey.scratch[index], survey.neighbours[index]
    columns, rows = int(survey.periods[index, 0]), int(survey.periods[index, 1])
    _link_cells(near, scratch, neighbours, columns, rows)
    for cell in range(rows * columns):
        sight = survey.sight[index, cell // columns, cell % columns]
        _measure_sight(scratch, neighbours, cell, sight)
    for landmark in range(LANDMARKS):
        _search(scratch, neighbours, _place_landmark(near, landmark, columns, rows), rows * columns)
        for row in range(rows):
            for column in range(columns):
                cell = row * columns + column
                route = survey.routes[index, row, column, landmark]
                _record_route(scratch, neighbours, cell, route)
                if scratch[COST, cell] < scratch[BEST, cell]:
                    scratch[BEST, cell] = scratch[COST, cell]
                    survey.regions[index, row, column] = landmark
