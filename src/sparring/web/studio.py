"""The site's child process, so that none of its work holds up a room. It answers one question at
a time, and gives replays and simulated matches as draw lists, a second at a time.

A match is played only as far as it is watched, so one that is paused costs nothing.
"""

import json
import math
import os
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.processes import child_messages, reply
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError, check_range
from sparring.games.view import Rectangle, to_json
from sparring.live.requests import Json, Refusal
from sparring.replays.replay import Replay
from sparring.replays.storage import load_replay
from sparring.viewer.episodes import Episode, Fixture, SimulatedEpisode
from sparring.viewer.hud import result_of, team_names
from sparring.web.library import Library, Query

MAX_SHOWS = 8
IDLE_SECONDS = 20.0  # after which a show gives up its place, if that is wanted
FRAME_RATE = 25  # in a second of the match; the page fills in between
TURN_SECONDS = 0.25  # of simulating, before the other shows are served
MAX_SEED = 999_999


class Show:
    def __init__(self, replay: Replay, episode: Episode | None = None) -> None:
        self.replay, self._episode, self.visited = replay, episode, time.perf_counter()

    @property
    def last_frame(self) -> int:
        """It shows the last moment. Until a match has ended, it is that of the time limit."""
        playing = self._episode if self.replay.results is None else None
        seconds = playing.seconds if playing else self.replay.end - self.replay.start
        return math.ceil(round(seconds * FRAME_RATE, 2))  # a file's times are float32

    @property
    def result(self) -> str:
        return result[0] if (result := result_of(self.replay)) else "The end"

    def frames(self, second: int) -> list[Json]:
        """Empty, if the match has yet to get that far."""
        replay, self.visited = self.replay, time.perf_counter()
        while self._episode and replay.results is None and replay.end < second + 1:
            if time.perf_counter() - self.visited > TURN_SECONDS:
                return []
            self._episode.step()
        numbers = range(second * FRAME_RATE, min((second + 1) * FRAME_RATE, self.last_frame + 1))
        return [
            {
                "shapes": to_json(replay.draw(at)),
                "scores": replay.team_scores(replay.moments[replay.index_at(at)].scores),
            }
            for at in map(self._time_of, numbers)
        ]

    def _time_of(self, frame: int) -> float:
        replay = self.replay
        return replay.end if frame == self.last_frame else replay.start + frame / FRAME_RATE


class Shows:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._open: dict[str, Show] = {}

    def open(self, query: Query) -> Json:
        """Of a `replay`; or of `team1` or a `run`, against `team2`, with a `seed`."""
        if len(self._open) >= MAX_SHOWS:
            idlest = min(self._open, key=lambda key: self._open[key].visited)
            if time.perf_counter() - self._open[idlest].visited < IDLE_SECONDS:
                reason = f"At most {MAX_SHOWS} matches are shown at once: close one, or wait"
                raise Refusal(reason, 503)
            del self._open[idlest]
        if "replay" in query:
            show = Show(load_replay(self._library.replay_path(query["replay"])))
        else:
            episode = self._episode(query)
            show = Show(episode.replay, episode)
        replay, key = show.replay, secrets.token_hex(8)
        self._open[key] = show
        facts = {"id": key, "last_frame": show.last_frame, "rate": FRAME_RATE}
        return facts | scene_of(replay, replay.backdrop.frame)

    def frames(self, query: Query) -> Json:
        if (show := self._open.get(query["id"])) is None:
            raise Refusal("This match was closed", 410)  # the page opens it again, and carries on
        frames = show.frames(int(query["second"]))
        return {"frames": frames, "last_frame": show.last_frame, "result": show.result}

    def close(self, query: Query) -> Json:
        self._open.pop(query["id"], None)
        return {}

    def _episode(self, query: Query) -> Episode:
        library = self._library
        try:
            check_range("seed", seed := int(query.get("seed", "0")), 0, MAX_SEED)
        except ValueError:
            raise SparringError("seed must be a whole number") from None
        if "run" in query:
            game, environment, first = library.learner(query["run"])
        else:
            game = library.game(query)
            environment = replace(library.environment(game), generated_maps=1)
            first = library.agent(game, query.get("team1", ""))
        teams = first, library.agent(game, query.get("team2", ""))
        maps = game.maps(environment, seed, held_out=True)
        return SimulatedEpisode(Fixture(game, environment, maps, teams, False, None, seed), seed)


def scene_of(replay: Replay, frame: Rectangle) -> Json:
    """What the page paints once."""
    seats = len(replay.names)
    colours = dict(zip(replay.game.teams(seats), replay.view.colours(seats), strict=True))
    teams = [{"name": n, "colour": colours[team]} for team, n in enumerate(team_names(replay))]
    return {"teams": teams, "backdrop": {"frame": frame, "shapes": to_json(replay.backdrop.shapes)}}


def answer(*methods: Callable[[Query], Json]) -> None:
    """Each question of the parent's, with the method of that name."""
    answers = {each.__name__: each for each in methods}
    for question, arguments in child_messages():
        try:
            found = answers[question](arguments)
            # As text, which the server passes on without the work of parsing it.
            reply([200, json.dumps(found, separators=(",", ":"), default=np.generic.item)])
        except (Refusal, SparringError, OSError) as error:
            reply([error.status if isinstance(error, Refusal) else 400, str(error)])


def main(out: str, game: str, environment: dict[str, Any], _command: str) -> None:
    if sys.platform != "win32":
        os.nice(5)  # the rooms and their bots come first
    library = Library(Path(out), game, EnvironmentConfig(**environment))
    shows = Shows(library)
    listings = library.agents, library.replays, library.runs, library.run
    answer(*listings, shows.open, shows.frames, shows.close)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
