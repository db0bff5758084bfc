"""Runs matches inside the world model: each prediction becomes the next decision's input.

Shapes: M matches, T decisions, S seats, H action heads, F features.
"""

import copy
from typing import Self

import torch
from torch import Tensor

from sparring.core.source import Maps
from sparring.games.interface import Game, Snapshot
from sparring.games.transitions import Forecast
from sparring.model.distribution import ActionDistribution
from sparring.model.networks.world_model import WorldModel


class Imagination:
    @torch.no_grad()
    def __init__(
        self, model: WorldModel, game: Game, maps: Maps, past_MT: Snapshot, first_MT: Tensor
    ) -> None:
        """Begin at the last state of `past_MT`. The ones before it fill the model's memory."""
        self._model, self._game, self._maps = model, game, maps
        self._transitions = game.transitions(maps, model.device)
        self._rng = torch.Generator(model.device).manual_seed(0)
        matches, length, seats, _ = past_MT.players.shape
        self._state = model.initial_state(matches, seats)
        for t in range(length):
            self.snapshot = Snapshot._make(part[:, t].contiguous() for part in past_MT)
            self._look(first_MT[:, t])

    @classmethod
    def at(cls, model: WorldModel, game: Game, maps: Maps, start_M: Snapshot) -> Self:
        """Begin with new matches."""
        past_MT = Snapshot._make(part[:, None].clone() for part in start_M)
        return cls(model, game, maps, past_MT, torch.ones_like(past_MT.map_ids, dtype=torch.bool))

    def see(self, next_M: Snapshot) -> None:
        """Go on to the state that really came next."""
        self.snapshot = Snapshot._make(part.clone() for part in next_M)
        self._look(torch.zeros_like(next_M.map_ids, dtype=torch.bool))

    def fork(self) -> Self:
        """One that goes its own way from here."""
        other = copy.copy(self)
        other._state = tuple(part.clone() for part in self._state)
        return other

    def likeliest_actions(self) -> Tensor:
        """MSH: what the model itself would do in each seat."""
        logits_MSL = self._seen.logits
        chosen_NH = ActionDistribution(logits_MSL.flatten(0, 1), self._model.spec.heads).likeliest()
        return torch.unflatten(chosen_NH, 0, logits_MSL.shape[:2]).int()

    @torch.no_grad()
    def step(self, actions_MSH: Tensor) -> None:
        """Replace `snapshot` with the state that the model expects these actions to lead to."""
        dynamics, spec = self._model.dynamics, self._game.spec
        now, transitions = self.snapshot, self._transitions
        assert dynamics and self._seen.latents is not None
        joined_MSF = dynamics.join(self._seen.latents, actions_MSH)
        features_MSF = transitions.player_features(now.players, now.map_ids)
        flights = transitions.flights(now, actions_MSH)
        self.snapshot = transitions.apply(
            now,
            actions_MSH,
            _likeliest(dynamics.predict_players(joined_MSF, features_MSF), len(spec.player_motion)),
            flights,
            _likeliest(dynamics.predict_flights(joined_MSF, flights), len(spec.projectile_motion)),
            self._rng,
        )
        self._look(torch.zeros_like(now.map_ids, dtype=torch.bool))

    def _look(self, first_M: Tensor) -> None:
        self.observation = self._game.observe(self.snapshot, self._maps)
        self._seen = self._model.step(self.observation.named(), first_M, self._state, latents=True)


def _likeliest(predicted_F: Tensor, motions: int) -> Forecast:
    # Kernels index with positions, so not even a diverged model may make one NaN.
    return Forecast(predicted_F[..., :motions].nan_to_num(0, 0, 0), predicted_F[..., motions:] > 0)
