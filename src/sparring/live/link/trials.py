"""The copy's rules, tried for one tick on many of the real game's states at once.

Shapes: N trials, D numbers in a state, S seats, H action heads, R reward terms.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.devices import CPU
from sparring.games.interface import Snapshot
from sparring.games.kit.game import KitGame
from sparring.games.kit.state import Score, Venue
from sparring.games.traces import Numbers
from sparring.kernels.debugging import for_foreign_states
from sparring.kernels.launch import Kernel
from sparring.kernels.rng import fork
from sparring.kernels.rule import Array, inline_rule
from sparring.live.link.messages import Form


class Trials(NamedTuple):
    starting: bool
    keys: Array  # (N,) int64
    actions: Array  # (N, S, H)
    rewards: Array  # (N, S)
    points: Array  # (N, S) int32
    terms: Array  # (N, S, R)
    over: Array  # (N,) int32


@functools.cache
def _kernel(game: KitGame) -> Kernel:
    """Unlike `game.advance`, it carries the points in, and takes the actions just as they were."""
    match_at, start, play = game.rules.match_at, game.start, game.play

    @inline_rule
    def try_tick(m: int, snapshot: Snapshot, venue: Venue, trials: Trials) -> None:
        match, key = match_at(m, snapshot, venue), fork(trials.keys[m], 0)
        if trials.starting:
            start(match, key)
        else:
            score = Score(trials.rewards[m], trials.points[m], trials.terms[m])
            trials.over[m] = 1 if play(match, trials.actions[m], score, key) else 0

    return Kernel(try_tick)


class Copy:
    """On one map."""

    def __init__(self, form: Form, layout: str) -> None:
        self._form, game = form, form.game
        self._venue = game.venue(game.read_maps([layout], "map"), form.seats, CPU.device)

    def __call__(
        self, before_ND: Numbers, actions_NSH: Numbers | None, keys_N: NDArray[np.int64]
    ) -> Numbers:
        """The states one tick later. With no actions, those that `start` makes of them."""
        form, game, shape = self._form, self._form.game, (len(keys_N), self._form.seats)
        snapshot = game.new_snapshot(*shape)
        players_NSF, projectiles_NAF, private_NSF = (part.numpy() for part in snapshot[:3])
        form.write(before_ND, players_NSF, projectiles_NAF)
        private_NSF[:] = form.part(before_ND, "private")
        trials = Trials(
            bool(actions_NSH is None),
            torch.tensor(keys_N),
            torch.zeros(*shape, len(game.heads), dtype=game.spec.action_dtype),
            torch.zeros(shape),
            torch.tensor(before_ND[:, form.points], dtype=torch.int32).contiguous(),
            torch.zeros(*shape, len(game.spec.reward_terms)),
            torch.zeros(len(keys_N), dtype=torch.int32),
        )
        if actions_NSH is not None:
            trials.actions.numpy()[:] = actions_NSH
        with for_foreign_states():
            _kernel(game).bind(CPU, len(keys_N), snapshot, self._venue, trials)()
        scored = trials.points.numpy(), trials.over.numpy()
        return form.rows(players_NSF, projectiles_NAF, private_NSF, *scored)
