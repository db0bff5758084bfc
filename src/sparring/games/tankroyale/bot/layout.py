"""Where things lie in a bot's memory, which is one row of numbers that begins with its STATE.

A guess factor is an angle from a shooter's line of sight, as a share of the widest that the
target could reach, and positive in the way that it was going. A wave is a bullet of unknown
direction: a circle that grows from where it was fired.
"""

from sparring.games.tankroyale.bot.terms import STATE
from sparring.kernels.rule import Array, inline_rule

BINS = 21  # of guess factors, from -1 to 1
HEAD_ON, LINEAR, CIRCULAR, LEARNT = range(4)  # the ways to aim that keep a score
GUNS, SEGMENTS, KEPT_HITS = 4, 4, 4

WIDTH, HEIGHT, COOLING, TURN, ME, SEATS = range(len(STATE), len(STATE) + 6)
# Its state a turn ago, and the sign of its last speed that was not 0.
OLD_X, OLD_Y, OLD_HEADING, OLD_SPEED, WAY = range(SEATS + 1, SEATS + 6)
# The turns of its last change of speed's sign, of its last collision, and of anybody's last hit.
CHANGED_AT, BUMPED_AT, HIT_AT = range(WAY + 1, WAY + 4)
SHOTS, HITS, DEALT, POWER, THREATS, STRUCK, TAKEN = range(HIT_AT + 1, HIT_AT + 8)
# The standing orders. LOADED is the power of a shot that waits for the gun, for PATIENCE turns.
DRIVE, STEER, AIM, SCAN, LOADED, PATIENCE, AIMED, LEAD = range(TAKEN + 1, TAKEN + 9)
TARGET = LEAD + 1  # where its contact begins, or 0
# How it has been shot at: head on, with a linear lead, and at which guess factors of late.
SEEN_HEAD_ON, SEEN_LINEAR, SEEN_COUNT, SEEN_FACTORS = range(TARGET + 1, TARGET + 5)
VISITS = SEEN_FACTORS + KEPT_HITS  # by bin: where it was when waves passed
LAUNCHED, LANDED, INCOMING = range(VISITS + BINS, VISITS + BINS + 3)  # counts of its own waves

# A wave. Its SPEED is 0 once it is spent. WHOSE is the other bot's contact.
W_X, W_Y, W_TURN, W_SPEED, W_BEARING, W_WIDEST, W_WHOSE, W_LINEAR = range(8)
W_PASSED, INCOMING_SIZE, MOST_INCOMING = 8, 9, 6
W_CIRCULAR, W_LEARNT, W_SEGMENT, OUTGOING_SIZE, MOST_OUTGOING = 8, 9, 10, 11, 12
OUTGOING = INCOMING + MOST_INCOMING * INCOMING_SIZE

# A contact: another bot, as it was last seen. C_OWED is the change in its energy since then that
# this bot knows of, and C_SIDE the sign of its last movement across the line of sight.
CONTACTS = OUTGOING + MOST_OUTGOING * OUTGOING_SIZE
C_ALLY, C_SEEN_AT, C_ENERGY, C_X, C_Y, C_HEADING, C_SPEED, C_UX, C_UY = range(9)
C_RATE, C_SPEEDING, C_CHANGED_AT, C_FIRED_AT, C_POWER, C_OWED, C_SIDE = range(9, 16)
C_LINEAR, C_CIRCULAR, C_SEGMENT, C_SCORES = range(16, 20)
C_BEST = C_SCORES + GUNS  # the fullest bin of each segment
C_BINS = C_BEST + SEGMENTS
CONTACT_SIZE = C_BINS + SEGMENTS * BINS
FRESH_TURNS = 16  # after which a contact is taken for dead or gone


def memory_size(seats: int) -> int:
    return CONTACTS + seats * CONTACT_SIZE


@inline_rule
def contact(seat: float) -> int:
    return CONTACTS + int(seat) * CONTACT_SIZE


@inline_rule
def is_fresh(memory: Array, it: int) -> bool:
    seen_at: float = memory[it + C_SEEN_AT]
    now: float = memory[TURN]
    return seen_at > 0.0 and now - seen_at <= FRESH_TURNS


@inline_rule
def bin_of(factor: float) -> int:
    return int((min(max(factor, -1.0), 1.0) + 1.0) * (BINS // 2) + 0.5)
