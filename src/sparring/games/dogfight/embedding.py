"""Dogfight's bot as a library: its choices are the game's own inputs."""

from sparring.games import embedding as e
from sparring.games.dogfight import state as s
from sparring.games.dogfight.observation import observe_match
from sparring.games.dogfight.spec import SPEC
from sparring.games.open_world import MAX_SIDE, MIN_SIDE

NOTES = f"""\
Units are pixels, seconds and radians, and y points down. The world wraps at its edges.

A ship's heading is a unit vector, and its turn_rate the angle from its course to its heading,
times 60. health and power go up to {s.FULL:g}, and a wreck has no health. fired is 1 if it shot
on the last tick, reload the ticks until it can shoot, and team 0 or 1.

Each seat in turn has {s.BULLETS_PER_SHIP} slots for its bullets. An empty slot is all zeros."""

POWERS = ("coast", "boost", "reverse")
TURNS = ("straight", "left", "right", "sharp_left", "sharp_right", "brake", "sharp_brake")


def embedding() -> e.Embedding:
    snapshot = e.snapshot(SPEC, f"{s.BULLETS_PER_SHIP} * {e.PLAYERS}")
    return e.Embedding(
        snapshot=snapshot,
        groups=(
            e.Group("players", "players", e.limited(s.SHIP_FIELDS, fired=e.FLAG, team=e.FLAG)),
            e.Group("projectiles", "projectiles", e.limited(s.BULLET_FIELDS)),
        ),
        players=range(2, s.MAX_SHIPS + 1),
        sides=(MIN_SIDE, MAX_SIDE),
        host_map=e.open_map,
        observe=e.Call(observe_match, (snapshot, e.SIZES, e.observation(SPEC))),
        constants={
            f"{head}_{name}": choice
            for head, names in (("power", POWERS), ("turn", TURNS))
            for choice, name in enumerate(names)
        },
        notes=NOTES,
    )
