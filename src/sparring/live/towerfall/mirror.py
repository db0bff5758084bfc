"""One room's state, rebuilt from messages that may be late, lost or malformed.

A stamp is a time on the server's clock; `now` is on ours. The two need not agree.
"""

import json
import math
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import MAX_CELLS, Map, rows_of

# Every tick lists the living players and the flying arrows. One that is missing for this many
# seconds has died or landed, in a message that was lost.
SILENCE = 0.25
GHOST_REACH = float(s.PICKUP_REACH) - 5  # an arrow this close was certainly picked up
CLOCK_DRIFT = 1e-3  # how fast the two clocks may part, in seconds a second
REMEMBER_SECONDS = 30.0  # a removed id; no message is as late as that
TICK = float(s.TICK)
STRANGER = -1  # the owner of an arrow that no seat shot
KINDS = float(s.FLYING), float(s.GROUNDED)  # by whether it is grounded
NO_ARROW: tuple[float, ...] = (0.0,) * len(s.ARROW_FIELDS)

# Nearly every message begins so. What follows its objects is events, which are not needed.
PARTIAL = '{"type":"GameState","payload":{"fullUpdate":false,"objectStates":'
DECODER = json.JSONDecoder()
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

Motion = tuple[float, float, float, float]


class Player(NamedTuple):
    stamp: float
    motion: Motion
    name: str
    dead: bool
    drawn_at: float | None
    jumps: float
    arrows: float


class Arrow(NamedTuple):
    stamp: float
    motion: Motion
    grounded: bool
    owner: str
    spent: bool


