"""What the link's messages must hold for one game, and a state as one row of numbers.

Shapes: N states, D numbers in a state, S seats, A projectile slots, H action heads, F fields.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.spaces import Head
from sparring.errors import SparringError
from sparring.games.kit.game import KitGame
from sparring.games.traces import Numbers
from sparring.games.view import Fields
from sparring.live.client import Refused

VERSION = 1
LARGEST = 1e9  # of any number
# A message's key for each group of `KitGame.state_fields`, in the order of a state's row.
GROUPS = {"players": "player", "match": "match", "projectiles": "projectile", "private": "private"}

Message = dict[str, Any]


class BadMessage(Refused):
    """The game broke the protocol, so no other try would work."""


class Start(NamedTuple):
    seats: int
    bots: list[int]  # the seats that Sparring plays
    layout: str  # one of `Maps.documents()`
    waits: bool


class State(NamedTuple):
    tick: int
    values_D: Numbers
    actions_SH: Numbers | None  # that the tick was played with, where they are asked for


class Entry(NamedTuple):
    """One number of a state."""

    place: str  # such as players[1].vx
    field: str  # such as players.vx
    size: float  # 0 for a count, which must be exact


def shown(value: object) -> str:
    """A peer's value, on one short line."""
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def hello_of(game: KitGame) -> Message:
    """What its real game must say."""
    fields = game.state_fields
    return {
        "type": "hello",
        "link": VERSION,
        "game": game.name,
        "rules_version": game.rules_version,
        "tick_seconds": game.tick_seconds,
        **{key: [f.name for f in fields if f.group == group] for key, group in GROUPS.items()},
        "heads": [head.name for head in game.heads],
    }


def check_hello(game: KitGame, hello: Message) -> None:
    ours = hello_of(game)
    if type(version := hello.get("link")) is not int or version != VERSION:
        raise BadMessage(f"it speaks version {shown(version)} of the link, and Sparring {VERSION}")
    for key in ("game", "rules_version", "tick_seconds"):
        said, own = hello.get(key), ours[key]
        if said != own and not (_is_number(said) and _is_number(own) and _near(said, own)):
            raise BadMessage(f"its {key} is {shown(said)}, and the copy's is {shown(own)}")
    for key in (*GROUPS, "heads"):
        if (said := hello.get(key, [])) != ours[key]:
            raise BadMessage(f'its "{key}" {_unlike(said, ours[key])}')


def read_start(game: KitGame, message: Message) -> Start:
    seats, bots = _whole(message, "seats", 1, game.max_seats), message.get("bots")
    if not isinstance(bots, list) or not all(type(s) is int and 0 <= s < seats for s in bots):
        raise BadMessage(f"bots is {shown(bots)}, not a list of seats from 0 to {seats - 1}")
    if not isinstance(message.get("map"), dict):
        raise BadMessage(f"map is {shown(message.get('map'))}, not an object")
    try:
        (layout,) = game.read_maps([json.dumps(message["map"])], "map").documents()
    except SparringError as error:
        raise BadMessage(str(error)) from None
    return Start(seats, sorted(set(bots)), layout, _flag(message, "waits"))


def act_message(game: KitGame, tick: int, actions: Sequence[Sequence[float]]) -> Message:
    kinds = [int if isinstance(head, Head) else float for head in game.heads]
    rows = [[kind(value) for kind, value in zip(kinds, row, strict=True)] for row in actions]
    return {"type": "act", "tick": tick, "actions": rows}


