"""Plays rounds of probes on a server until each rule is settled, and copies its maps."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from sparring.core.progress import Progress
from sparring.errors import SparringError, TemporaryError
from sparring.games.towerfall.maps import parse_map
from sparring.live.interface import Drift, RuleCheck
from sparring.live.towerfall.api import Api, Server, Voided
from sparring.live.towerfall.drift.probes import Probes
from sparring.live.towerfall.drift.rules import judge
from sparring.live.towerfall.drift.ticks import replay
from sparring.live.towerfall.drift.tracks import Tracks
from sparring.live.towerfall.room import Room
from sparring.live.towerfall.wave import RETRY_PAUSES

ROOMS, MOST_ROUNDS = 3, 4
ENOUGH_SAMPLES = 20  # for a difference to stand without another round
REQUIRED_SHARE = 0.9  # of the ticks; the wire's timing is not exact


class DriftCheck:
    def __init__(self, url: str, server: Server, with_maps: bool) -> None:
        self._url, self._server = url, server
        self._to_copy = server.maps if with_maps else []
        self._done, self._total = 0, len(self._to_copy) + ROOMS

    def progress(self) -> Progress:
        """In rooms."""
        return Progress(self._done, self._total)

    async def run(self) -> Drift:
        names, rooms = self._server.maps, list[Tracks]()
        async with Api(self._url) as api:
            maps = {name: await self._copy(api, name) for name in self._to_copy}
            for first in range(0, ROOMS * MOST_ROUNDS, ROOMS):
                self._total = self._done + ROOMS
                turns = [names[(first + room) % len(names)] for room in range(ROOMS)]
                try:
                    async with asyncio.TaskGroup() as group:
                        jobs = [group.create_task(self._visit(api, name, _play)) for name in turns]
                except* SparringError as errors:
                    raise errors.exceptions[0] from None
                rooms += [job.result() for job in jobs]
                ticks = replay(rooms)
                checks = judge(rooms, ticks)
                if all(map(_is_settled, checks)):
                    break
        matched = sum(tick.matched for tick in ticks)
        return Drift(self._server.kind, checks, len(ticks), matched, REQUIRED_SHARE, maps)

    async def _copy(self, api: Api, name: str) -> str:
        async def survey(probes: Probes, tracks: Tracks) -> None:
            tracks.map = replace(tracks.map, spawns=tuple(await probes.spawn_points()))

        text = (await self._visit(api, name, survey)).map.to_json()
        return parse_map(json.loads(text), f"the map {name!r:.60} of {api.url}").to_json()

    async def _visit(
        self, api: Api, name: str, work: Callable[[Probes, Tracks], Awaitable[None]]
    ) -> Tracks:
        """In a fresh room, and in another if the connection drops."""
        pauses = iter(RETRY_PAUSES)
        while True:
            room = Room(api, name, [True, True])
            room.mirror = tracks = Tracks()
            try:
                tracks.map = await room.open()
                await work(Probes(api, room, tracks), tracks)
                self._done += 1
                return tracks
            except Voided as error:
                if (pause := next(pauses, None)) is None:
                    raise TemporaryError(
                        f"live.url={api.url}: the probes failed {len(RETRY_PAUSES) + 1} times "
                        f"({error}): check the server"
                    ) from None
            finally:
                await room.leave()
            await asyncio.sleep(pause)


async def _play(probes: Probes, _: Tracks) -> None:
    await probes.play()


def _is_settled(check: RuleCheck) -> bool:
    return check.agrees or check.samples >= ENOUGH_SAMPLES
