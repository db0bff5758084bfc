"""All the rooms, and the one real-time loop that ticks them together."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from aiohttp import web

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.maps import Map
from sparring.games.towerfall.ticker import Ticker, Timing
from sparring.kernels.launch import map_tensors
from sparring.live.requests import Json, Refusal
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.maps import MAPS
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Room, short_code

TICK = 0.02  # s.TICK, without float32's error, which would add up
SHORTEST_PERIOD = 0.004  # between a room's states; at the top speed, that is one decision
LONGEST_STALL = 1.0  # seconds that are made up for; after a suspend, the rest are skipped
LONGEST_RUSH = 0.24  # game seconds that a fast room plays at once: it slows, and the others do not
ARROWS_FIRST_CHANCE = 0.25


class Arena:
    """Compiles the rules when it is made. `maps` are by the names that clients ask for."""

    def __init__(self, maps: Mapping[str, Map] = MAPS) -> None:
        atlas, seats = Atlas(list(maps.values()), routes=False), limits.MAX_PLAYERS
        self._ticker = Ticker(atlas, limits.MAX_ROOMS, seats, s.arrow_slots(seats))
        self._world: s.World = map_tensors(self._ticker.world, torch.Tensor.numpy)
        self._timing: Timing = map_tensors(self._ticker.timing, torch.Tensor.numpy)
        self._spawn_counts = np.array([len(each.spawns) for each in maps.values()])
        self.maps = maps
        self.rooms: dict[str, Room] = {}
        self._rows: dict[Room, int] = {}
        self._in_use = asyncio.Event()
        self._rng = np.random.default_rng()
        self._ticker.tick()

    def open(self, name: str, map_type: str, training: Json) -> Room:
        if len(self.rooms) >= limits.MAX_ROOMS:
            idlest = min(self._rows, key=lambda room: room.visited)
            if time.perf_counter() - idlest.visited < limits.IDLE_SECONDS:
                raise Refusal(f"The server holds at most {limits.MAX_ROOMS} rooms", 503)
            self._close(idlest)
        row = min(set(range(limits.MAX_ROOMS)).difference(self._rows.values()))
        while self.find(code := short_code()):
            pass
        world = s.World._make(array[row] for array in self._world)
        room = Room(world, name, code, self.maps[map_type], training)
        self._world.map_ids[row] = list(self.maps).index(map_type)
        self._timing.instant_respawn[row] = training.get("disableRespawnTimer", False)
        self.rooms[room.id], self._rows[room] = room, row
        self._in_use.set()
        return room

    def find(self, code: str) -> Room | None:
        return next((room for room in self.rooms.values() if room.code == code), None)

    def admit(self, request: web.Request) -> tuple[Room, Member]:
        """The path's room, and the member whose token it holds: the path's player, if any."""
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        token = request.query.get("playerToken") or request.headers.get("X-Player-Token")
        if not (token := token or (bearer if scheme == "Bearer" else "")):
            raise Refusal("A token is required: use X-Player-Token, Bearer or ?playerToken=", 401)
        if (room := self.rooms.get(request.match_info["room"])) is None:
            raise Refusal("Room not found", 404)
        member = next((each for each in room.members.values() if each.has_token(token)), None)
        if (player := request.match_info.get("player")) is not None:
            if player not in room.members:
                raise Refusal("Player not found", 404)
            if member is not room.members[player]:
                raise Refusal("Invalid player token", 401)  # the real server's status
        if member is None:
            raise Refusal("Player token is not authorized for this room", 403)
        if member.requests.count() > (most := room.most_messages):
            raise Refusal(f"A token is good for {most} requests a second", 429)
        room.visited = member.visited = time.perf_counter()
        return room, member

    async def run(self) -> None:
        while True:
            await self._in_use.wait()
            while self.rooms:
                await asyncio.sleep(max(min(map(_due, self._rows)) - time.perf_counter(), 1e-3))
                now = time.perf_counter()
                self.play(now, [room for room in self._rows if _due(room) <= now])
            self._in_use.clear()

    def play(self, now: float, rooms: Iterable[Room]) -> None:
        """Bring these rooms up to `now`, each at its own speed, and send their states."""
        plans: list[tuple[Room, int, float, float]] = []
        for room in list(rooms):
            if room.listeners:
                room.visited = now
            if not room.members or now - room.visited > limits.ABANDONED_SECONDS:
                self._close(room)
                continue
            owed = (now - room.played_until) * room.speed
            if _is_idle(room):
                room.played_until, room.clock = now, room.clock + owed
                continue
            seconds = min(owed, LONGEST_RUSH if room.speed > 1 else LONGEST_STALL)
            if room.speed <= 1:
                room.clock += owed - seconds
            # A late tick is split, or players would fall through floors.
            ticks = max(round(seconds / TICK), 1)
            plans.append((room, ticks, seconds / ticks, (now - room.played_until) / ticks))
        for number in range(max((ticks for _, ticks, _, _ in plans), default=0)):
            self._tick([(room, dt, span) for room, ticks, dt, span in plans if number < ticks])
        for room, *_ in plans:
            room.publish()

    def _tick(self, plans: list[tuple[Room, float, float]]) -> None:
        """One tick of each room: `dt` in the game, which stands for `span` on the wall clock."""
        rows = max(self._rows.values()) + 1
        inputs_MSF = self._world.inputs[:rows]
        counts_M = self._spawn_counts[self._world.map_ids[:rows]]
        self._timing.dt[:] = inputs_MSF[:] = 0
        self._timing.arrows_first[:rows] = self._rng.random(rows) < ARROWS_FIRST_CHANCE
        draws_MS = self._rng.random(inputs_MSF.shape[:2])
        inputs_MSF[..., s.SPAWN] = np.floor(draws_MS * counts_M[:, None])
        for room, dt, span in plans:
            self._timing.dt[self._rows[room]] = dt
            room.before_tick(dt, span)
        self._ticker.tick()
        for room, _, _ in plans:
            room.after_tick()

    def _close(self, room: Room) -> None:
        del self.rooms[room.id], self._rows[room]
        for member in room.members.values():  # an exit would now empty a seat in another room
            member.present = False


def _is_idle(room: Room) -> bool:
    return not room.listeners and room.played_until - room.visited > limits.IDLE_SECONDS


def _due(room: Room) -> float:
    """On a grid, so that rooms of one speed share their ticks."""
    period = TICK if room.speed <= 1 or _is_idle(room) else max(TICK / room.speed, SHORTEST_PERIOD)
    return math.floor(room.played_until / period + 1.25) * period
