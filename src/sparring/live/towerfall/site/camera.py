"""Films a live room: as draw lists for those who look at it, and as a replay."""

import copy
from collections.abc import Collection
from functools import lru_cache
from math import cos, sin

import numpy as np

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.maps import Map
from sparring.games.view import Backdrop, to_json
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Json, Room
from sparring.replays.replay import Replay

KEPT_MOMENTS = 9000  # three minutes
SOURCE = "embedded server"


@lru_cache(maxsize=16)
def backdrop_of(layout: Map) -> Backdrop:
    return Towerfall().view().backdrop(Atlas([layout], routes=False), 0)


class Camera:
    """A replay has fixed seats, so a new one begins whenever a player comes or goes."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._cast: list[Member] = []
        self._begin([], 0)

    def frame(self, aiming: Collection[Member]) -> Json:
        """Of this moment. Those who are `aiming` are drawn facing the way they last said."""
        room, world = self._room, self._room.world
        cast = [member for member in room.members.values() if member.seat is not None]
        seats = np.array([member.seat for member in cast], int)
        used_A = world.arrows[:, s.KIND] != s.EMPTY
        if cast != self._cast or used_A[self._slots :].any():
            self._begin(cast, int(np.flatnonzero(used_A).max(initial=0)) + 1)
        players_SF, used_A = world.players[seats], used_A[: self._slots]
        arrows_AF = world.arrows[: self._slots] * used_A[:, None]
        places = np.full(len(world.players), -1)  # in the cast, by seat
        places[seats] = range(len(cast))
        arrows_AF[used_A, s.OWNER] = places[arrows_AF[used_A, s.OWNER].astype(int)]

        replay, seconds = self._replay, room.clock - self._began
        replay.add(seconds, players_SF, arrows_AF, [member.kills for member in cast])
        del replay.moments[:-KEPT_MOMENTS]
        rows = list(zip(cast, players_SF.tolist(), replay.view.colours(len(cast)), strict=True))
        aims = {
            place: (player[s.X] + cos(member.direction), player[s.Y] + sin(member.direction))
            for place, (member, player, _) in enumerate(rows)
            if member in aiming
        }
        return {
            "at": room.played_until,
            "speed": room.speed,
            "shapes": to_json(replay.draw(seconds, aims)) if cast else [],
            "players": [
                {"id": m.id, "name": m.name, "colour": colour, "kills": m.kills, "deaths": m.deaths}
                for m, _, colour in rows
            ],
            "places": {member.id: player[: s.Y + 1] for member, player, _ in rows},
            "spectators": [each.name for each in room.members.values() if each.seat is None],
        }

    def footage(self) -> Replay | None:
        """A copy that the filming leaves alone."""
        replay = copy.copy(self._replay)
        replay.moments = list(replay.moments)
        return replay if self._cast and replay.moments else None

    def _begin(self, cast: list[Member], slots: int) -> None:
        room, self._cast, self._slots = self._room, cast, max(slots, s.arrow_slots(len(cast)))
        self._began = room.clock
        self._replay = Replay(Towerfall(), room.layout.to_json(), [m.name for m in cast], SOURCE)
        self._replay.backdrop = backdrop_of(room.layout)