class Mirror:
    def __init__(self) -> None:
        self.players: dict[str, Player] = {}
        self.arrows: dict[str, Arrow] = {}
        self.cells: set[tuple[int, int]] | None = None  # rows and columns, after a full state
        self.newest = -math.inf
        self._removed: dict[str, float] = {}  # and when
        self._slots: dict[str, int] = {}
        self._offset = math.inf  # our clock less the server's, by the quickest message
        self._heard = 0.0

    def read(self, text: str, now: float) -> None:
        """Take in a message. Whatever is not a well-formed game state is passed over."""
        try:
            if text.startswith(PARTIAL):
                full, objects = False, DECODER.raw_decode(text, len(PARTIAL))[0]
            elif (message := json.loads(text))["type"] == "GameState":
                payload = message["payload"]
                full, objects = payload.get("fullUpdate") is True, payload["objectStates"]
            else:
                return
            items = objects.items()
        except MALFORMED:
            return
        latest = -math.inf
        cells: set[tuple[int, int]] = set()
        for key, fields in items:
            try:
                if fields is None:
                    self._removed[key] = now
                    self._forget(key)
                elif fields["objectType"] == "block":
                    cells.add(_cell(fields))
                elif key not in self._removed:
                    latest = max(latest, self._update(key, fields))
            except MALFORMED:
                continue
        if full:
            self.cells = cells
            self._removed = {
                k: at for k, at in self._removed.items() if now - at < REMEMBER_SECONDS
            }
            # What it leaves out is gone, unless that came to be after it was made.
            bodies: dict[str, Player | Arrow] = {**self.players, **self.arrows}
            for key, body in bodies.items():
                if key not in objects and body.stamp <= latest:
                    self._forget(key)
        if latest > self.newest:
            drifted = self._offset + CLOCK_DRIFT * max(now - self._heard, 0)
            self.newest, self._offset, self._heard = latest, min(drifted, now - latest), now

    def age(self, now: float) -> float:
        """How old the newest state is, not counting the network's least delay."""
        return now - self._offset - self.newest

    def to_map(self, name: str, size: tuple[int, int]) -> Map:
        """The wire does not reveal spawn points, and observations do not need them."""
        cells = self.cells or set()
        rows = max([size[1] // 20, *(row + 1 for row, _ in cells)])
        columns = max([size[0] // 20, *(column + 1 for _, column in cells)])
        solid = np.zeros((rows, columns), bool)
        for cell in cells:
            solid[cell] = True
        return Map(name, size, rows_of(solid), ((0.0, 0.0),))

    def write(
        self,
        seats: list[str],
        now: float,
        players_SF: NDArray[np.float32],
        arrows_AF: NDArray[np.float32],
    ) -> None:
        """Fill a row of the simulator's state. Each of `seats` must be a key of `players`."""
        # While everyone is dead no message comes, but the server's clock runs on.
        stamp = self.newest + max(self.age(now) - TICK, 0)
        for seat, key in enumerate(seats):
            player = self.players[key]
            x, y, vx, vy = player.motion
            dead, respawn_in = self._is_dead(player), 0.0
            if dead:  # the server reports a corpse as falling ever faster
                vx = vy = 0.0
                respawn_in = max(float(s.RESPAWN_SECONDS) - (stamp - player.stamp), 0)
            drawing = player.drawn_at is not None
            charge = 0.0 if player.drawn_at is None else max(stamp - player.drawn_at, 0)
            counts = player.jumps, player.arrows
            players_SF[seat] = x, y, vx, vy, dead, respawn_in, drawing, charge, *counts

        self._drop_ghosts()
        shown = self.arrows
        if len(shown) > len(arrows_AF):  # each death adds one, so an old room has many lying about
            flying_first = sorted(shown, key=lambda key: self.arrows[key].grounded)
            shown = {key: shown[key] for key in flying_first[: len(arrows_AF)]}
        self._slots = {key: slot for key, slot in self._slots.items() if key in shown}
        if new := [key for key in shown if key not in self._slots]:
            free = sorted(set(range(len(arrows_AF))).difference(self._slots.values()))
            self._slots.update(zip(new, free, strict=False))
        owners, rows = {key: seat for seat, key in enumerate(seats)}, [NO_ARROW] * len(arrows_AF)
        for key, (_, motion, grounded, owner, spent) in shown.items():
            rows[self._slots[key]] = *motion, KINDS[grounded], owners.get(owner, STRANGER), spent
        arrows_AF[:] = rows

    def _update(self, key: str, fields: dict[str, Any]) -> float:
        stamp = datetime.fromisoformat(fields["llut"]).timestamp()
        motion = _motion(fields)
        if fields["objectType"] == "player":
            known = self.players.get(key)
            if known is not None and stamp <= known.stamp:
                if stamp < known.stamp:
                    return stamp
                motion = known.motion  # a second reading is extrapolated, through any wall
            drawn_at = _number(fields["shts"], 1e15) / 1000 if fields.get("sht") else None
            name, dead = str(fields.get("name")), bool(fields["dead"])
            counts = _number(fields["jc"], 100), _number(fields["ac"], 100)
            self.players[key] = Player(stamp, motion, name, dead, drawn_at, *counts)
        elif fields["objectType"] == "arrow":
            if key not in self.arrows or stamp >= self.arrows[key].stamp:
                grounded, spent = bool(fields.get("ag")), bool(fields.get("d"))
                motion = (motion[0], motion[1], 0.0, 0.0) if grounded else motion
                self.arrows[key] = Arrow(stamp, motion, grounded, str(fields.get("own")), spent)
        else:
            return -math.inf
        return stamp

    def _forget(self, key: str) -> None:
        self.players.pop(key, None)
        self.arrows.pop(key, None)

    def _is_dead(self, player: Player) -> bool:
        return player.dead or self.newest - player.stamp > SILENCE

    def _drop_ghosts(self) -> None:
        """Drop arrows whose removal was lost. If one does exist, a later message brings it back."""
        arrows, silent = self.arrows.items(), self.newest - SILENCE
        ghosts = [key for key, arrow in arrows if not arrow.grounded and arrow.stamp < silent]
        for player in self.players.values():
            if player.arrows < s.QUIVER and not self._is_dead(player):
                x, y, _, _ = player.motion
                ghosts += [
                    key
                    for key, arrow in arrows
                    if abs(arrow.motion[0] - x) < GHOST_REACH  # which spares most the rest
                    and arrow.grounded
                    and player.stamp > arrow.stamp + 2 * TICK
                    and math.dist((x, y), arrow.motion[:2]) < GHOST_REACH
                ]
        for key in ghosts:
            self.arrows.pop(key, None)


def _number(value: Any, limit: float) -> float:
    if not abs(value) < limit:  # which NaN is not, either
        raise ValueError(value)
    return float(value)


def _motion(fields: dict[str, Any]) -> Motion:
    x, y, vx, vy = fields["x"], fields["y"], fields["dx"], fields["dy"]
    _number(abs(x) + abs(y) + abs(vx) + abs(vy), 1e6)
    return x, y, vx, vy


def _cell(block: dict[str, Any]) -> tuple[int, int]:
    corner = block["pts"][0]
    row, column = round(corner["Y"] / 20), round(corner["X"] / 20)
    if not (0 <= row < MAX_CELLS and 0 <= column < MAX_CELLS):
        raise ValueError(corner)
    return row, column
