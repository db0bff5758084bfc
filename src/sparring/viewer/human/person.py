"""A person's seat in one match. The window and the page show it, and work it, alike."""

import cmath
import math
from collections.abc import Sequence

import numpy as np
import torch

from sparring.core.names import MASKS
from sparring.core.source import Maps
from sparring.core.spaces import Observation
from sparring.games.bindings import Stick
from sparring.games.controls import Controls, Hands
from sparring.games.interface import Snapshot
from sparring.games.kit.game import KitGame
from sparring.games.view import Disc, Label, Line, Point, Polygon, Shape, faded, placed
from sparring.replays.replay import Replay
from sparring.viewer.hud import TEXT
from sparring.viewer.human import fog, steering
from sparring.viewer.human.bound import BoundControls
from sparring.viewer.human.defaults import waits_for_a_person, with_defaults
from sparring.viewer.human.levers import tilt
from sparring.viewer.human.sticks import Options, StickControl

RING = 34  # pixels, round the person's player
TURN_SECONDS = 0.45  # for which a move is shown before the next, in a game that waits


class Person:
    def __init__(
        self, replay: Replay, maps: Maps, seat: int, snapshot: Snapshot, seen: Observation
    ) -> None:
        """`replay` has the match's first moment, of which `snapshot` and `seen` are."""
        game, view, world = replay.game, replay.view, replay.backdrop.frame
        self.seat, self._truth, self._now = seat, replay, snapshot
        self.has_played = False  # or only watched
        self._pointer: Point | None = None
        self._pause, self._fog, self._effects = 0.0, None, None
        self.shown = replay  # all that may be drawn or sent
        if isinstance(game, KitGame) and fog.hides(game):
            self._fog = fog.Fog(game, maps, int(snapshot.map_ids[0]), seat)
            self.shown = Replay(game, replay.map_document, replay.names, replay.source)
        if isinstance(game, KitGame) and (place := view.place):
            self._effects = lambda at: steering.effects(
                game, self._now, maps, world, seat, place, at
            )
        self.waits, self.frame, self._steered = False, world, list[StickControl]()
        self._bound: BoundControls | None = None
        self.controls: Controls = view.controls() or self._bind(seen)
        self.see(snapshot, seen)

    @property
    def hides(self) -> bool:
        return self._fog is not None

    @property
    def is_awaited(self) -> bool:
        """Whether nothing will happen until the person moves."""
        can_act = self._bound is not None and any(self._bound.options.masks)
        return self.waits and can_act and self._truth.results is None

    def see(self, snapshot: Snapshot, seen: Observation) -> None:
        """Call it when the replay has a further moment."""
        seconds, players_SF, projectiles_AF, scores_S = self._truth.moments[-1]
        if self._truth.results is None:
            self._now = Snapshot._make(part.clone() for part in snapshot)
        else:  # the simulator has begun another match
            players, flying = (
                torch.from_numpy(each)[None] for each in (players_SF, projectiles_AF)
            )
            self._now = self._now._replace(players=players, projectiles=flying)
        if self._fog:
            self.shown.add(seconds, *self._fog.seen(self._now), scores_S)
            self.shown.results = self._truth.results
        if self._bound:
            self._bound.options = self._options(seen)

    def is_due(self, hands: Hands, elapsed: float) -> bool:
        """In a game that waits: whether to play a decision, `elapsed` seconds on."""
        assert self._bound is not None
        self._pause -= elapsed
        if self.is_awaited:
            return self._bound.completes_a_move(self._truth.moments[-1].players, self.seat, hands)
        return self._pause <= 0 and self._truth.results is None

    def act(self, hands: Hands) -> tuple[Sequence[float], tuple[int, int] | None]:
        """A choice for each head, and the controls' `exact_aim`."""
        controls, decision = self.controls, self._truth.game.spec.decision_seconds
        aimed = controls.aims and self._pointer not in (None, hands.pointer)
        touched = aimed or hands.held & controls.inputs or any(map(tilt, hands.sticks))
        self.has_played, self._pointer = self.has_played or bool(touched), hands.pointer
        self._pause = TURN_SECONDS if self.is_awaited else min(decision, TURN_SECONDS)
        for stick in self._steered if self._effects else ():
            assert self._effects is not None
            ways_C = steering.as_stick(self._effects(*stick.heads))
            stick.ways_C = stick.ways_C if ways_C is None else ways_C
        asked = self._truth.moments[-1].players, self.seat, hands
        return controls.action(*asked), controls.exact_aim(*asked)

    def draw(self, seconds: float, pointer: Point, swell: float = 0) -> list[Shape]:
        """What goes over the backdrop. `swell` widens the ring that shows who the person is."""
        shown, aims = self.shown, self.controls.aims
        shapes = shown.draw(seconds, {self.seat: pointer} if aims else {})
        if shown.view.place:
            player_F = shown.at(seconds).players[self.seat]
            x, y = player_F[list(shown.view.place)].tolist()
            if self._fog:  # under the writing, which may be of the whole match
                shapes += self._fog.shade((x, y))
                shapes.sort(key=lambda shape: isinstance(shape, Label))
            shapes.append(Disc(x, y, RING + swell, faded(TEXT, 0.35), 1.5))
            if shown.view.alive(player_F):
                shapes += self._pointers(x, y, pointer)
        if self._bound:
            options = self._bound.options
            if self.waits and not (self.is_awaited and seconds >= shown.end):
                options = options._replace(masks=[False] * len(options.masks))
            shapes += self._bound.picker.marks(options)
        return shapes

    def _pointers(self, x: float, y: float, pointer: Point) -> list[Shape]:
        """A needle on the ring for each stick, and the line of the pointer's aim."""
        shapes: list[Shape] = []
        needle = [(RING + 2, -6), (RING + 13, 0), (RING + 2, 6)]
        for stick in self._bound.sticks if self._bound else ():
            if stick.way:
                shapes.append(
                    Polygon(placed(needle, x, y, cmath.phase(stick.way)), faded(TEXT, 0.8))
                )
        if self.controls.aims:
            to_x, to_y = pointer
            dots = placed(
                [(d, 0) for d in range(55, 140, 16)], x, y, math.atan2(to_y - y, to_x - x)
            )
            shapes += [Disc(*dot, 1.8, faded(TEXT, 0.6)) for dot in dots]
            shapes += [
                Line([(to_x - dx, to_y - dy), (to_x + dx, to_y + dy)], TEXT, 1.5)
                for dx, dy in ((9, 0), (0, 9))
            ]
        return shapes

    def _bind(self, seen: Observation) -> BoundControls:
        view, spec = self._truth.view, self._truth.game.spec
        is_abstract = spec.legal(seen) is not None and view.place is None
        can_act = seen[MASKS][0].any(dim=1).tolist()
        self.waits = waits_for_a_person(view.bindings, can_act, is_abstract)
        bindings = with_defaults(view.bindings, spec.heads, self.waits, self._effects)
        self._bound = bound = BoundControls(
            bindings, spec.heads, spec.player_fields, self.frame, self.waits
        )
        guessed = [each not in view.bindings for each in bindings if isinstance(each, Stick)]
        self._steered = [
            stick
            for stick, is_guess in zip(bound.sticks, guessed, strict=True)
            if is_guess and stick.ways_C is not None and not stick.aims
        ]
        self.frame = bound.picker.frame
        return bound

    def _options(self, seen: Observation) -> Options:
        spec = self._truth.game.spec
        legal = spec.legal(seen)
        legal_L = np.ones(spec.logits, bool) if legal is None else legal[0, self.seat].numpy()
        by_head = np.split(legal_L, np.cumsum([head.size for head in spec.heads])[:-1])
        return Options(seen[MASKS][0, self.seat].tolist(), [each.tolist() for each in by_head])
