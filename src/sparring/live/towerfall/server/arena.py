"""All the rooms, and the one real-time loop that ticks them together."""

import asyncio
import math
import time

import numpy as np
import torch

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.ticker import Ticker, Timing
from sparring.kernels.launch import map_tensors
from sparring.live.towerfall.server import limits
from sparring.live.towerfall.server.limits import Refusal
from sparring.live.towerfall.server.maps import MAPS
from sparring.live.towerfall.server.room import Json, Room, short_code

TICK = float(s.TICK)
LONGEST_TICK = 2 * TICK  # a late tick is split, or players would fall through floors
LONGEST_STALL = 1.0  # seconds that are made up for; after a suspend, the rest are skipped
ARROWS_FIRST_CHANCE = 0.25


class Arena:
    """Compiles the rules when it is made."""

    def __init__(self) -> None:
        atlas, seats = Atlas(list(MAPS.values()), routes=False), limits.MAX_PLAYERS
        self._ticker = Ticker(atlas, limits.MAX_ROOMS, seats, s.arrow_slots(seats))
        self._world: s.World = map_tensors(self._ticker.world, torch.Tensor.numpy)
        self._timing: Timing = map_tensors(self._ticker.timing, torch.Tensor.numpy)
        self.rooms: dict[str, Room] = {}
        self._rows: dict[Room, int] = {}
        self._in_use = asyncio.Event()
        self._chance = np.random.default_rng()
        self._ticker.tick()

    def open(self, name: str, map_type: str, training: Json) -> Room:
        if len(self.rooms) >= limits.MAX_ROOMS:
            raise Refusal(f"The server holds at most {limits.MAX_ROOMS} rooms", 503)
        row = min(set(range(limits.MAX_ROOMS)).difference(self._rows.values()))
        while self.find(code := short_code()):
            pass
        world = s.World._make(array[row] for array in self._world)
        room = Room(world, name, code, MAPS[map_type], training)
        self._world.map_ids[row] = list(MAPS).index(map_type)
        self._timing.instant_respawn[row] = training.get("disableRespawnTimer", False)
        self.rooms[room.id], self._rows[room] = room, row
        self._in_use.set()
        return room

    def find(self, code: str) -> Room | None:
        return next((room for room in self.rooms.values() if room.code == code), None)

    async def run(self) -> None:
        while True:
            await self._in_use.wait()
            start = due = time.monotonic()
            while self.rooms:
                due = max(due + TICK, time.monotonic() + TICK / 4)
                await asyncio.sleep(due - time.monotonic())
                end = max(time.monotonic(), start + 1e-3)  # some systems' clocks are coarse
                start = max(start, end - LONGEST_STALL)
                parts = math.ceil((end - start) / LONGEST_TICK)
                dt = (end - start) / parts
                for part in range(parts):
                    self.tick(start + part * dt, start + (part + 1) * dt)
                start = end
            self._in_use.clear()

    def tick(self, start: float, end: float) -> None:
        self._timing.dt[:] = 0
        draws_M = self._chance.random(len(self._timing.dt))
        self._timing.arrows_first[:] = draws_M < ARROWS_FIRST_CHANCE
        for room, row in list(self._rows.items()):
            if room.listeners:
                room.visited = end
            if not room.members or end - room.visited > limits.ABANDONED_SECONDS:
                del self.rooms[room.id], self._rows[room]
                continue
            self._timing.dt[row] = end - start
            self._world.inputs[row] = 0
            room.before_tick(start, end)
        self._ticker.tick()
        for room in self._rows:
            room.after_tick(end)
