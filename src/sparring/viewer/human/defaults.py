"""Controls for the heads that a game declares none for."""

import math
from collections.abc import Callable, Sequence

from sparring.core.spaces import Continuous, Head
from sparring.games.bindings import (
    AXES,
    POINTER,
    Axis,
    Binding,
    Board,
    Button,
    Menu,
    Stick,
    Turns,
    listed,
)
from sparring.viewer.human.levers import SPARE_KEYS, Allotment
from sparring.viewer.human.steering import as_axis, as_stick
from sparring.viewer.human.sticks import Ways

PAIRS = (("q", "e"), ("a", "d"), ("s", "w"), ("j", "l"), ("k", "i"))
FEWEST_DIRECTIONS = 8  # of a head that is taken for a stick though it moves nobody


def waits_for_a_person(
    declared: Sequence[Binding], can_act: Sequence[bool], is_abstract: bool
) -> bool:
    """`can_act` is by seat, as a match starts. An abstract game has legal moves and no places."""
    if said := [each.waits for each in declared if isinstance(each, Turns)]:
        return said[-1]
    has_board = any(isinstance(each, Board) for each in declared)
    return has_board or is_abstract or (any(can_act) and not all(can_act))


def with_defaults(
    declared: Sequence[Binding],
    heads: Sequence[Head | Continuous],
    waits: bool,
    effects: Callable[[int], Ways] | None,
) -> list[Binding]:
    """`effects` gives how far each choice of a head moves the player, if players have places."""
    bindings = list(declared)
    named = {name for each in declared if not isinstance(each, Turns) for name in listed(each.head)}
    left = {at: head for at, head in enumerate(heads) if head.name not in named}
    if waits:
        return bindings + [Menu(head.name) for head in left.values()]
    for at, head in list(left.items()):  # what moves the player has the first claim on the arrows
        if effects and isinstance(head, Head) and head.size > 2:
            free, moved_C = _free(bindings), effects(at)
            if (axis := as_axis(moved_C)) and axis[0] in free:
                bindings.append(Axis(left.pop(at).name, *axis))
            elif as_stick(moved_C) is not None and "keys" in free:
                bindings.append(Stick(left.pop(at).name))
    while left:
        head = left.pop(at := min(left))
        free = _free(bindings, has_places=effects is not None)
        sticks = [by for by in free if by in ("keys", POINTER, "wasd")]
        axes = [by for by in free if by in AXES or by in PAIRS]
        if isinstance(head, Head):
            bindings.append(_for_choices(head, bindings, sticks, axes, effects is not None))
        elif sticks and math.isclose(head.high - head.low, math.tau, rel_tol=0.01):
            bindings.append(Stick(head.name, str(sticks[0])))
        elif sticks and isinstance(left.get(at + 1), Continuous):
            bindings.append(Stick((head.name, left.pop(at + 1).name), str(sticks[0])))
        else:
            bindings.append(Axis(head.name, axes[0]) if axes else Menu(head.name))
    return bindings


def _for_choices(
    head: Head,
    bindings: Sequence[Binding],
    sticks: Sequence[str | tuple[str, str]],
    axes: Sequence[str | tuple[str, str]],
    has_places: bool,
) -> Binding:
    if head.size == 2 and sum(isinstance(each, Button) for each in bindings) < len(SPARE_KEYS):
        return Button(head.name)
    if head.size == 3 and axes:
        return Axis(head.name, axes[0], (2, 0, 1) if axes[0] == "vertical" else (1, 0, 2))
    walks = has_places and head.size > 3 and "keys" in sticks
    if walks or (sticks and head.size >= FEWEST_DIRECTIONS):
        return Stick(head.name, str(sticks[0]), 0 if head.size % 2 else None)
    return Menu(head.name)


def _free(bindings: Sequence[Binding], has_places: bool = False) -> list[str | tuple[str, str]]:
    """What a further control could be worked by, the best first."""
    used = {
        each.by for each in bindings if isinstance(each, Axis | Stick) and isinstance(each.by, str)
    }
    named = Allotment(bindings).named
    axes = [axis for axis in AXES if used.isdisjoint((axis, "keys", "arrows"))]
    free: list[str | tuple[str, str]] = ["keys"] if len(axes) == 2 else []
    free += [POINTER] * (has_places and POINTER not in used)
    free += ["wasd"] * named.isdisjoint("wasd")
    return free + axes + [pair for pair in PAIRS if named.isdisjoint(pair)]
