"""What the drift check plays in a room of two. It keeps time by the server's stamps alone."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from urllib.parse import quote

from sparring.games.towerfall import state as s
from sparring.games.towerfall.maps import MAX_SPAWNS, Map
from sparring.games.towerfall.remote import NO_MAP
from sparring.live.client import Voided
from sparring.live.towerfall.api import Api
from sparring.live.towerfall.keyboard import DRAW, MOVES, VERTICALS, message
from sparring.live.towerfall.match import TowerfallMatch
from sparring.live.towerfall.mirror import Arrow, Mirror, Player

SILENCE_SECONDS = 8.0  # on our own clock
ANSWER_SECONDS = 1.0  # for a key to show
AIM = math.radians(5)  # below the level, so that a weak shot lands a few steps away
FAR = 20_000.0
WEAK_DRAW, STRONG_DRAW = 0.25, 1.2  # seconds; the latter passes the top speed
RESTING_SPEED = 12.0  # gravity adds 8 px/s in a tick, before the floor takes it back
DRAWS_FOR_EACH_SPAWN = 20  # a point is then missed about once in 10^7 times


class Tracks(Mirror):
    """Keeps every state that a room's players and arrows pass through."""

    def __init__(self) -> None:
        super().__init__()
        self.map: Map = NO_MAP
        self.of_players: dict[str, list[Player]] = defaultdict(list)
        self.of_arrows: dict[str, list[Arrow]] = defaultdict(list)
        self.keyed: list[tuple[float, float]] = []  # the stamps between which a key took effect
        self.last_seen: dict[str, float] = {}  # the newest stamp while each arrow was in play
        self.full_states = 0
        self.news = asyncio.Event()

    def read(self, text: str, now: float) -> None:
        cells = self.cells
        super().read(text, now)
        self.full_states += self.cells is not cells
        for key, player in self.players.items():
            if not (walk := self.of_players[key]) or player.stamp > walk[-1].stamp:
                walk.append(player)
        for key, arrow in self.arrows.items():
            self.last_seen[key] = self.newest
            if not (flight := self.of_arrows[key]) or arrow.stamp > flight[-1].stamp:
                flight.append(arrow)
        self.news.set()

    def player_steps(self) -> Iterator[tuple[Player, Player]]:
        """Each state of a living player, with its next."""
        for walk in self.of_players.values():
            yield from ((old, new) for old, new in pairwise(walk) if not (old.dead or new.dead))

    def unkeyed_steps(self) -> Iterator[tuple[Player, Player]]:
        for old, new in self.player_steps():
            if not any(new.stamp > start and old.stamp < end for start, end in self.keyed):
                yield old, new

    def arrow_steps(self) -> Iterator[tuple[Arrow, Arrow]]:
        """Each state of a flying arrow, with its next."""
        for flight in self.of_arrows.values():
            yield from ((old, new) for old, new in pairwise(flight) if not old.grounded)

    def free_steps(self) -> Iterator[tuple[Player | Arrow, Player | Arrow]]:
        """Those of every body that nothing but the physics moved."""
        yield from self.unkeyed_steps()
        yield from self.arrow_steps()


