"""A kit game's bot as a library: the host gives all of the state, and takes the choices."""

import json
from collections.abc import Callable, Sequence

from sparring.core.source import Maps
from sparring.games import embedding as e
from sparring.games.interface import GameSpec
from sparring.games.kit.state import StateField, Venue
from sparring.games.kit.tile_maps import MAX_TILES
from sparring.games.open_world import MAX_SIDE, MIN_SIDE

GROUPS = {
    "player": "players",
    "projectile": "projectiles",
    "private": "privates",
    "match": "shared",
}
PRINTABLE = bytes(range(ord(" "), ord("~") + 1)).decode()
NOTES = "The fields and the controls are those of the game's own rules, in their units."


def embedding(
    spec: GameSpec,
    observe_match: Callable[..., None],
    fields: Sequence[StateField],
    players: range,
    slots: int,
    tile: int | None,
) -> e.Embedding:
    """`tile` is None for a game with no layouts."""
    snapshot, groups = e.snapshot(spec, slots), []
    for kind, name in GROUPS.items():
        if own := [field for field in fields if field.group == kind]:
            limits = e.limited([field.name for field in own])
            groups.append(e.Group(name, own[0].tensor, limits, own[0].column))
    venue = Venue(e.SIZES, e.TEAMS, e.TILES if tile else e.Buffer("blank", (1, 1, 1), "uint8"))
    return e.Embedding(
        snapshot=snapshot,
        groups=groups,
        players=players,
        sides=(tile or MIN_SIDE, MAX_SIDE),
        tiles=e.Tiles(PRINTABLE, min(MAX_TILES, MAX_SIDE // tile), tile) if tile else None,
        host_map=_tile_map if tile else e.open_map,
        observe=e.Call(observe_match, (snapshot, venue, e.observation(spec))),
        notes=NOTES
        + f"\nThe width is {tile} * columns, and the height {tile} * rows." * bool(tile),
    )


def _tile_map(maps: Maps, index: int) -> e.HostMap:
    return e.open_map(maps, index)._replace(rows=json.loads(maps.documents()[index])["tiles"])
