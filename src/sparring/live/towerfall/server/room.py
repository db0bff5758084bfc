"""One room: a row of the Ticker's world, and that row as the wire spells it."""

import json
import random
import secrets
import string
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from math import atan2
from typing import Any, Protocol

import numpy as np

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.state import World
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.limits import Refusal
from sparring.live.towerfall.server.members import Member

Json = dict[str, Any]

EPOCH = time.time() - time.monotonic()  # so that stamps never step with the system's clock
FULL_STATE_SECONDS = 10.0
ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Listener(Protocol):
    def post(self, text: str) -> None: ...


@dataclass
class Arrow:
    id: str
    owner: str
    stamp: float
    state: list[float]


def encode(kind: str, payload: Json) -> str:
    return ENCODER.encode({"type": kind, "payload": payload})


@lru_cache(maxsize=64)
def timestamp(at: float) -> str:
    return datetime.fromtimestamp(EPOCH + at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def short_code() -> str:
    return "".join(secrets.choice(string.ascii_uppercase + string.digits) for _ in range(4))


class Room:
    """All times are on the monotonic clock."""

    def __init__(self, world: World, name: str, code: str, layout: Map, training: Json) -> None:
        """`world` is this room's row, as numpy views. `training` is empty in a plain room."""
        self.id, self.password = str(uuid.uuid4()), short_code()
        self.name, self.code, self.layout, self.training = name, code, layout, training
        self.members: dict[str, Member] = {}
        self.listeners: dict[Listener, Member] = {}
        self.opened = self.visited = self._ticked = self._full_at = time.monotonic()
        self._world = world
        self._seated: dict[int, Member] = {}
        self._arrows: dict[int, Arrow] = {}
        self._kills = 0
        self._blocks: Json = {}
        for row, column in (np.argwhere(layout.solid()) * 20).tolist():
            key = f"block-{column}-{row}"
            corners = ((0, 0), (20, 0), (20, 20), (0, 20))
            points = [{"X": column + x, "Y": row + y} for x, y in corners]
            self._blocks[key] = {"id": key, "objectType": "block", "pts": points}
        for array in (world.arrows, world.counters, world.kills, world.inputs):
            array[:] = 0
        for seat in range(len(world.players)):
            self._vacate(seat)

    def join(self, name: str, spectator: bool) -> Member:
        if spectator:
            if len(self.members) - len(self._seated) >= limits.MAX_SPECTATORS:
                raise Refusal(f"A room holds at most {limits.MAX_SPECTATORS} spectators", 409)
            member = Member(name, None)
        else:
            if len(self._seated) >= limits.MAX_PLAYERS:
                raise Refusal(f"A room holds at most {limits.MAX_PLAYERS} players", 409)
            seat = min(set(range(limits.MAX_PLAYERS)) - self._seated.keys())
            member = self._seated[seat] = Member(name, seat)
            player = self._world.players[seat]
            player[:] = 0
            player[[s.X, s.Y, s.ARROWS]] = *random.choice(self.layout.spawns), s.QUIVER
        self.members[member.id] = member
        self.visited = time.monotonic()
        return member

    def exit(self, member: Member) -> None:
        del self.members[member.id]
        member.present = False
        self.listeners = {key: other for key, other in self.listeners.items() if other.present}
        if member.seat is not None:
            del self._seated[member.seat]
            self._vacate(member.seat)
            # Its arrows in flight go too, or the seat's next holder would get their kills.
            arrows = self._world.arrows
            flying = (arrows[:, s.OWNER] == member.seat) & (arrows[:, s.KIND] == s.FLYING)
            arrows[flying, s.SPENT] = 1
        self.announce()

    def announce(self) -> None:
        """Send everyone the spectators and a full state, as after any join or exit."""
        if names := [member.name for member in self.members.values() if member.seat is None]:
            self._post(encode("Spectators", {"spectators": names}))
        self._post_full_state()

    def objects(self) -> Json:
        rows = self._world.players.tolist()
        players = {m.id: self._player(m, rows[seat]) for seat, m in self._seated.items()}
        arrows = {arrow.id: _arrow(arrow) for arrow in self._arrows.values()}
        return {**self._blocks, **players, **arrows}

    def stats(self) -> Json:
        return {
            m.id: {"playerId": m.id, "playerName": m.name, "kills": m.kills, "deaths": m.deaths}
            for m in self._seated.values()
        }

    def before_tick(self, start: float, end: float) -> None:
        for seat, member in self._seated.items():
            if member.waiting:
                member.feed(self._world.inputs[seat], start, end)
            self._world.inputs[seat, s.SPAWN] = random.randrange(len(self.layout.spawns))

    def after_tick(self, end: float) -> None:
        self._ticked = end
        changed: Json = {}
        events = [*self._follow_arrows(changed), *self._follow_kills()]
        for seat, member in self._seated.items():
            player = self._world.players[seat].tolist()
            if player[s.DRAWING] and not member.drawing:
                member.drawn_at_ms = round(1000 * (EPOCH + end - player[s.CHARGE]))
            member.drawing = bool(player[s.DRAWING])
            if member.died_at is not None:
                if player[s.DEAD]:
                    continue
                member.died_at, member.respawned = None, True
            elif player[s.DEAD]:
                member.died_at = end
                member.waiting.clear()
            changed[member.id] = self._player(member, player)
        if changed:
            self._post_state(False, changed, events)
        if end - self._full_at >= FULL_STATE_SECONDS:
            self._post_full_state()

    def _follow_arrows(self, changed: Json) -> list[Json]:
        world, events = self._world, []
        slots = world.order[: world.counters[s.ARROW_COUNT]].tolist()
        for slot in self._arrows.keys() - slots:
            gone = self._arrows.pop(slot)
            changed[gone.id] = None
            x, y = gone.state[s.X], gone.state[s.Y]
            events.append(_event("object_destroyed", objectID=gone.id, x=x, y=y))
        for slot in slots:
            state, arrow = world.arrows[slot].tolist(), self._arrows.get(slot)
            if arrow is None:
                owner = self._seated[int(state[s.OWNER])].id
                arrow = self._arrows[slot] = Arrow(str(uuid.uuid4()), owner, 0, [])
                events.append(_event("object_created", objectID=arrow.id, type="arrow"))
            if state != arrow.state:
                arrow.state, arrow.stamp = state, self._ticked
                changed[arrow.id] = _arrow(arrow)
        return events

    def _follow_kills(self) -> list[Json]:
        kills, events = self._world.kills, []
        if not kills.any():
            return []
        for killer_seat, seat in np.argwhere(kills).tolist():
            killer, victim = self._seated.get(killer_seat), self._seated[seat]
            x, y = self._world.players[seat, : s.Y + 1].tolist()
            for _ in range(kills[killer_seat, seat]):
                self._kills += 1
                victim.deaths += 1
                if killer is not None:
                    killer.kills += 1
                ids = {"objectID": victim.id, "killerID": killer.id if killer else ""}
                events.append(_event("player_died", **ids, x=x, y=y))
        kills[:] = 0
        return events

    def _vacate(self, seat: int) -> None:
        """The rules pass over a dead player, and this one never respawns."""
        self._world.players[seat] = 0
        self._world.players[seat, [s.DEAD, s.RESPAWN_IN]] = 1, 1e30

    def _player(self, member: Member, player: list[float]) -> Json:
        fields = {
            "id": member.id,
            "objectType": "player",
            "name": member.name,
            **_motion(player),
            "dir": member.direction,
            "rad": int(s.RADIUS),
            "h": 100,
            "dead": bool(player[s.DEAD]),
            "sht": bool(player[s.DRAWING]),
            "jc": int(player[s.JUMPS]),
            "ac": int(player[s.ARROWS]),
            "llut": timestamp(self._ticked if member.died_at is None else member.died_at),
        }
        if member.drawn_at_ms is not None:
            fields["shts"] = member.drawn_at_ms
        return fields

    def _post_full_state(self) -> None:
        self._full_at = self._ticked
        if self.listeners:
            self._post_state(True, self.objects(), None)

    def _post_state(self, full: bool, objects: Json, events: list[Json] | None) -> None:
        payload: Json = {"fullUpdate": full, "objectStates": objects, "events": events}
        if self.training:
            elapsed = self._ticked - self.opened
            payload["trainingInfo"] = {
                "episode": 1,
                "totalKills": self._kills,
                "elapsedTime": elapsed,
                "tickMultiplier": self.training.get("tickMultiplier", 1),
            }
            ends = ("maxKills", self._kills), ("maxGameDurationSec", elapsed)
            if any(key in self.training and value >= self.training[key] for key, value in ends):
                payload["trainingComplete"] = True
        self._post(encode("GameState", payload))

    def _post(self, text: str) -> None:
        for listener in list(self.listeners):
            listener.post(text)


def _motion(body: list[float]) -> Json:
    return {"x": body[s.X], "y": body[s.Y], "dx": body[s.VX], "dy": body[s.VY]}


def _arrow(arrow: Arrow) -> Json:
    state = arrow.state
    fields = {
        "id": arrow.id,
        "objectType": "arrow",
        **_motion(state),
        "dir": atan2(state[s.VY], state[s.VX]),
        "ag": state[s.KIND] == float(s.GROUNDED),
        "own": arrow.owner,
        "llut": timestamp(arrow.stamp),
    }
    return {**fields, "d": True} if state[s.SPENT] else fields


def _event(kind: str, **data: Any) -> Json:
    return {"type": kind, "data": data}
