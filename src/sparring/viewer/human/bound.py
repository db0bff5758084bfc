"""The controls that a game declares, at work for one person in one match."""

from collections.abc import Mapping, Sequence

from sparring.core.spaces import Continuous, Head
from sparring.games.bindings import Axis, Binding, Button, Stick, listed
from sparring.games.controls import Controls, Hands
from sparring.games.view import Fields, Rectangle
from sparring.viewer.human.levers import Allotment, spelt
from sparring.viewer.human.picker import Picker
from sparring.viewer.human.sticks import AxisControl, Options, StickControl


class BoundControls(Controls):
    """Set `options` before each decision."""

    def __init__(
        self,
        bindings: Sequence[Binding],
        heads: Sequence[Head | Continuous],
        fields: Sequence[str],
        world: Rectangle,
        waits: bool,
    ) -> None:
        """`fields` name a player's columns."""
        super().__init__(heads)
        self._fields, self._waits, allotment = fields, waits, Allotment(bindings)
        self.options = Options([True] * len(heads), [[True] * head.size for head in heads])
        self._levers: list[AxisControl | StickControl] = []
        self._places = places = {head.name: at for at, head in enumerate(heads)}
        for each in bindings:
            if isinstance(each, Axis | Stick):
                own = {places[name]: heads[places[name]] for name in listed(each.head)}
                given = own, allotment.lever(each.by)
                self._levers.append(
                    AxisControl(each, *given)
                    if isinstance(each, Axis)
                    else StickControl(each, *given)
                )
        self.sticks = [each for each in self._levers if isinstance(each, StickControl)]
        self.aims, self._tilted = any(stick.aims for stick in self.sticks), False
        self._buttons = [(b, allotment.keys(b)) for b in bindings if isinstance(b, Button)]
        self._keys = frozenset(allotment.given)
        self.picker = Picker(bindings, heads, world, waits, self._keys)
        self.inputs = self._keys | self.picker.inputs | ({"click"} if self.aims else set())

    def legend(self) -> list[tuple[str, str]]:
        return [(keys, meaning) for keys, _, meaning in self._rows() if keys]

    def pad_legend(self) -> list[tuple[str, str]]:
        return [(pad, meaning) for _, pad, meaning in self._rows() if pad]

    def completes_a_move(self, players_SF: Fields, seat: int, hands: Hands) -> bool:
        """In a game that waits: takes what the hands did, and says whether that makes a move."""
        picker, options = self.picker, self.options
        tilted = any(each.lever(Hands(sticks=hands.sticks)) for each in self._levers)
        flicked, self._tilted = tilted and not self._tilted, tilted
        if picker.pending(options) is not None:
            picker.take(hands, options, self._pushed(hands._replace(held=hands.pressed)))
            return picker.pending(options) is None
        if not flicked and hands.pressed.isdisjoint(self.inputs - picker.inputs):
            return False
        # What is not allowed is no move, where in real time the nearest legal choice is played.
        anything = Options(options.masks, [[True] * head.size for head in self.heads])
        wanted = self._chosen(players_SF, seat, hands, anything).items()
        return all(options.allows(at, self.heads[at], v) for at, v in wanted if options.masks[at])

    def action(self, players_SF: Fields, seat: int, hands: Hands) -> list[float]:
        if not self._waits:
            self.picker.take(hands, self.options, {})
        chosen = self._chosen(players_SF, seat, hands, self.options)
        if self._waits:
            chosen |= self.picker.picks
            self.picker.picks.clear()
        return [chosen.get(at, _idle(head)) for at, head in enumerate(self.heads)]

    def _chosen(
        self, players_SF: Fields, seat: int, hands: Hands, options: Options
    ) -> dict[int, float]:
        player = dict(zip(self._fields, players_SF[seat].tolist(), strict=False))
        chosen = dict(self.picker.picks)
        for each in self._levers:
            chosen.update(zip(each.heads, each.choose(hands, player, options), strict=True))
        pushed = self._pushed(hands).items()
        return chosen | {at: v for at, v in pushed if options.allows(at, self.heads[at], v)}

    def _pushed(self, hands: Hands) -> Mapping[int, float]:
        return {
            self._places[button.head]: button.choice
            for button, keys in self._buttons
            if not (hands.pressed if button.tap else hands.held).isdisjoint(keys)
        }

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = []
        for each in self._levers:
            (keys, pad), names = each.lever.words(), [head.name for head in each.heads.values()]
            stem = {name.removesuffix("_x").removesuffix("_y") for name in names}
            meaning = stem.pop() if len(stem) < len(names) else ", ".join(names)
            rows.append(("Mouse" if getattr(each, "aims", False) else keys, pad, meaning))
        for button, inputs in self._buttons:
            meaning = button.head if button.choice == 1 else f"{button.head} {button.choice:g}"
            rows.append((*spelt(inputs), str(button.label or meaning)))
        return rows + self.picker.legend()


def _idle(head: Head | Continuous) -> float:
    return min(max(0, head.low), head.high) if isinstance(head, Continuous) else 0
