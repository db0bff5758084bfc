"""Tank Royale's maps: bare arenas. In a recording, each also says who played in it."""

import json
from collections.abc import Sequence

from sparring.core.source import Maps, Scenery
from sparring.errors import SparringError
from sparring.games.open_world import checked_size
from sparring.games.tankroyale.state import SIDES, Setup


def document(setup: Setup, players: Sequence[str] = ()) -> str:
    size = {"width": int(setup.width), "height": int(setup.height)}
    return json.dumps(size | ({"players": list(players)} if players else {}))


class Arenas(Maps):
    def __init__(self, documents: Sequence[str], source: str) -> None:
        self._documents = list(documents)
        try:
            found = list(map(json.loads, documents))
            sides = [[each["width"], each["height"]] for each in found]
            self._players = [list(map(str, each.get("players", ()))) for each in found]
        except (ValueError, LookupError, TypeError) as error:
            raise SparringError(f"{source}: a map is not JSON with a width and a height") from error
        self.setups = [Setup(*checked_size(f"{source}: a map's size", s, SIDES)) for s in sides]

    def documents(self) -> list[str]:
        return self._documents

    def scenery(self, index: int) -> Scenery:
        return Scenery((0, 0, *self.setups[index][:2]), [])

    def players(self) -> list[list[str]]:
        return self._players

    def describe_held_out(self) -> str:
        return "an arena of {:g} by {:g}".format(*self.setups[0])
