"""How a player of less than full skill departs from the expert."""

from sparring.kernels.chance import Key, below, uniform
from sparring.kernels.rule import Array, inline_rule

LONGEST_SPELL = 8  # decisions
SPELL_LEFT, SPELL_VALUE = range(2)
FOLLOW = -1  # a spell's value while the head follows the expert


@inline_rule
def lapse(
    spells: Array, sizes: tuple[int, ...], skill: float, key: Key, expert: Array, played: Array
) -> None:
    """Each head runs in spells: with chance `skill` it follows the expert, or else it sticks."""
    for head in range(len(sizes)):
        if spells[head, SPELL_LEFT] == 0:
            spells[head, SPELL_LEFT] = 1 + below(key, 3 * head, LONGEST_SPELL)
            spells[head, SPELL_VALUE] = FOLLOW
            if uniform(key, 3 * head + 1) >= skill:
                spells[head, SPELL_VALUE] = below(key, 3 * head + 2, sizes[head])
        spells[head, SPELL_LEFT] -= 1
        value = spells[head, SPELL_VALUE]
        played[head] = expert[head] if value == FOLLOW else value
