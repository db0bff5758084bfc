"""Shows a collection: one of its matches at a time, which sets the pace for all of them."""

from collections.abc import Callable

from sparring.core.vec_env import DEMONSTRATOR, VecEnv
from sparring.games.interface import SimulatorEnv
from sparring.replays.recorder import Recorder
from sparring.viewer.window import Window

CAPTION = "collecting: close the window to finish at full speed"


def spectate(window: Window, env: VecEnv) -> Callable[[], None]:
    """With its window, the `watch` of `collect`. A copy that has retired has another driver."""
    assert isinstance(env, SimulatorEnv)
    drivers_M, recorder, shown = env.drivers[:, 0], None, -1
    driver = int(drivers_M[0])

    def after_step() -> None:
        nonlocal recorder, shown
        if not window.open:
            return
        if recorder is None or drivers_M[shown] != driver:
            # Take up the next copy that still plays, wherever its match has got to.
            copies = (drivers_M == driver).nonzero()[:, 0].tolist()
            shown = next((copy for copy in copies if copy > shown), copies[0])
            skills = [f"skill {skill:.0%}" for skill in env.skills[shown].tolist()]
            names = skills if driver == DEMONSTRATOR else ["bot"] * len(skills)
            recorder = Recorder(env, shown, names)
            window.begin(recorder.replay, CAPTION)
        else:
            recorder.note()
        if recorder.replay.results is not None:
            window.finish()
        if recorder.replay.results is not None or not window.follow():
            recorder = None
        if not window.open:
            window.close()

    return after_step
