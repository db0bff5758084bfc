"""A seat's actions: their bounds, which of them are legal, and the scripted players'.

Shapes: H action heads, L logits of all heads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sparring.core.spaces import Continuous, Head
from sparring.games.action_noise import FOLLOW, HOLD_VALUE, add_action_noise
from sparring.games.kit.state import Match, View
from sparring.kernels.rng import Key, below, fork
from sparring.kernels.rule import Array, f32, i64, inline_rule
from sparring.kernels.scalar import ONE, flag

NOISE_STEPS = 255  # between a continuous head's bounds; odd, so that the middle is one
Script = Callable[[Match, int, Array, Key], None]


class Choices(NamedTuple):
    settle: Callable[[Match, int, Array], None]
    stray: Callable[[Match, int, Array, float, Key, Array, Array], None]
    mark: Callable[[Match, int, View], None]


@inline_rule
def idle(match: Match, seat: int, action: Array, key: Key) -> None:
    """Stands for the expert of a game that has none, and that nobody follows."""


@inline_rule
def _always(match: Match, seat: int, head: int, choice: int) -> bool:
    return True


def scripts(rules: Sequence[Script]) -> Callable[[int, Match, int, Array, Key], None]:
    """A rule that calls the one at an index."""
    first, *others = rules

    @inline_rule
    def only(index: int, match: Match, seat: int, action: Array, key: Key) -> None:
        first(match, seat, action, key)

    if not others:
        return only
    rest = scripts(others)

    @inline_rule
    def either(index: int, match: Match, seat: int, action: Array, key: Key) -> None:
        if index == 0:
            first(match, seat, action, key)
        else:
            rest(index - 1, match, seat, action, key)

    return either


def make_choices(heads: Sequence[Head | Continuous], legal: Callable[..., Any] | None) -> Choices:
    has_legal, allows, logits = legal is not None, legal or _always, sum(h.size for h in heads)
    whole = tuple(isinstance(head, Head) for head in heads)
    sizes = tuple(head.size if isinstance(head, Head) else NOISE_STEPS for head in heads)
    lows = tuple(f32(0 if isinstance(head, Head) else head.low) for head in heads)
    highs = tuple(f32(head.size - 1 if isinstance(head, Head) else head.high) for head in heads)

    @inline_rule
    def nth_legal(match: Match, seat: int, head: int, nth: int) -> tuple[int, int]:
        """That choice, or 0 if there is none, and how many legal ones come before it."""
        count = 0
        for choice in range(sizes[head]):
            if allows(match, seat, head, choice):
                if count == nth:
                    return choice, count
                count += 1
        return 0, count

    @inline_rule
    def settle(match: Match, seat: int, action: Array) -> None:
        """Hold an action to its bounds and to the legal choices, whatever it was."""
        for head in range(len(sizes)):
            value = f32(action[head])
            action[head] = min(value, highs[head]) if value > lows[head] else lows[head]
            if whole[head]:
                choice = i64(action[head])
                if has_legal and not allows(match, seat, head, choice):
                    choice = nth_legal(match, seat, head, 0)[0]
                action[head] = choice

    @inline_rule
    def stray(
        match: Match, seat: int, noise: Array, skill: float, key: Key, best: Array, played: Array
    ) -> None:
        """Play `best`, or for a while any legal choice, as the skill has it."""
        add_action_noise(noise, sizes, skill, key, best, played)
        for head in range(len(sizes)):
            held = noise[head, HOLD_VALUE]
            if held != FOLLOW and not whole[head]:
                share = f32(held) / f32(NOISE_STEPS - 1)
                played[head] = lows[head] + share * (highs[head] - lows[head])
            elif has_legal and held != FOLLOW and not allows(match, seat, head, i64(held)):
                count = nth_legal(match, seat, head, -1)[1]
                played[head] = nth_legal(
                    match, seat, head, below(fork(key, 3 * len(sizes)), head, count)
                )[0]

    @inline_rule
    def mark(match: Match, seat: int, view: View) -> None:
        """The last L private features say which choices are legal. A head with none is masked."""
        if has_legal:
            at = len(view.private) - logits
            for head in range(len(sizes)):
                some, count = False, sizes[head] if whole[head] else 2
                for choice in range(count):
                    allowed = not whole[head] or allows(match, seat, head, choice)
                    view.private[at + choice], some = flag(allowed), some or allowed
                if not some:
                    view.private[at], view.masks[head] = ONE, False
                at += count

    return Choices(settle, stray, mark)
