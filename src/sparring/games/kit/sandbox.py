"""One match in plain Python, for a game's own tests."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from sparring.core.devices import CPU
from sparring.errors import SparringError
from sparring.games.interface import GameObservation, Outcome
from sparring.games.kit.game import KitGame
from sparring.games.kit.state import Score, View
from sparring.kernels.launch import map_tensors
from sparring.kernels.rng import Key, decision_key


class Sandbox:
    """A match that has just started. Its `match` and `score` may be changed, or given to a rule."""

    def __init__(self, game: KitGame, seats: int | None = None, seed: int = 0) -> None:
        seats = game.seats if seats is None else seats
        game.check(environment := replace(game.default_environment(), max_ships=seats))
        maps = game.maps(replace(environment, generated_maps=1), seed, held_out=False)
        state = game.new_snapshot(1, seats), game.venue(maps, seats, CPU.device)
        outcome = map_tensors(Outcome.zeros(game.spec, 1, seats, CPU), lambda t: t[0].numpy())
        self._game, self._seed, self._keys, self._actions = game, seed, 0, outcome.actions
        self.match = game.rules.match_at(0, *map_tensors(state, Tensor.numpy))
        self.score = Score(outcome.rewards, outcome.kills, outcome.terms)
        game.start(self.match, self.key())

    def key(self) -> Key:
        """A new one each time."""
        self._keys += 1
        return decision_key(self._seed, 0, self._keys)

    def tick(self, actions: Sequence[Sequence[float]]) -> bool:
        """Call `play` with a row for each seat, made legal as in training. The score adds up."""
        if np.shape(np.array(actions, object)) != self._actions.shape:
            seats, heads = self._actions.shape
            raise SparringError(f"give {seats} rows of {heads}: a number for each seat and head")
        self._actions[:] = actions
        for seat, action in enumerate(self._actions):
            self._game.rules.settle(self.match, seat, action)
        return bool(self._game.play(self.match, self._actions, self.score, self.key()))

    def view(self, seat: int) -> View:
        """What that seat's network would be given now."""
        seen = GameObservation.zeros(self._game.spec, 1, len(self._actions), CPU.device)
        view = View(
            *(part[0, seat].numpy() for part in (seen.tokens, seen.edges, seen.private, seen.masks))
        )
        self._game.rules.observe_seat(self.match, seat, view)
        return view
