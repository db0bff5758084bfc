"""A scripted player to judge a bot by. Training never meets it.

It tries each move against each reply. It values corners and edges, shuns the squares that give a
corner away, and keeps more moves than the other. A set of squares is a number, with 8 bits a row.
"""

from dataclasses import replace

import numpy as np

from reversi.game import CELLS, REVERSI, SIDE
from sparring.plugin import Array, Key, Match, below, rule

QUARTER = np.array([[30, -6, 4], [-6, -12, -1], [4, -1, 0]])
WORTH = np.pad(QUARTER, (0, SIDE // 2), "symmetric").ravel()
BITS = np.array([1 << (cell // SIDE * 8 + cell % SIDE) for cell in range(CELLS)])
ALL, SHIFTS = int(BITS.sum()), (1, 7, 8, 9, -1, -7, -8, -9)
MOBILITY, WON = 2, 1000


@rule
def shifted(squares: int, by: int) -> int:
    return (squares << by if by > 0 else squares >> -by) & ALL


@rule
def lines(starts: int, theirs: int, by: int) -> int:
    """Their discs that run on unbroken from these squares, in one direction."""
    found = shifted(starts, by) & theirs
    for _ in range(SIDE - 3):
        found |= shifted(found, by) & theirs
    return found


@rule
def moves(ours: int, theirs: int) -> int:
    found = 0
    for by in SHIFTS:
        found |= shifted(lines(ours, theirs, by), by)
    return found & ~(ours | theirs)


@rule
def after(ours: int, theirs: int, square: int) -> tuple[int, int]:
    turned = 0
    for by in SHIFTS:
        line = lines(square, theirs, by)
        turned |= line if shifted(line, by) & ours else 0
    return ours | turned | square, theirs & ~turned


@rule
def value(ours: int, theirs: int) -> int:
    our_moves, their_moves, worth, lead = moves(ours, theirs), moves(theirs, ours), 0, 0
    for cell in range(CELLS):
        owner = int(ours & BITS[cell] != 0) - int(theirs & BITS[cell] != 0)
        choice = int(our_moves & BITS[cell] != 0) - int(their_moves & BITS[cell] != 0)
        worth, lead = worth + owner * WORTH[cell] + MOBILITY * choice, lead + owner
    return worth if our_moves | their_moves else WON * lead


@rule
def tactician(match: Match, seat: int, action: Array, key: Key) -> None:
    ours = theirs = 0
    for cell in range(CELLS):
        ours |= BITS[cell] if int(match.state[cell]) == 1 + seat else 0
        theirs |= BITS[cell] if int(match.state[cell]) == 2 - seat else 0
    best, open_ = -(1 << 40), moves(ours, theirs)
    for cell in range(CELLS):
        if open_ & BITS[cell]:
            mine, others = after(ours, theirs, BITS[cell])
            replies = moves(others, mine)
            worst = WON * CELLS if replies else value(mine, others)
            for reply in range(CELLS):
                if replies & BITS[reply]:
                    others_then, mine_then = after(others, mine, BITS[reply])
                    worst = min(worst, value(mine_then, others_then))
            worst = worst * 64 + below(key, cell, 64)  # a tie falls at random
            if worst > best:
                best, action[0] = worst, cell


JUDGED = replace(REVERSI, rivals={"tactician": tactician})
