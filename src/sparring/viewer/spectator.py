"""Shows a collection: one of its matches at a time, which sets the pace for all of them."""

from collections.abc import Callable

from sparring.core.source import Maps
from sparring.core.vec_env import DEMONSTRATOR, VecEnv
from sparring.games.interface import Game, Simulator, SimulatorEnv
from sparring.replays.recorder import Recorder
from sparring.viewer.window import Window

CAPTION = "collecting: close the window to finish at full speed"


class Spectator:
    def __init__(self, game: Game, maps: Maps, window: Window) -> None:
        self._game, self._maps, self._window = game, maps, window
        self._copy = -1

    def watch(self, env: VecEnv) -> Callable[[], None]:
        """The `watch` of `collect`."""
        assert isinstance(env, SimulatorEnv)
        window, simulator, recorder = self._window, env.simulator, None

        def after_step() -> None:
            nonlocal recorder
            if not window.open:
                return
            if recorder is None or simulator.drivers[self._copy, 0] != DEMONSTRATOR:
                recorder = self._join(simulator)
            else:
                recorder.note()
            if recorder.replay.results is not None:
                window.finish()
            if recorder.replay.results is not None or not window.follow():
                recorder = None
            if not window.open:
                window.close()

        return after_step

    def _join(self, simulator: Simulator) -> Recorder:
        """Take up the next copy that still plays, wherever its match has got to."""
        copies = (simulator.drivers[:, 0] == DEMONSTRATOR).nonzero()[:, 0].tolist()
        self._copy = next((copy for copy in copies if copy > self._copy), copies[0])
        names = [f"skill {skill:.0%}" for skill in simulator.skills[self._copy].tolist()]
        recorder = Recorder(self._game, self._maps, simulator, self._copy, names)
        self._window.begin(recorder.replay, CAPTION)
        return recorder
