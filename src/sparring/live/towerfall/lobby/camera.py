"""Films a live room: as draw lists for those who look at it, and as replays."""

import copy
from collections.abc import Collection
from functools import lru_cache
from math import cos, sin
from pathlib import Path

import numpy as np

from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.maps import Map
from sparring.games.view import Backdrop, to_json
from sparring.live.requests import Json
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Room
from sparring.replays.replay import Replay
from sparring.replays.storage import save_replay

KEPT_MOMENTS = 9000  # three minutes
KEPT_TAKES = 8
SHORTEST_MATCH, SHORTEST_SOLO = 1.0, 10.0  # seconds that are worth a file, of several and of one
LONGEST_GAP = 2.0  # seconds between two moments; the rest of a pause in the filming is cut
SOURCE = "embedded server"


@lru_cache(maxsize=16)
def backdrop_of(layout: Map) -> Backdrop:
    return Towerfall().view().backdrop(Atlas([layout], routes=False), 0)


class RoomCamera:
    """A replay has fixed seats, so a new take begins whenever a player comes or goes."""

    _replay: Replay  # the newest take
    _slots: int  # of arrows, in it
    _filmed: float  # the room's clock, at its last moment

    def __init__(self, room: Room) -> None:
        self._room = room
        self._cast: list[Member] = []
        self._takes: list[Replay] = []  # the oldest first
        self._begin([])

    def frame(self, aiming: Collection[Member]) -> Json:
        """Of this moment. Those who are `aiming` are drawn facing the way they last said."""
        room, world = self._room, self._room.world
        cast = [member for member in room.members.values() if member.seat is not None]
        seats = np.array([member.seat for member in cast], int)
        used_A = world.arrows[:, s.KIND] != s.EMPTY
        if cast != self._cast:
            self._begin(cast)
        self._slots = max(self._slots, int(np.flatnonzero(used_A).max(initial=0)) + 1)
        players_SF, used_A = world.players[seats], used_A[: self._slots]
        arrows_AF = world.arrows[: self._slots] * used_A[:, None]
        places = np.full(len(world.players), -1)  # in the cast, by seat
        places[seats] = range(len(cast))
        arrows_AF[used_A, s.OWNER] = places[arrows_AF[used_A, s.OWNER].astype(int)]

        replay = self._replay
        seconds = replay.end + min(room.clock - self._filmed, LONGEST_GAP) if replay.moments else 0
        self._filmed = room.clock
        if cast:
            replay.add(seconds, players_SF, arrows_AF, [member.kills for member in cast])
            self._forget_the_oldest()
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
                {"id": m.id, "name": m.name, "colour": colour, "away": room.is_away(m)}
                | {"kills": m.kills, "deaths": m.deaths}
                for m, _, colour in rows
            ],
            "places": {member.id: player[: s.Y + 1] for member, player, _ in rows},
            "spectators": [each.name for each in room.members.values() if each.seat is None],
        }

    def footage(self) -> list[Replay]:
        """The takes that are worth a file, or else the longest, as copies that stay as they are."""
        takes = [copy.copy(take) for take in self._takes if take.moments]
        for take in takes:
            take.moments = list(take.moments)
        return list(filter(_is_worth_a_file, takes)) or sorted(takes, key=_length)[-1:]

    def _begin(self, cast: list[Member]) -> None:
        room, self._cast, self._slots = self._room, cast, s.arrow_slots(len(cast))
        self._filmed = room.clock
        self._replay = Replay(Towerfall(), room.layout.to_json(), [m.name for m in cast], SOURCE)
        self._replay.backdrop = backdrop_of(room.layout)
        self._takes = [take for take in self._takes if take.moments]
        if len(self._takes) >= KEPT_TAKES:  # so that much coming and going pushes out no match
            self._takes.remove(min(self._takes, key=_length))
        self._takes.append(self._replay)

    def _forget_the_oldest(self) -> None:
        if sum(len(take.moments) for take in self._takes) > KEPT_MOMENTS:
            del next(take for take in self._takes if take.moments).moments[0]


def save_take(take: Replay, path: Path) -> None:
    """A take gains slots for arrows as it needs them, and a file's moments all have as many."""
    slots = len(take.moments[-1].projectiles)
    take.moments = [
        each._replace(projectiles=np.pad(each.projectiles, ((0, missing), (0, 0))))
        if (missing := slots - len(each.projectiles))
        else each
        for each in take.moments
    ]
    save_replay(take, path)


def _length(take: Replay) -> float:
    return take.end - take.start


def _is_worth_a_file(take: Replay) -> bool:
    return _length(take) >= (SHORTEST_MATCH if len(take.names) > 1 else SHORTEST_SOLO)
