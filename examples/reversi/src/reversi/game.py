"""Reversi on six by six squares. Whoever has more discs when nobody can move wins.

A move must close a line of the other's discs, which are then turned. A player with no move is
passed over. The first six moves are made at random, so that no opening can be learnt by heart.
"""

from sparring import plugin as kit
from sparring.plugin import Array, Key, Match, Score, below, f32, rule

SIDE, SQUARE = 6, 100  # squares, and pixels
CELLS = SIDE * SIDE
# An owner is 0 for nobody, or 1 more than a team. A bot sees each as its own or the other's.
STATE = {"board": kit.Field(count=CELLS, owner=True), "turn": kit.Field(owner=True)}
BOARD, TURN = kit.places(STATE)
WAYS = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))


@rule
def closed(board: Array, seat: int, cell: int, down: int, right: int) -> int:
    """How many of the other's discs a move would close, in one direction."""
    row, column, count = cell // SIDE + down, cell % SIDE + right, 0
    while 0 <= row < SIDE and 0 <= column < SIDE:
        owner = int(board[row * SIDE + column])
        if owner != 2 - seat:
            return count if owner == 1 + seat else 0
        row, column, count = row + down, column + right, count + 1
    return 0


@rule
def legal(match: Match, seat: int, head: int, cell: int) -> bool:
    """A seat with no legal choice waits, which is all that it takes to play in turns."""
    if int(match.state[TURN]) == 1 + seat and int(match.state[cell]) == 0:
        for down, right in WAYS:
            if closed(match.state, seat, cell, down, right):
                return True
    return False


@rule
def place(match: Match, seat: int, cell: int) -> bool:
    """Make a move, and pass the turn on. Returns whether anybody can move."""
    for down, right in WAYS:
        for step in range(1, 1 + closed(match.state, seat, cell, down, right)):
            match.state[cell + step * (down * SIDE + right)] = 1 + seat
    match.state[cell] = 1 + seat
    for mover in (1 - seat, seat + 0):
        match.state[TURN] = 1 + mover
        for other in range(CELLS):
            if legal(match, mover, 0, other):
                return True
    return False


@rule
def start(match: Match, key: Key) -> None:
    centre = CELLS // 2 + SIDE // 2
    match.state[centre] = match.state[centre - SIDE - 1] = 1
    match.state[centre - 1] = match.state[centre - SIDE] = 2
    match.state[TURN] = 1 + below(key, 0, 2)
    for number in range(6):
        seat, cell = int(match.state[TURN]) - 1, below(key, 1 + number, CELLS)
        while not legal(match, seat, 0, cell):
            cell = (cell + 1) % CELLS
        place(match, seat, cell)


@rule
def play(match: Match, actions: Array, score: Score, key: Key) -> bool:
    mover = int(match.state[TURN]) - 1
    goes_on = place(match, mover, int(actions[mover, 0]))
    for seat in range(2):
        score.points[seat] = 0
        for cell in range(CELLS):
            score.points[seat] += int(match.state[cell]) == 1 + seat
    if not goes_on:
        lead = score.points[0] - score.points[1]
        reward = f32(min(max(lead, -1), 1)) + f32(lead) / f32(CELLS)
        score.rewards[0], score.rewards[1] = reward, -reward
    return not goes_on


def draw(match: Match) -> list[kit.Shape]:
    shapes: list[kit.Shape] = []
    for cell, owner in enumerate(match.state[:CELLS].astype(int).tolist()):
        left, top = cell % SIDE * SQUARE, cell // SIDE * SQUARE
        shapes.append(kit.Box(left + 2, top + 2, SQUARE - 4, SQUARE - 4, "#1f5133"))
        if owner:
            x, y = left + SQUARE / 2, top + SQUARE / 2
            shapes.append(kit.Disc(x, y, 0.4 * SQUARE, kit.TEAM_COLOURS[owner - 1]))
    return shapes


REVERSI = kit.KitGame(
    name="reversi",
    start=start,
    play=play,
    legal=legal,
    draw=draw,
    heads=(kit.Head("square", CELLS),),
    controls=(kit.Board("square", SIDE, SIDE),),
    match_fields=STATE,
    point="disc",
    tick_seconds=0.5,
    world_size=(SIDE * SQUARE, SIDE * SQUARE),
    match_seconds=20,
)