class Form:
    """The states of a match with so many seats. A row ends with each seat's points, and `over`."""

    def __init__(self, game: KitGame, seats: int) -> None:
        self.game, self.seats = game, seats
        self.entries: list[Entry] = []
        self._spans: dict[str, slice] = {}
        self._shapes: dict[str, tuple[int, int]] = {}
        rows = {"match": 1, "projectiles": game.projectile_slots}
        for key, group in GROUPS.items():
            fields, first = [f for f in game.state_fields if f.group == group], len(self.entries)
            self._shapes[key] = rows.get(key, seats), len(fields)
            for row in range(self._shapes[key][0]):
                owner = key if key == "match" else f"{key}[{row}]"
                self.entries += [
                    Entry(f"{owner}.{f.name}", f"{key}.{f.name}", f.size) for f in fields
                ]
            self._spans[key] = slice(first, len(self.entries))
        self.points = slice(len(self.entries), -1)
        self.entries += [Entry(f"points[{seat}]", "points", 0) for seat in range(seats)]
        self.entries.append(Entry("over", "over", 0))

    def read(self, message: Message, with_actions: bool) -> State:
        tick, flat = _whole(message, "tick", 0, LARGEST), []
        try:
            for key, (rows, columns) in self._shapes.items():
                given = message.get(key, [] if columns == 0 else None)
                if key == "match" or columns == 0:
                    flat += _row(given, columns, key) if columns else []
                elif key == "projectiles":  # an empty slot may be null
                    for slot, row in enumerate(_row(given, rows, key)):
                        flat += [0] * columns if row is None else _row(row, columns, key, slot)
                else:
                    for seat, row in enumerate(_row(given, rows, key)):
                        flat += _row(row, columns, key, seat)
            flat += [*_row(message.get("points"), self.seats, "points"), _flag(message, "over")]
            values_D = self._numbers(flat)
            if any(point < 0 or point % 1 for point in flat[self.points]):
                raise BadMessage(f"points is {shown(message['points'])}, not whole numbers from 0")
            return State(tick, values_D, self._actions(message) if with_actions and tick else None)
        except BadMessage as error:
            raise BadMessage(f"at tick {tick}, {error}") from None

    def write(
        self, values_ND: Numbers, players_NSF: Fields, projectiles_NAF: Fields | None = None
    ) -> None:
        """Into a Snapshot's arrays, with or without N."""
        own = self._shapes["players"][1]
        players_NSF[..., :own] = self.part(values_ND, "players")
        players_NSF[..., own:] = 0
        players_NSF[..., :1, own:] = self.part(values_ND, "match")
        if projectiles_NAF is not None:
            projectiles_NAF[:] = self.part(values_ND, "projectiles")

    def part(self, values_ND: Numbers, key: str) -> Numbers:
        return values_ND[..., self._spans[key]].reshape(*values_ND.shape[:-1], *self._shapes[key])

    def rows(
        self,
        players_NSF: Fields,
        projectiles_NAF: Fields,
        private_NSF: Fields,
        points_NS: NDArray[np.int32],
        over_N: NDArray[np.int32],
    ) -> Numbers:
        own = self._shapes["players"][1]
        parts = players_NSF[..., :own], players_NSF[:, 0, own:], projectiles_NAF, private_NSF
        flat = [part.reshape(len(over_N), -1) for part in (*parts, points_NS, over_N)]
        return np.concatenate(flat, axis=1, dtype=np.float64)

    def _numbers(self, flat: list[Any]) -> Numbers:
        if set(map(type, flat)) <= {int, float, bool}:
            values_D = np.array(flat)  # of objects, if an int is huge
            if values_D.dtype != object and (np.abs(values_D := 1.0 * values_D) <= LARGEST).all():
                return values_D
        at = next(at for at, value in enumerate(flat) if not _is_number(value))
        raise BadMessage(_no_number(self.entries[at].place, flat[at]))

    def _actions(self, message: Message) -> Numbers:
        heads, given = self.game.heads, message.get("actions")
        if given is None:
            raise BadMessage("the state has no actions, which mode=verify needs")
        for seat, row in enumerate(_row(given, self.seats, "actions")):
            for head, value in zip(heads, _row(row, len(heads), "actions", seat), strict=True):
                place, whole = f"actions[{seat}].{head.name}", isinstance(head, Head)
                low, high = (0, head.size - 1) if isinstance(head, Head) else (head.low, head.high)
                if not _is_number(value):
                    raise BadMessage(_no_number(place, value))
                if (whole and value % 1) or not _near(value, min(max(value, low), high)):
                    kind = "a whole number" if whole else "a number"
                    raise BadMessage(f"{place} is {value}, not {kind} from {low} to {high}")
        return np.array(given, np.float64)


def _unlike(said: object, own: list[str]) -> str:
    if not isinstance(said, list):
        return f"is {shown(said)}, not a list of names"
    lacking, extra = [n for n in own if n not in said], [n for n in said if n not in own]
    if lacking or extra:
        causes = [f"lacks {shown(lacking)}"] * bool(lacking)
        return ", and ".join(causes + [f"has {shown(extra)}, unlike the copy's"] * bool(extra))
    return f"must be in the copy's order, each once: {json.dumps(own)}"


def _near(said: Any, own: float) -> bool:
    """As near as float32 can say it."""
    return math.isclose(said, own, rel_tol=1e-6)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, bool) and abs(value) <= LARGEST


def _no_number(place: str, value: object) -> str:
    hint = " (as JavaScript writes NaN)" * (value is None)
    return f"{place} is {shown(value)}{hint}, not a number within {LARGEST:,.0f} of 0"


def _row(value: object, length: int, key: str, index: int | None = None) -> list[Any]:
    if not isinstance(value, list) or len(value) != length:
        place = key if index is None else f"{key}[{index}]"
        found = f"a list of {len(value)}" if isinstance(value, list) else shown(value)
        raise BadMessage(f"{place} is {found}, not a list of {length}")
    return value


def _whole(message: Message, key: str, low: int, high: float) -> int:
    value: Any = message.get(key)
    if type(value) not in (int, float) or not low <= value <= high or value % 1:
        raise BadMessage(f"{key} is {shown(value)}, not a whole number from {low} to {high:,.0f}")
    return int(value)


def _flag(message: Message, key: str) -> bool:
    if not isinstance(value := message.get(key, False), bool):
        raise BadMessage(f"{key} is {shown(value)}, not true or false")
    return value
