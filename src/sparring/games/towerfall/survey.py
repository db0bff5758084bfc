"""Derives a map's tables from its cells: distances to walls, and routes between places.

These rules run once for each map, on the CPU. Routes lead to a lattice of landmarks and not to
every cell, which keeps the table small; near its landmark, a goal is approached directly.
"""

from typing import NamedTuple

from sparring.games.towerfall.geometry import OWN_CELL
from sparring.kernels.rule import Array, inline_rule, rule

# (column, row) steps: right, left, down, up, then the diagonals.
DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1))
RIGHT, LEFT, DOWN, UP = range(4)
SIGHT = 20  # cells
LANDMARK_COLUMNS, LANDMARK_ROWS = 8, 6
LANDMARKS = LANDMARK_COLUMNS * LANDMARK_ROWS
LOOKAHEAD = 4  # cells from a place to its waypoint
NO_ROUTE = 127  # in place of a route's length, which is in units of two cells

_BODY = 0xEEE0  # the three by three cells around a cell, in a mask of near cells
_UNREACHED = 1 << 30
COST, NEXT, QUEUE, QUEUED, BEST = range(5)


class Survey(NamedTuple):
    near: Array  # (maps, rows, columns) int32
    periods: Array  # (maps, 2) int32: the columns and rows after which the world repeats
    sight: Array  # (maps, rows, columns, 8) int8: empty cells in each direction
    regions: Array  # (maps, rows, columns) int8: the closest landmark by route
    routes: Array  # (maps, landmarks, rows, columns, 3) int8: waypoint x and y, and length
    scratch: Array  # (maps, 5, rows * columns) int32


@inline_rule
def _measure_sight(near: Array, sight: Array, columns: int, rows: int) -> None:
    for row in range(rows):
        for column in range(columns):
            for direction in range(8):
                dx, dy = DIRECTIONS[direction]
                cells, y, x = 0, row, column
                while cells < SIGHT:
                    y, x = _wrapped(y + dy, rows), _wrapped(x + dx, columns)
                    if near[y, x] & OWN_CELL:
                        break
                    cells += 1
                sight[row, column, direction] = cells


@inline_rule
def _place_landmark(near: Array, landmark: int, columns: int, rows: int) -> int:
    """The cell with room for a player that lies closest to this point of the lattice."""
    x = (2 * (landmark % LANDMARK_COLUMNS) + 1) * columns // (2 * LANDMARK_COLUMNS)
    y = (2 * (landmark // LANDMARK_COLUMNS) + 1) * rows // (2 * LANDMARK_ROWS)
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
def _tightness(cells: int) -> int:
    return 2 if cells & OWN_CELL else 1 if cells & _BODY else 0


@inline_rule
def _search(near: Array, scratch: Array, goal: int, columns: int, rows: int) -> None:
    """Find each cell's cost of reaching the goal, ten to a cell, and its first step."""
    cells = rows * columns
    for cell in range(cells):
        scratch[COST, cell], scratch[QUEUED, cell] = _UNREACHED, 0
    scratch[COST, goal], scratch[QUEUE, 0] = 0, goal
    head, waiting = 0, 1
    while waiting:
        cell = scratch[QUEUE, head]
        head, waiting, scratch[QUEUED, cell] = _wrapped(head + 1, cells), waiting - 1, 0
        row, column = cell // columns, cell % columns
        tightness = _tightness(near[row, column])
        for direction in range(8):
            dx, dy = DIRECTIONS[direction]
            y, x = _wrapped(row - dy, rows), _wrapped(column - dx, columns)
            # A route may start against a wall or, since walls leak, in one, but never tightens.
            if _tightness(near[y, x]) < tightness:
                continue
            step = (14 if dx and dy else 10) + (5 if dy < 0 else 0) + 40 * tightness
            origin = y * columns + x
            if scratch[COST, cell] + step < scratch[COST, origin]:
                scratch[COST, origin], scratch[NEXT, origin] = scratch[COST, cell] + step, direction
                if not scratch[QUEUED, origin]:
                    scratch[QUEUE, _wrapped(head + waiting, cells)] = origin
                    waiting, scratch[QUEUED, origin] = waiting + 1, 1


@inline_rule
def _record_routes(near: Array, scratch: Array, routes: Array, columns: int, rows: int) -> None:
    for row in range(rows):
        for column in range(columns):
            cell = row * columns + column
            cost, x, y = scratch[COST, cell], 0, 0
            for _ in range(LOOKAHEAD):
                if not 0 < scratch[COST, cell] < _UNREACHED:
                    break
                dx, dy = DIRECTIONS[scratch[NEXT, cell]]
                # A waypoint round the end of a ledge would steer the player back onto the ledge.
                beside, hidden = _wrapped(column + x + dx, columns), False
                for level in range(min(y, 0), max(y, 0) + 1):
                    hidden |= near[_wrapped(row + level, rows), beside] & _BODY != 0
                if hidden and dx != 0 and abs(y) > 1:
                    break
                x, y = x + dx, y + dy
                cell = _wrapped(row + y, rows) * columns + beside
            routes[row, column, 0], routes[row, column, 1] = x, y
            routes[row, column, 2] = min(cost // 20, NO_ROUTE - 1) + (cost == _UNREACHED)


@rule
def survey_map(index: int, survey: Survey) -> None:
    near, scratch = survey.near[index], survey.scratch[index]
    columns, rows = int(survey.periods[index, 0]), int(survey.periods[index, 1])
    _measure_sight(near, survey.sight[index], columns, rows)
    for cell in range(rows * columns):
        scratch[BEST, cell] = _UNREACHED
    for landmark in range(LANDMARKS):
        _search(near, scratch, _place_landmark(near, landmark, columns, rows), columns, rows)
        _record_routes(near, scratch, survey.routes[index, landmark], columns, rows)
        for cell in range(rows * columns):
            if scratch[COST, cell] < scratch[BEST, cell]:
                scratch[BEST, cell] = scratch[COST, cell]
                survey.regions[index, cell // columns, cell % columns] = landmark
