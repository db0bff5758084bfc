"""The child process in which people play against bots, each at a table of their own.

The page sends what its user's hands do, and gets a picture of what their seat sees: no state ever
leaves here. A match moves on only as the page asks, so one that nobody looks at stands still.
"""

import json
import secrets
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sparring.core.commands import shell_command
from sparring.core.files import check_writable, is_number
from sparring.core.provenance import Provenance
from sparring.core.source import EnvironmentConfig
from sparring.games.bindings import INPUTS
from sparring.games.controls import Hands
from sparring.games.view import to_json
from sparring.live.requests import MAX_COORDINATE, Json, Refusal
from sparring.replays.demonstrations import Destination, demonstrations_folder, take_stock
from sparring.viewer.episodes import Fixture, SimulatedEpisode
from sparring.viewer.hud import result_of
from sparring.web.library import Library, Query
from sparring.web.studio import answer, scene_of

MAX_TABLES = 8
IDLE_SECONDS = 60.0  # after which a table gives up its place, if that is wanted
LONGEST_FRAME = 0.25  # seconds; after a stall the match goes on from where it was
GAMMA = 0.985  # of a demonstration's returns, where the game's defaults have none


class Table:
    def __init__(self, fixture: Fixture) -> None:
        self.fixture, self.episode = fixture, SimulatedEpisode(fixture, fixture.seed % 1024)
        assert self.episode.person is not None
        self.person, self.visited = self.episode.person, time.perf_counter()
        self._seconds, self._pressed = 0.0, frozenset[str]()

    @property
    def is_over(self) -> bool:
        return self.episode.replay.results is not None and self._seconds >= self.episode.replay.end

    def frame(self, hands: Hands, elapsed: float) -> Json:
        """`elapsed` is 0 while the page is paused."""
        episode, person, replay = self.episode, self.person, self.person.shown
        self.visited = time.perf_counter()
        if person.waits:
            if elapsed and person.is_due(hands, elapsed):
                episode.step(hands)
            self._seconds = replay.end
        else:
            self._seconds, self._pressed = self._seconds + elapsed, self._pressed | hands.pressed
            while replay.results is None and replay.end < self._seconds:
                episode.step(hands._replace(held=hands.held | self._pressed, pressed=self._pressed))
                self._pressed = frozenset()
        result = result_of(replay) if self.is_over else None
        return {
            "shapes": to_json(person.draw(self._seconds, hands.pointer)),
            "scores": replay.team_scores(replay.moments[replay.index_at(self._seconds)].scores),
            "seconds": min(self._seconds, replay.end),
            "awaited": person.is_awaited,
            "result": result and result[0],
        }


class Tables:
    def __init__(self, library: Library, out: Path, command: str) -> None:
        """`command` is how the user starts Sparring."""
        self._library, self._out, self._command = library, out, command
        self._open: dict[str, Table] = {}

    def open(self, query: Query) -> Json:
        """For the person in `seat`, beside `team1` and against `team2`. It may `record`."""
        if len(self._open) >= MAX_TABLES:
            idlest = min(self._open, key=lambda key: self._open[key].visited)
            if time.perf_counter() - self._open[idlest].visited < IDLE_SECONDS:
                raise Refusal(f"At most {MAX_TABLES} people play at once: wait for one", 503)
            self.close({"id": idlest})
        fixture = self._fixture(query)
        Table(fixture).episode.warm_up()
        self._open[key := secrets.token_hex(16)] = table = Table(fixture)
        person, controls = table.person, table.person.controls
        return scene_of(person.shown, person.frame) | {
            "id": key,
            "waits": person.waits,
            "seconds": table.episode.seconds,
            "inputs": sorted(controls.inputs),
            "legend": controls.legend(),
            "pad_legend": controls.pad_legend(),
        }

    def frame(self, query: Query) -> Json:
        if (table := self._open.get(query["id"])) is None:
            raise Refusal("This match was closed. Start another.", 410)
        return table.frame(*read_hands(query["body"]))

    def close(self, query: Query) -> Json:
        """Says what has been recorded, if this match was."""
        table = self._open.pop(query["id"], None)
        if not (table and (path := table.episode.close())):
            return {}
        words, commands = take_stock(path.parent, table.fixture.game, self._out)
        listed = [(why, f"{self._command} {shell_command(*given)}") for why, given in commands]
        return {"recorded": words, "commands": listed}

    def close_all(self) -> None:
        with ExitStack() as each_in_any_case:
            for table in self._open.values():
                each_in_any_case.callback(table.episode.close)

    def _fixture(self, query: Query) -> Fixture:
        library = self._library
        game = library.game(query)
        # A person's keys are late enough already.
        environment = replace(library.environment(game), generated_maps=1, max_delay_ticks=0)
        if (seat := query.get("seat", "0")) not in map(str, range(environment.max_ships)):
            raise Refusal(f"seat must be from 0 to {environment.max_ships - 1}")
        teams = (
            library.agent(game, query.get("team1", "")),
            library.agent(game, query.get("team2", "")),
        )
        seed, destination = secrets.randbits(31), None  # which would tell all that is hidden
        if query.get("record") != "false":
            folder = demonstrations_folder(self._out, game, environment.max_ships)
            check_writable(folder / "match.h5")
            config = json.dumps({"mode": "serve", "environment": asdict(environment)})
            stamp = Provenance(game.spec.name, game.spec.rules_version, seed, config)
            gamma = game.defaults().get("train", {}).get("rl", {}).get("gamma", GAMMA)
            destination = Destination(folder, gamma, stamp)
        maps = game.maps(environment, seed, held_out=True)
        return Fixture(game, environment, maps, teams, True, None, seed, int(seat), destination)


def read_hands(text: str) -> tuple[Hands, float]:
    """And the seconds that have passed."""
    try:
        given = json.loads(text)
        held, pressed = frozenset(given["held"]), frozenset(given["pressed"])
        (x, y), (left_x, left_y, right_x, right_y) = given["pointer"], given["sticks"]
        numbers = x, y, left_x, left_y, right_x, right_y, (elapsed := given["elapsed"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Refusal("A frame needs held, pressed, pointer, sticks and elapsed") from None
    if not held | pressed <= INPUTS:
        raise Refusal("held and pressed must be lists of the names of inputs")
    if not all(is_number(each) and abs(each) <= MAX_COORDINATE for each in numbers) or elapsed < 0:
        raise Refusal(f"pointer, sticks and elapsed must be numbers of up to {MAX_COORDINATE:,.0f}")
    sticks = complex(left_x, left_y), complex(right_x, right_y)
    return Hands(held | pressed, pressed, (x, y), sticks), min(elapsed, LONGEST_FRAME)


def main(out: str, game: str, environment: dict[str, Any], command: str) -> None:
    library = Library(Path(out), game, EnvironmentConfig(**environment))
    tables = Tables(library, Path(out), command)
    try:
        answer(tables.open, tables.frame, tables.close)
    finally:
        tables.close_all()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
