"""Towerfall's bot as a library: it surveys the host's map, and turns its choices into events."""

from typing import cast

from torch import Tensor

from sparring.core.source import Maps
from sparring.games import embedding as e
from sparring.games.interface import Simulator, Snapshot
from sparring.games.simulator import KernelSimulator
from sparring.games.towerfall import controller as c
from sparring.games.towerfall import state as s
from sparring.games.towerfall import survey
from sparring.games.towerfall.atlas import Atlas, Tables, outline_map
from sparring.games.towerfall.geometry import PAD
from sparring.games.towerfall.maps import MAX_CELLS, MAX_SIZE, MIN_SIZE
from sparring.games.towerfall.observation import observe_match
from sparring.games.towerfall.spec import SPEC
from sparring.kernels.rule import Array, rule

NOTES = f"""\
Units are pixels and seconds, and y points down. A tile is {s.CELL:g} pixels wide: B is solid,
and . is empty. The width and the height are those of the view, which wraps.

A player's dead and drawing are 0 or 1. respawn_in is the time until it is back, charge the time
for which its bow has been drawn, jumps how many it has used, and arrows how many it holds.
An arrow's kind is one of KIND_*, owner the seat that shot it or -1, and spent 1 if it can
neither hit nor be picked up.

move, vertical, bow, target and aim are what the network chose. The game needs only the events
that carry those out, each 0 for none: move_key (PRESS_A to RELEASE_D), vertical_key (PRESS_W or
PRESS_S), and mouse (MOUSE_DRAW, or MOUSE_RELEASE, which shoots toward click_x, click_y)."""

CONTROLS = {
    **dict.fromkeys(("move_key", "vertical_key", "mouse"), True),
    **dict.fromkeys(("click_x", "click_y"), False),
}
CONSTANTS = {
    "kind_empty": s.EMPTY,
    "kind_flying": s.FLYING,
    "kind_grounded": s.GROUNDED,
    "press_a": s.PRESS_A,
    "press_d": s.PRESS_D,
    "release_a": s.RELEASE_A,
    "release_d": s.RELEASE_D,
    "press_w": s.PRESS_W,
    "press_s": s.PRESS_S,
    "mouse_draw": s.DRAW,
    "mouse_release": s.RELEASE,
}


@rule
def control_match(m: int, snapshot: Snapshot, actions: Array, events: Array) -> None:
    players: Array = snapshot.players[m]
    for seat in range(players.shape[0]):
        wish = c.wish_of(players, seat, actions[m, seat])
        c.write_events(players[seat], snapshot.private[m, seat], wish, True, events[m, seat])


def embedding() -> e.Embedding:
    rows, columns = (
        f"(MAX({count}, ({side} + 19) / 20) + {2 * PAD})"
        for count, side in (("rows", "height"), ("columns", "width"))
    )
    tables = Tables(
        sizes=e.SIZES,
        spawns=e.Buffer("spawns", (1, 0, 2)),
        spawn_counts=e.Buffer("spawn_counts", (1,), "int32"),
        windows=e.Buffer("windows", (1, f"{rows} / 4 + 1", f"{columns} / 4 + 1"), "int64"),
        near=e.Buffer("near", (1, rows, columns), "int32"),
        periods=e.Buffer("periods", (1, 2), "int32"),
        sight=e.Buffer("sight", (1, rows, columns, len(survey.DIRECTIONS)), "int8"),
        regions=e.Buffer("regions", (1, rows, columns), "int8"),
        routes=e.Buffer("routes", (1, rows, columns, survey.LANDMARKS, 3), "int8"),
    )
    scratch = e.Buffer("scratch", (1, survey.BEST + 1, f"{rows} * {columns}"), "int32")
    neighbours = e.Buffer("neighbours", (1, f"{rows} * {columns}", 8), "uint16")
    slots = f"{s.arrow_slots(0)} + {s.arrow_slots(1) - s.arrow_slots(0)} * {e.PLAYERS}"
    snapshot, events = e.snapshot(SPEC, slots), e.Buffer("events", (1, e.PLAYERS, len(CONTROLS)))
    count = e.Limits(0, 1000, whole=True)
    players = e.limited(s.PLAYER_FIELDS, dead=e.FLAG, drawing=e.FLAG, jumps=count, arrows=count)
    arrows = e.limited(
        s.ARROW_FIELDS,
        kind=e.Limits(int(s.EMPTY), int(s.GROUNDED), whole=True),
        owner=e.Limits(-1, s.MAX_PLAYERS - 1, whole=True),
        spent=e.FLAG,
    )
    return e.Embedding(
        snapshot=snapshot,
        groups=(
            e.Group("players", "players", players),
            e.Group("projectiles", "projectiles", arrows),
        ),
        players=range(2, s.MAX_PLAYERS + 1),
        sides=(MIN_SIZE, MAX_SIZE),
        tiles=e.Tiles("B.", MAX_CELLS),
        host_map=_host_map,
        prepare=(
            e.Call(outline_map, (e.TILES, tables)),
            e.Call(survey.survey_map, (survey.Survey._make((*tables[4:], scratch, neighbours)),)),
        ),
        observe=e.Call(observe_match, (snapshot, tables, e.observation(SPEC))),
        controller=e.Controller(
            e.Call(control_match, (snapshot, e.actions(SPEC), events)), events, CONTROLS, _events
        ),
        constants={name: int(value) for name, value in CONSTANTS.items()},
        notes=NOTES,
    )


def _host_map(maps: Maps, index: int) -> e.HostMap:
    layout = cast(Atlas, maps).maps[index]
    return e.HostMap(*layout.size, layout.rows)


def _events(simulator: Simulator) -> Tensor:
    events_MSF: Tensor = cast(KernelSimulator, simulator).table.seats.events
    return events_MSF
