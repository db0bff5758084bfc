"""What a game says of itself so that its bot can be compiled into a library for another program.

It names rules, and the arrays that they take. The library's host gives the state and the map.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from sparring.core.source import Maps
from sparring.games.interface import GameObservation, GameSpec, Simulator, Snapshot

# A number, or a C expression of `players`, `width`, `height`, and the map's `rows` and `columns`.
Size = int | str
PLAYERS = "players"


@dataclass(frozen=True)
class Buffer:
    """Stands for a tensor among a rule's arguments. It lies in the bot's memory, zeros at first."""

    name: str
    shape: tuple[Size, ...]
    dtype: str = "float32"


# The library fills these three at the start.
SIZES = Buffer("sizes", (1, 2))  # the width and the height
TEAMS = Buffer("teams", (PLAYERS,), "int32")
TILES = Buffer("tiles", (1, "rows", "columns"), "uint8")  # characters


class Call(NamedTuple):
    """As `Kernel(rule).bind` takes them, for one match, with a Buffer for each tensor."""

    rule: Callable[..., None]
    arguments: tuple[Any, ...]


class Limits(NamedTuple):
    """What the library accepts in a field."""

    low: float = -1e9
    high: float = 1e9
    whole: bool = False


FLAG = Limits(0, 1, whole=True)


class Group(NamedTuple):
    """Columns of a Snapshot's tensor, which the host gives as an array of structs."""

    name: str  # "players", "projectiles", "privates", or "shared", which is the first row alone
    tensor: str
    fields: Mapping[str, Limits]
    column: int = 0  # of the first field


class HostMap(NamedTuple):
    width: int
    height: int
    rows: Sequence[str] = ()  # of tiles, all of one length


class Tiles(NamedTuple):
    symbols: str  # that a map may hold
    most: int  # rows, and columns
    pixels: int = 0  # along a tile's side, if the width and the height must be those of the tiles


class Controller(NamedTuple):
    """Turns the choices into the game's own inputs, where the two differ."""

    call: Call
    output: Buffer  # (1, players, controls)
    controls: Mapping[str, bool]  # by name: whether it is a whole number
    simulated: Callable[[Simulator], Tensor]  # the same output, of a simulator's last step


@dataclass(frozen=True, kw_only=True)
class Embedding:
    snapshot: Any  # a Snapshot of Buffers
    groups: Sequence[Group]  # a tensor that is in none is the library's own, and a restart wipes it
    players: range
    sides: tuple[int, int]  # the least and the most pixels of the width, and of the height
    host_map: Callable[[Maps, int], HostMap]
    observe: Call  # writes `observation(spec)`
    prepare: Sequence[Call] = ()  # once for a map
    tiles: Tiles | None = None
    controller: Controller | None = None  # reads `actions(spec)`
    constants: Mapping[str, int] = field(default_factory=dict)  # for the header
    notes: str = ""  # for the header: what the fields and the controls mean


@runtime_checkable
class Embeddable(Protocol):
    def embedding(self) -> Embedding: ...


def snapshot(spec: GameSpec, slots: Size) -> Any:
    return Snapshot._make(
        (
            Buffer("players", (1, PLAYERS, len(spec.player_fields))),
            Buffer("projectiles", (1, slots, len(spec.projectile_fields))),
            Buffer("private", (1, PLAYERS, len(spec.private_fields))),
            Buffer("map_ids", (1,), "int32"),
        )
    )


def observation(spec: GameSpec) -> Any:
    edges = f"{PLAYERS} + {spec.seen_projectiles}"
    return GameObservation._make(
        (
            Buffer("tokens", (1, PLAYERS, len(spec.token_features))),
            Buffer("edges", (1, PLAYERS, edges, len(spec.edge_features))),
            Buffer("private_features", (1, PLAYERS, len(spec.private_features))),
            Buffer("masks", (1, PLAYERS, len(spec.heads)), "bool"),
        )
    )


def actions(spec: GameSpec) -> Buffer:
    dtype = str(spec.action_dtype).removeprefix("torch.")
    return Buffer("actions", (1, PLAYERS, len(spec.heads)), dtype)


def limited(names: Sequence[str], **limits: Limits) -> dict[str, Limits]:
    return dict.fromkeys(names, Limits()) | limits


def open_map(maps: Maps, index: int) -> HostMap:
    """Of a game with no tiles."""
    _, _, width, height = maps.scenery(index).world
    return HostMap(int(width), int(height))
