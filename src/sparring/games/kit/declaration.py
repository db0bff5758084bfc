"""What a game says of itself, and the checks of it that need no compiling."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numba.extending import is_jitted

from sparring.core.spaces import Continuous, Head
from sparring.errors import SparringError, check_range
from sparring.games.bindings import Binding, check_bindings
from sparring.games.kit.choices import Script
from sparring.games.kit.features import place_of
from sparring.games.kit.fog import Sees
from sparring.games.kit.state import Field, Fields, Match, Score, View, columns
from sparring.games.kit.tile_maps import Layouts
from sparring.games.spec import MOTION
from sparring.games.spec_check import check_count, check_heads
from sparring.games.view import Shape
from sparring.kernels.rng import Key
from sparring.kernels.rule import Array

LEVELS = {"random": 0.0, "beginner": 0.4, "intermediate": 0.6, "advanced": 0.8, "expert": 1.0}
PARAMETERS = {
    "start": ("match", "key"),
    "play": ("match", "actions", "score", "key"),
    "look": ("match", "seat", "view"),
    "expert": ("match", "seat", "action", "key"),
    "legal": ("match", "seat", "head", "choice"),
    "sees": ("match", "seat", "x", "y"),
}
MAX_RAYS, MAX_WINDOW = 64, 31


@dataclass(kw_only=True, eq=False)
class Declaration:
    """Each field is explained in docs/add_your_game.md."""

    name: str = ""  # required: a default is only what hides the property of that name
    start: Callable[[Match, Key], None]
    play: Callable[[Match, Array, Score, Key], bool]
    look: Callable[[Match, int, View], None] | None = None
    legal: Callable[[Match, int, int, int], bool] | None = None
    sees: Sees | None = None
    expert: Script | None = None
    rivals: Mapping[str, Script] = field(default_factory=dict)
    heads: tuple[Head | Continuous, ...]
    player_fields: Fields = field(default_factory=dict)
    match_fields: Fields = field(default_factory=dict)
    token_features: tuple[str, ...] = ()
    edge_features: tuple[str, ...] = ("present", "distance")
    tick_seconds: float
    decision_ticks: int = 1
    rules_version: int = 1
    seats: int = 2
    max_seats: int = 0  # 0 is `seats`, and with a `look` at least 2
    team_count: int | None = None  # None is everyone for themselves
    world_size: tuple[int, int] = (800, 600)
    match_seconds: float = 60
    levels: Mapping[str, float] = field(default_factory=LEVELS.copy)
    player_flags: tuple[str, ...] = ()
    projectile_fields: Fields = field(default_factory=dict)
    projectile_slots: int = 0
    seen_projectiles: int = 0
    private_fields: Fields | tuple[str, ...] = ()
    private_features: tuple[str, ...] = ()
    reward_terms: tuple[str, ...] = ()
    public: bool = False
    sight: float | None = None
    mirrored: tuple[str, ...] = ()
    layouts: Layouts = ()
    tile: int = 32
    rays: int = 0
    window: tuple[int, int] = (0, 0)
    symbols: str = "#"
    point: str = "point"
    draw: Callable[[Match], list[Shape]] | None = None
    controls: Sequence[Binding] | None = None

    def __post_init__(self) -> None:
        self.max_seats = self.max_seats or (max(self.seats, 2) if self.look else self.seats)
        secrets = self.private_fields
        if isinstance(secrets, tuple) and len(set(secrets)) == len(secrets):
            secrets = dict.fromkeys(secrets, 1)
        given = {"player": self.player_fields, "projectile": self.projectile_fields}
        groups: dict[str, Any] = given | {"private": secrets, "match": self.match_fields}
        self.columns: dict[str, dict[str, Field]] = {
            group: columns(f"{group}_fields", fields) for group, fields in groups.items()
        }
        check_heads(self.heads)
        self._check_rules()
        self._check_fields()
        self._check_senses()
        self._check_mirror()
        check_bindings(self.controls or (), self.heads, tuple(self.columns["player"]))

    def _check_rules(self) -> None:
        rules = [(name, getattr(self, name), given) for name, given in PARAMETERS.items()]
        if not isinstance(self.rivals, Mapping):
            raise SparringError("rivals must map each name to a rule")
        rules += [(f"rivals.{n}", each, PARAMETERS["expert"]) for n, each in self.rivals.items()]
        for name, function, parameters in rules:
            if function is None and name in ("look", "expert", "legal", "sees"):
                continue
            if not is_jitted(function):
                raise SparringError(f"{name} must be a function that is marked @rule")
            if len(inspect.signature(function.py_func).parameters) != len(parameters):
                raise SparringError(f"the rule for {name} must take ({', '.join(parameters)})")

    def _check_fields(self) -> None:
        """What the spec does not hold. The registry checks the rest."""
        players, projectiles = (tuple(self.columns[each]) for each in ("player", "projectile"))
        for key, names in (("player_fields", players), ("projectile_fields", projectiles)):
            if set(names) >= set(MOTION) and names[:4] != MOTION:
                raise SparringError(f"{key} must begin with {', '.join(MOTION)}")
        if projectiles and players[:4] == MOTION and projectiles[:2] != MOTION[:2]:
            raise SparringError("projectile_fields must begin with x, y, as player_fields do")
        if shared := self.columns["match"].keys() & {*players, *MOTION}:
            raise SparringError(f"match_fields cannot have {min(shared)}, which is a player's")
        if not set(self.player_flags) <= set(players) - set(MOTION):
            raise SparringError("player_flags must be among player_fields, after the first four")
        if self.projectile_slots < 0 or bool(self.projectile_slots) != bool(projectiles):
            raise SparringError("give both projectile_fields and projectile_slots, or neither")
        for name, skill in self.levels.items():
            check_range(f"levels.{name}", skill, 1 if name == "expert" else 0, 1)
        if "expert" in self.rivals:
            raise SparringError("no rival may be called expert, which is the one that is imitated")
        check_range("seats", self.seats, 1, self.max_seats)
        if self.team_count is not None:
            check_range("team_count", self.team_count, 1, self.max_seats)
        if not (isinstance(self.point, str) and self.point.replace(" ", "").isalpha()):
            raise SparringError("point must be a word, such as goal")

    def _check_senses(self) -> None:
        check_count("tile", self.tile, 1, 1024)
        check_count("rays", self.rays, 0, MAX_RAYS)
        check_count("seen_projectiles", self.seen_projectiles, 0, 1000)
        odd, window = range(1, MAX_WINDOW + 1, 2), self.window
        pair = isinstance(window, tuple) and [type(side) for side in window] == [int, int]
        if not (pair and (window == (0, 0) or all(side in odd for side in window))):
            raise SparringError(f"window must be (across, down): odd, and at most {MAX_WINDOW}")
        if not (isinstance(self.symbols, str) and self.symbols and self.symbols.isascii()):
            raise SparringError("symbols must be one or more of the map's characters")
        if isinstance(self.layouts, str):
            raise SparringError("layouts must be a tuple of texts: for one, write (text,)")
        surveys = bool(self.rays or window[0])
        if surveys and not self.layouts:
            raise SparringError("rays and window need layouts")
        if self.sight is not None:
            check_range("sight", self.sight, 0, 10**6)
            if self.sees:
                raise SparringError("sees takes the place of sight: give one of them")
        fogged = self.sight is not None or self.sees
        if (surveys or fogged) and place_of(self.columns["player"])[0] < 0:
            raise SparringError("sight, sees, rays and window need x and y among player_fields")
        own = self.token_features or self.private_features or len(self.edge_features) > 2
        if own and not self.look:
            raise SparringError("features that you name need a `look` that writes them")
        if self.look and (surveys or self.mirrored):
            raise SparringError("rays, window and mirrored are for a game that has no `look`")

    def _check_mirror(self) -> None:
        heads = {head.name: head for head in self.heads}
        known = {*heads, *(name for group in self.columns.values() for name in group)}
        for name in self.mirrored:
            if name not in known:
                raise SparringError(f"mirrored has {name!r}, which is no field and no head")
            if isinstance(head := heads.get(name), Continuous) and head.low != -head.high:
                raise SparringError(f"the head {name} is mirrored, so its low must be -high")
