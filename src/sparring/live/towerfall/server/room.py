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
from math import atan2, copysign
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
RADIUS = float(s.RADIUS)
FIRST_DIRECTION = Member.direction
ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Listener(Protocol):
    def post(self, text: str) -> None: ...

    def drop(self) -> None: ...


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
    """Its `clock` is the game's, which stamps every state and runs at `speed`.

    That starts out as the wall clock, by which the monotonic one is always meant.
    """

    def __init__(self, world: World, name: str, code: str, layout: Map, training: Json) -> None:
        """`world` is this room's row, as numpy views. `training` is empty in a plain room."""
        self.id, self.password = str(uuid.uuid4()), short_code()
        self.name, self.code, self.layout, self.training = name, code, layout, training
        self.members: dict[str, Member] = {}
        self.listeners: dict[Listener, Member] = {}
        self.speed: float = training.get("tickMultiplier", 1)
        self.opened = self.visited = self.played_until = self.clock = time.monotonic()
        self.wrong_passwords = limits.Rate()
        self.blocks = _blocks(layout)
        self._world = world
        self._seated: dict[int, Member] = {}
        self._arrows: dict[int, Arrow] = {}
        self._episode, self._kills, self._began, self._full_at = 1, 0, self.clock, self.opened
        self._players: dict[int, list[float]] = {}  # by seat, as the last tick left them
        self._changed: dict[str, Arrow | Member | None] = {}  # since the last state was sent
        self._events: list[Json] = []
        for array in (world.arrows, world.counters, world.kills):
            array[:] = 0
        for seat in range(len(world.players)):
            self._vacate(seat)

    @property
    def most_messages(self) -> int:
        """In a second, from one client."""
        allowance = limits.FAST_ROOM_ALLOWANCE if self.speed > 1 else 1
        return allowance * limits.MAX_MESSAGES_PER_SECOND

    @property
    def player_count(self) -> int:
        return len(self._seated)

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
            self._spawn(seat)
        self.members[member.id] = member
        self.visited = time.monotonic()
        return member

    def listen(self, listener: Listener, member: Member) -> None:
        others = [key for key, other in self.listeners.items() if other is member]
        if len(others) >= limits.MAX_CONNECTIONS_EACH:
            others[0].drop()
        self.listeners[listener], member.has_connected = member, True

    def exit(self, member: Member) -> None:
        del self.members[member.id]
        member.present = False
        self.listeners = {key: other for key, other in self.listeners.items() if other.present}
        if member.seat is not None:
            del self._seated[member.seat], self._players[member.seat]
            self._vacate(member.seat)
            # Its arrows in flight go too, or the seat's next holder would get their kills.
            arrows = self._world.arrows
            flying = (arrows[:, s.OWNER] == member.seat) & (arrows[:, s.KIND] == s.FLYING)
            arrows[flying, s.SPENT] = 1
        self.announce()

    def reset(self) -> None:
        """A new episode: everyone starts afresh, with no arrows in play and no score."""
        self._world.arrows[:] = self._world.counters[:] = 0
        self._arrows.clear()
        self.clock += 1e-5  # clients pass over a state that is no newer than the last
        for seat, member in self._seated.items():
            member.kills = member.deaths = 0
            member.drawing = member.respawned = False
            member.died_at, member.direction = None, FIRST_DIRECTION
            member.waiting.clear()
            self._spawn(seat)
        self._episode, self._kills, self._began = self._episode + 1, 0, self.clock
        self._post_full_state()

    def announce(self) -> None:
        """Send everyone the spectators and a full state, as after any join or exit."""
        if names := [member.name for member in self.members.values() if member.seat is None]:
            self._post(encode("Spectators", {"spectators": names}))
        self._post_full_state()

    def with_objects(self, fields: Json) -> str:
        """These fields and every object, as JSON. The blocks are most of it, and never change."""
        players = {member.id: self._player(member) for member in self._seated.values()}
        arrows = {arrow.id: _arrow(arrow) for arrow in self._arrows.values()}
        objects = ",".join(filter(None, (self.blocks, ENCODER.encode(players | arrows)[1:-1])))
        return f'{ENCODER.encode(fields)[:-1]},"objectStates":{{{objects}}}}}'

    def stats(self) -> Json:
        return {
            m.id: {"playerId": m.id, "playerName": m.name, "kills": m.kills, "deaths": m.deaths}
            for m in self._seated.values()
        }

    def before_tick(self, dt: float, span: float) -> None:
        """The tick lasts `dt` in the game, and `span` on the wall clock."""
        start, inputs = self.played_until, self._world.inputs
        self.played_until, self.clock = start + span, self.clock + dt
        inputs.fill(0)
        for seat, member in self._seated.items():
            if member.waiting:
                member.feed(inputs[seat], start, self.played_until, dt)
            inputs[seat, s.SPAWN] = int(random.random() * len(self.layout.spawns))

    def after_tick(self) -> None:
        self._follow_arrows()
        victims = self._follow_kills()
        for seat, member in self._seated.items():
            before, player = self._players[seat], self._world.players[seat].tolist()
            self._players[seat] = player
            if player[s.DRAWING] and not member.drawing:
                member.drawn_at_ms = round(1000 * (EPOCH + self.clock - player[s.CHARGE]))
            member.drawing = bool(player[s.DRAWING])
            if member.died_at is not None:
                if player[s.DEAD]:
                    continue
                member.died_at, member.respawned = None, True
            elif player[s.DEAD]:
                member.died_at = self.clock
                member.waiting.clear()
            elif seat not in victims:
                self._follow_walls(seat, before, player)
            self._changed[member.id] = member

    def publish(self) -> None:
        """Send what the ticks since the last call have changed."""
        if self.listeners and self._changed:
            objects = {
                key: self._player(each) if isinstance(each, Member) else each and _arrow(each)
                for key, each in self._changed.items()
            }
            payload = {"fullUpdate": False, "objectStates": objects, "events": self._events}
            self._post(encode("GameState", payload | self._progress()))
        self._changed, self._events = {}, []
        if self.played_until - self._full_at >= FULL_STATE_SECONDS:
            self._post_full_state()
            self._remove_the_lost()

    def _remove_the_lost(self) -> None:
        """Or a page that was closed would keep its player, and so its bots, for ever."""
        for member in set(self.members.values()).difference(self.listeners.values()):
            if (
                member.has_connected
                and self.played_until - member.visited > limits.ABANDONED_SECONDS
            ):
                self.exit(member)

    def _follow_walls(self, seat: int, before: list[float], player: list[float]) -> None:
        """A wall takes back a player's move, and leaves its speed at exactly 0."""
        x, y = player[s.X], player[s.Y]
        if before[s.VY] and not player[s.VY] and y == before[s.Y]:
            self._events.append(_event("collision", x=x, y=y + copysign(RADIUS, before[s.VY])))
        if before[s.VX] and not player[s.VX] and not self._world.inputs[seat, s.MOVE]:
            self._events.append(_event("collision", x=x + copysign(RADIUS, before[s.VX]), y=y))

    def _follow_arrows(
        self,
    ) -> None:
        world, changed, events = self._world, self._changed, self._events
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
                arrow.state, arrow.stamp = state, self.clock
                changed[arrow.id] = arrow

    def _follow_kills(self) -> list[int]:
        """Returns the victims' seats."""
        kills, events = self._world.kills, self._events
        if not np.count_nonzero(kills):
            return []
        pairs = np.argwhere(kills).tolist()
        for killer_seat, seat in pairs:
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
        return [seat for _, seat in pairs]

    def _spawn(self, seat: int) -> None:
        player = self._world.players[seat]
        player[:] = 0
        player[[s.X, s.Y, s.ARROWS]] = *random.choice(self.layout.spawns), s.QUIVER
        self._players[seat] = player.tolist()

    def _vacate(self, seat: int) -> None:
        """The rules pass over a dead player, and this one never respawns."""
        self._world.players[seat] = 0
        self._world.players[seat, [s.DEAD, s.RESPAWN_IN]] = 1, 1e30

    def _player(self, member: Member) -> Json:
        assert member.seat is not None
        player = self._players[member.seat]
        fields = {
            "id": member.id,
            "objectType": "player",
            "name": member.name,
            **_motion(player),
            "dir": member.direction,
            "rad": int(RADIUS),
            "h": 100,
            "dead": bool(player[s.DEAD]),
            "sht": bool(player[s.DRAWING]),
            "jc": int(player[s.JUMPS]),
            "ac": int(player[s.ARROWS]),
            "llut": timestamp(self.clock if member.died_at is None else member.died_at),
        }
        if member.drawn_at_ms is not None:
            fields["shts"] = member.drawn_at_ms
        return fields

    def _post_full_state(self) -> None:
        self._full_at = self.played_until
        if self.listeners:
            payload = self.with_objects({"fullUpdate": True, "events": None, **self._progress()})
            self._post(f'{{"type":"GameState","payload":{payload}}}')

    def _progress(self) -> Json:
        """A plain room tells it too, unless its speed is 1."""
        if not self.training and self.speed == 1:
            return {}
        elapsed = self.clock - self._began
        fields: Json = {
            "trainingInfo": {
                "episode": self._episode,
                "totalKills": self._kills,
                "elapsedTime": elapsed,
                "tickMultiplier": self.speed,
            }
        }
        ends = ("maxKills", self._kills), ("maxGameDurationSec", elapsed)
        if any(key in self.training and value >= self.training[key] for key, value in ends):
            fields["trainingComplete"] = True
        return fields

    def _post(self, text: str) -> None:
        for listener in list(self.listeners):
            listener.post(text)


@lru_cache(maxsize=limits.MAX_ROOMS)
def _blocks(layout: Map) -> str:
    """As the members of a JSON object."""
    blocks = {}
    for row, column in (np.argwhere(layout.solid()) * 20).tolist():
        key = f"block-{column}-{row}"
        points = [{"X": column + x, "Y": row + y} for x, y in ((0, 0), (20, 0), (20, 20), (0, 20))]
        blocks[key] = {"id": key, "objectType": "block", "pts": points}
    return ENCODER.encode(blocks)[1:-1]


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
