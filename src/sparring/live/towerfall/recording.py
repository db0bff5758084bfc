"""Makes a replay of a live match from the states that a client mirrors."""

from dataclasses import replace

import numpy as np

from sparring.games.towerfall.game import Towerfall
from sparring.games.towerfall.maps import Map
from sparring.games.view import Fields
from sparring.replays.replay import Replay


def open_replay(layout: Map, names: list[str], source: str) -> Replay:
    # The wire reveals no spawn point, but a map that is read back must have one in the open.
    row, column = np.unravel_index(layout.solid().argmin(), layout.solid().shape)
    spawn = 20.0 * int(column), 20.0 * int(row)
    return Replay(Towerfall(), replace(layout, spawns=(spawn,)).to_json(), names, source)


def record(replay: Replay, seconds: float, players_SF: Fields, arrows_AF: Fields) -> None:
    scores_S = np.zeros(len(players_SF), np.int32)
    if replay.moments:
        last = replay.moments[-1]
        scores_S = last.scores + replay.view.kills(last.players, last.projectiles, players_SF)
    replay.add(seconds, players_SF, arrows_AF, scores_S)


def close_replay(replay: Replay, kills: list[int]) -> None:
    """The last moment gets the server's own count, where the others have what the states showed."""
    replay.moments[-1].scores[:] = kills
    replay.results = replay.standings()
