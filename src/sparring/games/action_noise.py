"""How a player of less than full skill departs from the expert."""

from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, inline_rule

LONGEST_HOLD = 8  # decisions
HOLD_LEFT, HOLD_VALUE = range(2)
FOLLOW = -1  # the held value while the head follows the expert


@inline_rule
def add_action_noise(
    noise: Array, sizes: tuple[int, ...], skill: float, key: Key, expert: Array, played: Array
) -> None:
    """For a while, each head follows the expert, with probability `skill`, or holds any choice."""
    for head in range(len(sizes)):
        if noise[head, HOLD_LEFT] == 0:
            noise[head, HOLD_LEFT] = 1 + below(key, 3 * head, LONGEST_HOLD)
            noise[head, HOLD_VALUE] = FOLLOW
            if uniform(key, 3 * head + 1) >= skill:
                noise[head, HOLD_VALUE] = below(key, 3 * head + 2, sizes[head])
        noise[head, HOLD_LEFT] -= 1
        if noise[head, HOLD_VALUE] == FOLLOW:  # one expression would widen a float to 64 bits
            played[head] = expert[head]
        else:
            played[head] = noise[head, HOLD_VALUE]
