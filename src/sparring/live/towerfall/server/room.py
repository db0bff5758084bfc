"""One room: a row of the Ticker's world, its members, and the states that they are sent."""

import json
import random
import secrets
import string
import time
import uuid
from math import copysign
from typing import Protocol

import numpy as np

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.state import World
from sparring.live.requests import Json, Rate, Refusal
from sparring.live.towerfall.server import limits, spelling
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.spelling import EPOCH, RADIUS, SentArrow, collision, event

FULL_STATE_SECONDS = 10.0
FIRST_DIRECTION = Member.direction
ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Listener(Protocol):
    def post(self, text: str) -> None: ...

    def drop(self) -> None: ...


def encode(kind: str, payload: Json) -> str:
    return ENCODER.encode({"type": kind, "payload": payload})


def short_code() -> str:
    return "".join(secrets.choice(string.ascii_uppercase + string.digits) for _ in range(4))


class Room:
    """Its `clock` is the game's, which stamps every state and runs at `speed`.

    Its other times are on the wall clock, which here is always `time.perf_counter`.
    """

    def __init__(self, world: World, name: str, code: str, layout: Map, training: Json) -> None:
        """`world` is this room's row, as numpy views. `training` is empty in a plain room."""
        self.id, self.password = str(uuid.uuid4()), short_code()
        self.name, self.code, self.layout, self.training = name, code, layout, training
        self.members: dict[str, Member] = {}
        self.listeners: dict[Listener, Member] = {}
        self.speed: float = training.get("tickMultiplier", 1)
        self.opened = self.visited = self.played_until = self.clock = time.perf_counter()
        self.wrong_passwords = Rate()
        self.blocks = spelling.blocks(layout)
        self.world = world
        self._seated: dict[int, Member] = {}
        self._arrows: dict[int, SentArrow] = {}
        self._arrow_bytes = b""
        self._episode, self._kills, self._began, self._full_at = 1, 0, self.clock, self.opened
        self._players: dict[int, list[float]] = {}  # by seat, as the last tick left them
        self._changed: dict[str, SentArrow | Member | None] = {}  # since the last state was sent
        self._events: list[str] = []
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
        self.visited = time.perf_counter()
        return member

    def listen(self, listener: Listener, member: Member) -> None:
        others = [key for key, other in self.listeners.items() if other is member]
        if len(others) >= limits.MAX_CONNECTIONS_EACH:
            others[0].drop()
        self.listeners[listener], member.has_connected = member, True

    def is_away(self, member: Member) -> bool:
        """Whether it had a connection, and has none now."""
        return member.has_connected and member not in self.listeners.values()

    def exit(self, member: Member) -> None:
        del self.members[member.id]
        member.present = False
        self.listeners = {key: other for key, other in self.listeners.items() if other.present}
        if member.seat is not None:
            del self._seated[member.seat], self._players[member.seat]
            self._vacate(member.seat)
            # Its arrows in flight go too, or the seat's next holder would get their kills.
            arrows = self.world.arrows
            flying = (arrows[:, s.OWNER] == member.seat) & (arrows[:, s.KIND] == s.FLYING)
            arrows[flying, s.SPENT] = 1
        self.announce()

    def reset(self) -> None:
        """A new episode: everyone starts afresh, with no arrows in play and no score."""
        self.world.arrows[:] = self.world.counters[:] = 0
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

    def objects(self) -> str:
        """Every one, as a JSON object."""
        players = map(self._player, self._seated.values())
        arrows = map(spelling.arrow, self._arrows.values())
        return f"{{{','.join(filter(None, (self.blocks, *players, *arrows)))}}}"

    def stats(self) -> Json:
        return {
            m.id: {"playerId": m.id, "playerName": m.name, "kills": m.kills, "deaths": m.deaths}
            for m in self._seated.values()
        }

    def before_tick(self, dt: float, span: float) -> None:
        """The tick lasts `dt` in the game, and `span` on the wall clock."""
        start = self.played_until
        self.played_until, self.clock = start + span, self.clock + dt
        for seat, member in self._seated.items():
            if member.waiting:
                member.feed(self.world.inputs[seat], start, self.played_until, dt)

    def after_tick(self) -> None:
        self._follow_arrows()
        victims = self._follow_kills()
        for seat, member in self._seated.items():
            before, player = self._players[seat], self.world.players[seat].tolist()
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
            objects = ",".join(self._spell(key, each) for key, each in self._changed.items())
            changes = f'"objectStates":{{{objects}}},"events":[{",".join(self._events)}]'
            self._post_state(f'"fullUpdate":false,{changes}')
        self._changed, self._events = {}, []
        if self.played_until - self._full_at >= FULL_STATE_SECONDS:
            self._post_full_state()
            self._remove_the_lost()

    def _remove_the_lost(self) -> None:
        """Or a page that was closed would keep its player, and so its bots, for ever."""
        for member in list(filter(self.is_away, self.members.values())):
            if self.played_until - member.visited > limits.ABANDONED_SECONDS:
                self.exit(member)

    def _follow_walls(self, seat: int, before: list[float], player: list[float]) -> None:
        """A wall takes back a player's move, and leaves its speed at exactly 0."""
        x, y = player[s.X], player[s.Y]
        if before[s.VY] and not player[s.VY] and y == before[s.Y]:
            self._events.append(collision(x, y + copysign(RADIUS, before[s.VY])))
        if before[s.VX] and not player[s.VX] and not self.world.inputs[seat, s.MOVE]:
            self._events.append(collision(x + copysign(RADIUS, before[s.VX]), y))

    def _follow_arrows(self) -> None:
        world, changed, events = self.world, self._changed, self._events
        if (now := world.arrows.tobytes()) == self._arrow_bytes:  # most lie still, most of the time
            return
        before, self._arrow_bytes, size = self._arrow_bytes, now, world.arrows[0].nbytes
        slots = world.order[: world.counters[s.ARROW_COUNT]].tolist()
        for slot in self._arrows.keys() - slots:
            gone = self._arrows.pop(slot)
            changed[gone.id] = None
            x, y = gone.state[s.X], gone.state[s.Y]
            events.append(event("object_destroyed", objectID=gone.id, x=x, y=y))
        for slot in slots:
            arrow, start = self._arrows.get(slot), slot * size
            if arrow and now[start : start + size] == before[start : start + size]:
                continue
            state = world.arrows[slot].tolist()
            if arrow is None:
                owner = self._seated[int(state[s.OWNER])].id
                arrow = self._arrows[slot] = SentArrow(str(uuid.uuid4()), owner, 0, [])
                events.append(event("object_created", objectID=arrow.id, type="arrow"))
            if state != arrow.state:
                arrow.state, arrow.stamp = state, self.clock
                changed[arrow.id] = arrow

    def _follow_kills(self) -> list[int]:
        """Returns the victims' seats."""
        kills, events = self.world.kills, self._events
        if not np.count_nonzero(kills):
            return []
        pairs = np.argwhere(kills).tolist()
        for killer_seat, seat in pairs:
            killer, victim = self._seated.get(killer_seat), self._seated[seat]
            x, y = self.world.players[seat, : s.Y + 1].tolist()
            for _ in range(kills[killer_seat, seat]):
                self._kills += 1
                victim.deaths += 1
                if killer is not None:
                    killer.kills += 1
                ids = {"objectID": victim.id, "killerID": killer.id if killer else ""}
                events.append(event("player_died", **ids, x=x, y=y))
        kills[:] = 0
        return [seat for _, seat in pairs]

    def _spawn(self, seat: int) -> None:
        player = self.world.players[seat]
        player[:] = 0
        player[[s.X, s.Y, s.ARROWS]] = *random.choice(self.layout.spawns), s.QUIVER
        self._players[seat] = player.tolist()

    def _vacate(self, seat: int) -> None:
        """The rules pass over a dead player, and this one never respawns."""
        self.world.players[seat] = 0
        self.world.players[seat, [s.DEAD, s.RESPAWN_IN]] = 1, 1e30

    def _spell(self, key: str, changed: SentArrow | Member | None) -> str:
        if isinstance(changed, Member):
            return self._player(changed)
        return spelling.arrow(changed) if changed else f'"{key}":null'

    def _player(self, member: Member) -> str:
        assert member.seat is not None
        stamp = self.clock if member.died_at is None else member.died_at
        return spelling.player(member, self._players[member.seat], stamp)

    def _post_full_state(self) -> None:
        self._full_at = self.played_until
        if self.listeners:
            self._post_state(f'"fullUpdate":true,"objectStates":{self.objects()},"events":null')

    def _post_state(self, fields: str) -> None:
        if self.training or self.speed != 1:
            fields += f",{ENCODER.encode(self._progress())[1:-1]}"
        self._post(f'{{"type":"GameState","payload":{{{fields}}}}}')

    def _progress(self) -> Json:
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
