"""What a seat can see."""

from collections.abc import Callable

from sparring.games.interface import EDGE_PRESENT
from sparring.games.kit.features import in_use
from sparring.games.kit.state import Match, View
from sparring.games.kit.walls import in_line
from sparring.kernels.rule import Array, f32, inline_rule
from sparring.kernels.scalar import ZERO, length

Sees = Callable[[Match, int, float, float], bool]
Place = tuple[int, int]  # the columns of x and y, or -1 twice


@inline_rule
def everywhere(match: Match, seat: int, x: float, y: float) -> bool:
    return True


def within(sight: float, place: Place, walled: bool) -> Sees:
    reach, (x_at, y_at) = f32(sight), place

    @inline_rule
    def sees(match: Match, seat: int, x: float, y: float) -> bool:
        own_x, own_y = match.players[seat, x_at], match.players[seat, y_at]
        near = length(x - own_x, y - own_y) <= reach
        if walled:
            near = near and in_line(match, own_x, own_y, x, y)
        return near

    return sees


def revealing(
    sees: Sees, player: Place, projectile: Place, by_edges: bool
) -> Callable[[Match, int, View, Array], None]:
    """A rule that marks the seats, then the slots, in sight. A `look` says which seats by edges."""

    @inline_rule
    def shown(match: Match, seat: int, row: Array, place: Place) -> bool:
        return place[0] < 0 or sees(match, seat, row[place[0]], row[place[1]])

    @inline_rule
    def reveal(match: Match, seat: int, view: View, out: Array) -> None:
        seats = len(match.players)
        for other in range(seats):
            if by_edges:
                out[other] = view.edges[other, EDGE_PRESENT] != ZERO
            else:
                out[other] = other == seat or shown(match, seat, match.players[other], player)
        for slot in range(len(match.projectiles)):
            row = match.projectiles[slot]
            out[seats + slot] = in_use(row) and shown(match, seat, row, projectile)

    return reveal
