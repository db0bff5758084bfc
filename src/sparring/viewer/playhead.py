"""The time that a window shows, as its user pauses, steps, seeks and changes its speed."""

from sparring.replays.replay import Replay
from sparring.viewer.config import SPEEDS

ROUNDING = 1e-6  # seconds
AFTERMATH = 1.0  # seconds past a match's end, in which its last burst fades


class Playhead:
    def __init__(self, replay: Replay, speed: float, paused: bool = False) -> None:
        self.replay, self.speed, self.paused = replay, speed, paused
        self.seconds = replay.start

    @property
    def starved(self) -> bool:
        """Whether it has passed the last moment that there is."""
        return self.seconds > self.replay.end + ROUNDING

    def advance(self, elapsed: float) -> None:
        if not self.paused:
            self.seconds = min(self.seconds + elapsed * self.speed, self.replay.end + AFTERMATH)

    def seek(self, seconds: float) -> None:
        self.seconds = min(max(seconds, self.replay.start), self.replay.end)

    def step(self, forward: bool) -> None:
        """Pause at the next moment, even one that is yet to be played, or at the one before."""
        replay, self.paused = self.replay, True
        if not forward:
            self.seconds = replay.moments[replay.index_at(self.seconds - ROUNDING)].seconds
        elif (index := replay.index_at(self.seconds) + 1) < len(replay.moments):
            self.seconds = replay.moments[index].seconds
        else:
            self.seconds = replay.end + replay.game.spec.decision_seconds + ROUNDING / 2

    def change_speed(self, faster: bool) -> None:
        if faster:
            self.speed = min((each for each in SPEEDS if each > self.speed), default=self.speed)
        else:
            self.speed = max((each for each in SPEEDS if each < self.speed), default=self.speed)
