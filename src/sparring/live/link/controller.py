"""A kit game's scripted players, and its limits on an action, for states from the real game."""

from dataclasses import replace

from torch import Tensor

from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import Game, GameObservation, Simulator
from sparring.kernels.debugging import for_foreign_states
from sparring.live.client import PlainController


class KitController(PlainController):
    """A simulator takes a step from the real state, of which only the actions are kept.

    So the players are the very ones of training, and there is nothing more to compile. The rules
    run with guards, since a real game may send what the copy would never make.
    """

    def __init__(self, game: Game, rows: int, seats: int, seed: int) -> None:
        with for_foreign_states():
            super().__init__(game, rows, seats)
        self._environment = replace(game.default_environment(), max_ships=seats)
        self._config = SimulatorConfig(rows, seed, observe=False)
        self._simulator = self._on_known_maps()

    def begin(self, row: int, layout: str) -> None:
        known = self._maps
        super().begin(row, layout)
        if self._maps is not known:
            self._simulator = self._on_known_maps()

    def observe(self) -> GameObservation:
        with for_foreign_states():
            return super().observe()

    def decide(self, actions_MSH: Tensor) -> Tensor:
        simulator = self._simulator
        for theirs, ours in zip(simulator.snapshot, self.snapshot, strict=True):
            theirs.copy_(ours)
        simulator.drivers.copy_(self.drivers)
        simulator.step(actions_MSH)
        return simulator.outcome.actions

    def _on_known_maps(self) -> Simulator:
        with for_foreign_states():
            return self._game.simulator(self._environment, self._maps, self._config)