class Probes:
    def __init__(self, api: Api, match: TowerfallMatch, tracks: Tracks) -> None:
        """The match is open, and `tracks` is its mirror."""
        self._api, self._match, self._tracks, self._seat = api, match, tracks, match.seats[0]

    @property
    def _me(self) -> Player:
        return self._tracks.players[self._seat.id]

    async def survey(self) -> None:
        """The map's spawn points are never sent, but each reset puts the players on two of them."""
        seen: Counter[tuple[float, float]] = Counter()
        for draws in range(0, DRAWS_FOR_EACH_SPAWN * (MAX_SPAWNS + 1), 2):
            for x, y, _, vy in await self._reset():
                if abs(vy) < RESTING_SPEED:  # or else it has fallen some way already
                    seen[float(round(x)), float(round(y))] += 1
            if seen.total() >= DRAWS_FOR_EACH_SPAWN * (len(seen) + 1) or (draws > 99 and not seen):
                break
        spawns = tuple(sorted(point for point, count in seen.items() if count > 2))
        self._tracks.map = replace(self._tracks.map, spawns=spawns)

    async def play(self) -> None:
        await self._meet()
        await self._settle()
        await self._shoot(1, WEAK_DRAW)  # at the other player, who then takes its time to respawn
        for _ in range(2):
            await self._fetch_an_arrow()
        await self._shoot(self._roomier_side(), STRONG_DRAW)
        await self._jump_and_dive()
        for side in (1, -1):
            await self._run_at_walls(side)
        await self._until(lambda: not any(p.dead for p in self._tracks.players.values()), 8)

    async def _meet(self) -> None:
        """Reset until both players start on one point, so that the first shot cannot miss."""
        for _ in range(4 * MAX_SPAWNS):
            first, second, *_ = await self._reset()
            if math.dist(first[:2], second[:2]) < s.RADIUS / 2:
                break
        self._tracks.of_players.clear()

    async def _fetch_an_arrow(self) -> None:
        await self._settle()
        side = self._roomier_side()
        await self._shoot(side, WEAK_DRAW)
        await self._until(lambda: all(a.grounded for a in self._tracks.arrows.values()), 1)
        held = self._me.arrows
        await self._run(side)
        await self._until(lambda: self._me.arrows > held, 0.6)
        await self._stop(side)

    async def _jump_and_dive(self) -> None:
        for keys in ((s.PRESS_W, s.PRESS_S), (s.PRESS_W,) * int(s.MAX_JUMPS + 1)):
            await self._settle()
            for key in keys:
                await self._jump(key)
                await self._wait(0.1)

    async def _run_at_walls(self, side: int) -> None:
        await self._run(side)
        await self._until(lambda: not self._me.motion[s.VX], 3)
        if self._me.motion[s.VX]:
            await self._stop(side)
            return
        for _ in range(2):  # back off, and hit it again
            await self._run(-side)
            await self._wait(0.1)
            await self._run(side)
            await self._until(lambda: not self._me.motion[s.VX], 0.5)

    async def _shoot(self, side: int, seconds: float) -> None:
        await self._seat.send([DRAW])
        if await self._until(lambda: self._me.drawn_at is not None, ANSWER_SECONDS):
            await self._wait(seconds)
            x, y = self._me.motion[s.X] + side * FAR, self._me.motion[s.Y] + math.tan(AIM) * FAR
            await self._seat.send([message("Click", x=x, y=y, isDown=False, button=0)])
            await self._until(lambda: self._me.drawn_at is None, ANSWER_SECONDS)

    async def _run(self, side: int) -> None:
        key = s.PRESS_D if side > 0 else s.PRESS_A
        await self._press(MOVES[key], lambda: side * self._me.motion[s.VX] > 0)

    async def _stop(self, side: int) -> None:
        key = s.RELEASE_D if side > 0 else s.RELEASE_A
        await self._press(MOVES[key], lambda: not self._me.motion[s.VX])

    async def _jump(self, key: float) -> None:
        jumps = self._me.jumps
        await self._press(VERTICALS[key], lambda: self._me.jumps > jumps)

    async def _press(self, text: str, shows: Callable[[], bool]) -> None:
        """The wire does not say when in a tick a key came, so those ticks cannot be replayed."""
        start = self._me.stamp
        await self._seat.send([text])
        await self._until(shows, ANSWER_SECONDS)
        self._tracks.keyed.append((start, self._me.stamp))

    async def _settle(self) -> None:
        def at_rest() -> bool:
            last = self._tracks.of_players[self._seat.id][-6:]
            return (
                len(last) == 6
                and all(abs(p.motion[s.VY]) < 3 * RESTING_SPEED for p in last)
                and not self._me.jumps
            )

        await self._until(at_rest, 4)

    def _roomier_side(self) -> int:
        """The one with more open floor."""
        solid, (x, y, *_) = self._tracks.cells or set(), self._me.motion
        row, column = round(y / s.CELL), math.floor(x / s.CELL)

        def floor(side: int) -> int:
            at = column
            while (row + 1, at) in solid and (row, at) not in solid:
                at += side
            return abs(at - column)

        return max((1, -1), key=floor)

    async def _reset(self) -> list[tuple[float, float, float, float]]:
        """Where the players then are."""
        await asyncio.sleep(0.005)  # to stay under a server's limit on requests
        seen, path = self._tracks.full_states, f"/api/rooms/{quote(self._seat.room_id, '')}/reset"
        await self._api.call("POST", path, {}, self._seat.token)
        await self._until(lambda: self._tracks.full_states > seen, ANSWER_SECONDS)
        return [self._tracks.players[key].motion for key in self._match.ids]

    async def _wait(self, seconds: float) -> None:
        await self._until(lambda: False, seconds)

    async def _until(self, done: Callable[[], bool], seconds: float) -> bool:
        """Whether it came true within so many of the server's seconds."""
        tracks, clock = self._tracks, asyncio.get_running_loop().time
        end, deadline = tracks.newest + seconds, clock() + seconds + SILENCE_SECONDS
        while True:
            self._match.check()
            if done():
                return True
            if tracks.newest >= end:
                return False
            tracks.news.clear()
            try:
                async with asyncio.timeout_at(deadline):
                    await tracks.news.wait()
            except TimeoutError:
                raise Voided("the server's states stopped") from None
