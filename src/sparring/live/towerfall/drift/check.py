"""Plays rounds of probes on a server until each rule is settled, and copies its maps."""

import asyncio
import json
from collections.abc import Awaitable, Callable

from sparring.core.progress import Progress
from sparring.errors import SparringError
from sparring.games.towerfall.maps import parse_map
from sparring.live.client import retried
from sparring.live.interface import Drift, RuleCheck
from sparring.live.towerfall.api import Api
from sparring.live.towerfall.drift.probes import Probes, Tracks
from sparring.live.towerfall.drift.rules import judge, replay
from sparring.live.towerfall.match import TowerfallMatch

ROOMS, MOST_ROUNDS = 3, 4
ENOUGH_SAMPLES = 20  # for a difference to stand without another round
REQUIRED_SHARE = 0.9  # of the ticks; the wire's timing is not exact


class DriftCheck:
    def __init__(self, api: Api, server: str, with_maps: bool) -> None:
        """`server` is the kind that `api` has reached."""
        self._api, self._server = api, server
        self._to_copy = api.maps if with_maps else []
        self._done, self._total = 0, len(self._to_copy) + ROOMS

    def progress(self) -> Progress:
        """In rooms."""
        return Progress(self._done, self._total)

    async def run(self) -> Drift:
        names, rooms = self._api.maps, list[Tracks]()
        async with self._api:
            maps = {name: await self._copy(name) for name in self._to_copy}
            for first in range(0, ROOMS * MOST_ROUNDS, ROOMS):
                self._total = self._done + ROOMS
                turns = [names[(first + room) % len(names)] for room in range(ROOMS)]
                try:
                    async with asyncio.TaskGroup() as group:
                        jobs = [group.create_task(self._visit(name, Probes.play)) for name in turns]
                except* SparringError as errors:
                    raise errors.exceptions[0] from None
                rooms += [job.result() for job in jobs]
                ticks = replay(rooms)
                checks = judge(rooms, ticks)
                if all(map(_is_settled, checks)):
                    break
        matched = sum(tick.matched for tick in ticks)
        return Drift(self._server, checks, len(ticks), matched, REQUIRED_SHARE, maps)

    async def _copy(self, name: str) -> str:
        text = (await self._visit(name, Probes.survey)).map.to_json()
        return parse_map(json.loads(text), f"the map {name!r:.60} of {self._api.url}").to_json()

    async def _visit(self, name: str, work: Callable[[Probes], Awaitable[None]]) -> Tracks:
        """In a fresh room, and in another if the connection drops."""

        async def visit() -> Tracks:
            match = TowerfallMatch(self._api, name, [True, True])
            match.mirror = tracks = Tracks()
            try:
                await match.open()
                tracks.map = match.layout
                await work(Probes(self._api, match, tracks))
                self._done += 1
                return tracks
            finally:
                await match.leave()

        return await retried(visit, f"live.url={self._api.url}: the probes", "check the server")


def _is_settled(check: RuleCheck) -> bool:
    return check.agrees or check.samples >= ENOUGH_SAMPLES
