"""Rules for a map of tiles: what is where, how far a ray goes, and a box that walls stop.

Beyond the map there is nothing, so a world that nobody may leave needs a wall around it.
"""

from sparring.games.kit.state import Match
from sparring.kernels.rule import f32, inline_rule, rule
from sparring.kernels.scalar import HUGE, ONE, TINY, ZERO, floor, length

WALL, NOTHING = ord("#"), ord(" ")
GAP = f32(1 / 128)  # pixels, between a wall and a box that it stopped
FARTHEST = f32(4096)  # tiles; it bounds every loop, whatever the state holds


@inline_rule
def cell(match: Match, pixels: float) -> int:
    """The row or column at this height or distance from the left. A NaN is off the map."""
    tiles = pixels / match.tile
    return floor(min(tiles, FARTHEST) if tiles > -FARTHEST else -FARTHEST)


@inline_rule
def tile_in(match: Match, row: int, column: int) -> int:
    rows, columns = match.tiles.shape
    return int(match.tiles[row, column]) if 0 <= row < rows and 0 <= column < columns else NOTHING


@inline_rule
def tile_at(match: Match, x: float, y: float) -> int:
    """The code of the map's character at a point."""
    return tile_in(match, cell(match, y), cell(match, x))


@inline_rule
def solid(match: Match, x: float, y: float) -> bool:
    return tile_at(match, x, y) == WALL


@inline_rule
def _crossings(start: float, index: int, share: float, tile: float) -> tuple[float, float]:
    """Along a ray: the distance to the first line of the grid on one axis, and between lines."""
    if abs(share) < TINY:
        return HUGE, HUGE
    return (f32(index + (share > ZERO)) * tile - start) / share, tile / abs(share)


@rule
def ray(match: Match, x: float, y: float, dx: float, dy: float, reach: float) -> float:
    """The distance from a point to the first wall in a direction, or `reach` if that is less."""
    norm, row, column = max(length(dx, dy), TINY), cell(match, y), cell(match, x)
    next_x, each_x = _crossings(x, column, dx / norm, match.tile)
    next_y, each_y = _crossings(y, row, dy / norm, match.tile)
    gone, (rows, columns) = ZERO, match.tiles.shape
    for _ in range(abs(row) + abs(column) + rows + columns):
        if not gone < reach:
            break
        if tile_in(match, row, column) == WALL:
            return gone
        if next_x < next_y:
            gone, next_x, column = next_x, next_x + each_x, column + (1 if dx > ZERO else -1)
        else:
            gone, next_y, row = next_y, next_y + each_y, row + (1 if dy > ZERO else -1)
    return f32(reach)


@inline_rule
def in_line(match: Match, x: float, y: float, to_x: float, to_y: float) -> bool:
    """Whether no wall stands between two points."""
    distance = length(to_x - x, to_y - y)
    return ray(match, x, y, to_x - x, to_y - y, distance) >= distance


@inline_rule
def _blocked(match: Match, x: float, y: float, half_width: float, half_height: float) -> bool:
    for row in range(cell(match, y - half_height), cell(match, y + half_height) + 1):
        for column in range(cell(match, x - half_width), cell(match, x + half_width) + 1):
            if tile_in(match, row, column) == WALL:
                return True
    return False


@inline_rule
def _stopped(match: Match, centre: float, step: float, half: float) -> float:
    """Where a box rests on one axis, whose leading side this step would put in a wall."""
    if step > ZERO:
        return max(centre, f32(cell(match, centre + step + half)) * match.tile - half - GAP)
    return min(centre, f32(cell(match, centre + step - half) + 1) * match.tile + half + GAP)


@rule
def move(
    match: Match, x: float, y: float, dx: float, dy: float, half_width: float, half_height: float
) -> tuple[float, float, bool, bool]:
    """Slide a box's centre along the walls. Returns its place, and whether each axis met one."""
    steps = 1 + max(cell(match, max(abs(dx), abs(dy))), 0)
    share, hit_x, hit_y = ONE / f32(steps), False, False
    dx, dy = dx * share, dy * share
    for _ in range(steps):
        if not hit_x:
            hit_x = _blocked(match, x + dx, y, half_width, half_height)
            x = _stopped(match, x, dx, half_width) if hit_x else x + dx
        if not hit_y:
            hit_y = _blocked(match, x, y + dy, half_width, half_height)
            y = _stopped(match, y, dy, half_height) if hit_y else y + dy
    return x, y, hit_x, hit_y
