"""The window of mode=play, mode=replay and a watched collection.

It shows a replay, which may still be growing: `follow` returns whenever it needs another moment.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path

from sparring.errors import SparringError
from sparring.games.controls import BUTTON, Hands
from sparring.games.view import Box, Disc, Label, Point, Rectangle, Shape, faded
from sparring.replays.replay import Replay
from sparring.viewer import hud
from sparring.viewer.episodes import Episode
from sparring.viewer.human.person import RING
from sparring.viewer.painter import Camera, Canvas, text_width
from sparring.viewer.panel import HISTORY, panel
from sparring.viewer.playhead import Playhead
from sparring.viewer.screen import CLOSE, PAD_START, Press, Screen, desktop_size

SCORE_HEIGHT, STATUS_HEIGHT, PANEL_WIDTH, ARENA_HEIGHT = 52, 40, 300, 760  # pixels
COUNTDOWN, VERDICT_SECONDS, NOTICE_SECONDS, SEEK_SECONDS = 3.0, 2.5, 4.0, 3.0
MOST_IDLE_FRAMES = 2  # in a row, for a forecast on a machine with no time to spare
KEYS = (  # each with what does the same while nobody plays
    ("P", "Space", "pause"),
    (", .", "", "one decision back, or on"),
    ("[ ]", "← →", f"{SEEK_SECONDS:g} seconds back, or on"),
    ("Home End", "", "to the start, or to the latest"),
    ("- +", "↓ ↑", "slower, faster"),
    ("N", "", "next match"),
    ("R", "", "save a replay"),
)
OVERLAY_KEYS = (
    ("O", "probabilities and value"),
    ("Tab", "whose they are"),
    ("M", "predicted paths"),
)
LAST_KEYS = (("H", "this help"), ("Esc", "close"))
WATCHING_KEYS = {"space": "p", "left": "[", "right": "]", "down": "-", "up": "+"}
SAME_KEYS = {"=": "+", "?": "h", "f1": "h", "escape": CLOSE, PAD_START: "p"}
REPEATING = ",.[]"


class Window:
    """Call `screen.find_display` first. It opens at the first `begin`."""

    def __init__(
        self, title: str, save: Callable[[Replay], Path], speed: float, overlays: bool = False
    ) -> None:
        self._title, self._save, self._speed = title, save, speed
        self._panel = self._paths = overlays
        self.screen: Screen | None = None
        self.open, self._help, self._seat = True, False, -1
        self._notice, self._notice_until = "", 0.0
        self._forecast_seconds, self._idle_frames = 0.0, 0
        self._painted: object = None

    def begin(self, replay: Replay, caption: str, episode: Episode | None = None) -> None:
        self._person = person = episode.person if episode else None
        self._truth, replay = replay, person.shown if person else replay
        self._frame_shown = person.frame if person else replay.backdrop.frame
        self._has_secrets = bool(person and person.hides)  # which a rival's thoughts would tell
        self._panel, self._paths = (
            on and not self._has_secrets for on in (self._panel, self._paths)
        )
        if self.screen is None:
            self.screen = Screen(self._title, self._first_size())
            self.playhead = Playhead(replay, self._speed)
            if person:
                self.screen.listen_to_pads()
        self.playhead = Playhead(replay, self.playhead.speed, self.playhead.paused)
        self._replay, self._caption, self._episode = replay, caption, episode
        self._controls = person.controls if person else None
        self._countdown = COUNTDOWN if person and not person.waits else 0.0
        self._pressed: set[str] = set()
        self._clicked: Point | None = None
        self._skipped = self._dragging = False
        self._lay_out()
        self.screen.restart_clock()

    def follow(self) -> bool:
        """Show frames until another moment is needed. False if the user has left this match."""
        while self.open and not self._skipped:
            if self.playhead.starved:
                return True
            self._frame()
        return False

    def await_hands(self) -> Hands | None:
        """As `follow`, and then what a person did. A game that waits for one has no clock."""
        person, playhead = self._person, self.playhead
        if not (person and person.waits):
            return self._hands() if self.follow() else None
        playhead.seek(math.inf)
        while self.open and not self._skipped:
            elapsed, hands = self._frame(), self._hands()
            is_live = playhead.seconds >= self._replay.end and not (playhead.paused or self._help)
            if hands.pressed or any(hands.sticks):
                self._painted = None
            if is_live and person.is_due(hands, elapsed * playhead.speed):
                return hands
        return None

    def finish(self, seconds: float = VERDICT_SECONDS) -> None:
        """Show the rest of the replay, and stay at its end for so long."""
        stayed = 0.0
        if self._person and self._person.waits:
            self.playhead.seek(math.inf)
        while self.open and not self._skipped and stayed < seconds:
            elapsed = self._frame()
            waiting = self.playhead.starved and not (self.playhead.paused or self._help)
            stayed = stayed + elapsed * max(self.playhead.speed, 1) if waiting else 0

    def _hands(self) -> Hands:
        """What has been done since it was last asked."""
        assert self.screen is not None
        pressed, self._pressed = frozenset(self._pressed), set()
        held = self.screen.held - ({BUTTON} if self._dragging else set())
        pointer, self._clicked = self._clicked or self._pointer(), None
        return Hands(pressed | held, pressed, pointer, self.screen.sticks)

    def close(self) -> None:
        self.open = False
        if self.screen is not None:
            self.screen.close()

    def _first_size(self) -> tuple[int, int]:
        _, _, width, height = self._frame_shown
        extra_x, extra_y = PANEL_WIDTH * self._panel, SCORE_HEIGHT + STATUS_HEIGHT
        most_x, most_y = (0.9 * side for side in desktop_size())
        scale = min((most_x - extra_x) / width, min(most_y - extra_y, ARENA_HEIGHT) / height)
        return max(round(scale * width), 480) + extra_x, max(round(scale * height), 320) + extra_y

    def _lay_out(self) -> None:
        assert self.screen is not None
        width, height = self.screen.size
        self.canvas = Canvas(width, height)
        across, down = width - PANEL_WIDTH * self._has_panel(), height - STATUS_HEIGHT
        area = 0, 0, across, down
        self._scene = hud.Scene(self._replay, self.canvas, area, SCORE_HEIGHT, self._frame_shown)
        self._arena: Rectangle = (0, SCORE_HEIGHT, across, down - SCORE_HEIGHT)
        self._panelled: object = None
        self._status: object = None
        self._painted = None

    def _has_panel(self) -> bool:
        return self._panel and self._episode is not None

    def _pointer(self) -> Point:
        assert self.screen is not None
        return self._scene.camera.to_world(*self.screen.pointer)

    def _frame(self) -> float:
        screen = self.screen
        assert screen is not None
        if screen.size != (self.canvas.width, self.canvas.height):
            self._lay_out()
        self._paint()
        screen.show(self.canvas)
        self._forecast(screen.time_left())
        elapsed = screen.wait()
        for press in screen.presses():
            self._take(press)
            self._painted = None
        if self._countdown > 0:
            self._countdown -= elapsed * (not self._help and not self.playhead.paused)
        elif not self._help and not self._dragging:
            self.playhead.advance(elapsed)
        self._dragging &= BUTTON in screen.held
        if self._dragging:
            self.playhead.seek(self._time_at(screen.pointer[0] / self.canvas.width))
        return elapsed

    def _forecast(self, time_left: float) -> None:
        if not (self._paths and self._episode and self._episode.forecaster):
            return
        self._idle_frames += 1
        if time_left > self._forecast_seconds or self._idle_frames > MOST_IDLE_FRAMES:
            began = time.perf_counter()
            self._episode.forecaster.work()
            self._forecast_seconds, self._idle_frames = time.perf_counter() - began, 0

    def _take(self, press: Press) -> None:
        assert self.screen is not None
        playhead, key = self.playhead, press.text.strip().lower()
        key = key if key.isprintable() and key else press.key
        key = (SAME_KEYS if self._controls else SAME_KEYS | WATCHING_KEYS).get(key, key)
        if press.repeated and key not in REPEATING:
            return
        if key == BUTTON and self.screen.pointer[1] > self.canvas.height - STATUS_HEIGHT:
            self._dragging = not self._controls or playhead.paused  # or it was a low shot
        if not (self._dragging or self._help or playhead.paused or self._countdown > 0):
            self._pressed.add(press.key)
            if press.at and self._controls and not self._controls.aims:
                self._clicked = self._scene.camera.to_world(*press.at)
        if self._controls and press.key in self._controls.inputs:
            return
        match key:
            case "o" | "m" if self._has_secrets:
                self._tell("the overlays would show what your seat does not see")
            case "p":
                playhead.paused = not playhead.paused
            case "," | ".":
                playhead.step(forward=key == ".")
            case "[" | "]":
                playhead.seek(playhead.seconds + SEEK_SECONDS * (1 if key == "]" else -1))
            case "home" | "end":
                playhead.seek(0 if key == "home" else math.inf)
            case "-" | "+":
                playhead.change_speed(faster=key == "+")
            case "n":
                self._skipped = True
            case "r":
                self._save_replay()
            case "o":
                self._panel = not self._panel
                self._lay_out()
            case "tab":
                self._seat = (self._shown_seat() + 1) % len(self._replay.names)
            case "m":
                self._paths = not self._paths
                if self._episode and not self._episode.forecaster:
                    self._tell("there is no world model to predict with: set play.model")
            case "h":
                self._help = not self._help
            case _ if key == CLOSE:
                self.open, self._help = self._help and press.key != CLOSE, False

    def _save_replay(self) -> None:
        try:
            self._tell(f"saved {self._save(self._truth).name}")
        except SparringError as error:  # the match is still here, to be saved again
            self._tell(str(error))

    def _tell(self, text: str) -> None:
        self._notice, self._notice_until = text, time.perf_counter() + NOTICE_SECONDS

    def _shown_seat(self) -> int:
        """Until the user picks one, the first that has probabilities and is still in the match."""
        if self._seat >= 0 or self._episode is None:
            return max(self._seat, 0)
        latest = enumerate(self._episode.thoughts.get(self._episode.decisions - 1, ()))
        neural = [seat for seat, each in latest if each and each.logits_L is not None]
        replay, view = self._replay, self._replay.view
        alive_S = view.alive(replay.moments[replay.index_at(self.playhead.seconds)].players)
        return min(neural, key=lambda seat: not (view.respawns or alive_S[seat]), default=0)

    def _time_at(self, share: float) -> float:
        start = self._replay.start
        return start + share * (self._length() - start)

    def _length(self) -> float:
        growing = self._episode and self._replay.results is None
        return self._episode.seconds if self._episode and growing else self._replay.end

    def _paint(self) -> None:
        replay, seconds, episode = self._replay, self.playhead.seconds, self._episode
        pointer = self._pointer() if self._person else None
        newest = episode.forecaster.newest if episode and episode.forecaster else 0
        # A paused window leaves its time to the forecast, and then to other programs.
        seconds = min(seconds, replay.end) if self._person and self._person.waits else seconds
        showing = seconds, replay.end, pointer, newest, self._countdown
        if showing != self._painted:
            self._paint_arena()
            self._painted = showing
        if episode and self._has_panel():
            self._paint_panel(episode)
        self._paint_status()

    def _paint_arena(self) -> None:
        replay, seconds, episode = self._replay, self.playhead.seconds, self._episode
        if self._person:
            shapes = self._person.draw(seconds, self._pointer(), 25 * max(self._countdown, 0))
        else:
            shapes = replay.draw(seconds) + self._ring()
        if self._paths and episode and episode.forecaster:
            shapes = episode.forecaster.draw(seconds, replay.backdrop.frame) + shapes
        self._scene.paint(seconds, shapes)
        if self._help:
            rows = [(f"{keys}  or  {also}" if also else keys, does) for keys, also, does in KEYS]
            more = [*(OVERLAY_KEYS if episode and not self._has_secrets else ()), *LAST_KEYS]
            if controls := self._controls:
                pad = [(f"Pad: {keys}", does) for keys, does in controls.pad_legend()]
                rows, more = controls.legend() + pad, [(k, does) for k, _, does in KEYS] + more
                more = [row for row in more if row[0].lower() not in controls.inputs]
            rows += more
            self.canvas.paint(hud.card(rows, self._arena), Camera.unscaled(self._arena))
        elif self._countdown > 0:
            left, top, width, height = self._scene.camera.area
            count = str(math.ceil(self._countdown))
            self.canvas.paint([Label(left + width / 2, top + height / 4, count, hud.ACCENT, 96)])

    def _ring(self) -> list[Shape]:
        """Round the panel's player."""
        if not ((place := self._replay.view.place) and self._has_panel()):
            return []
        x, y = self._replay.at(self.playhead.seconds).players[self._shown_seat(), place].tolist()
        return [Disc(x, y, RING, faded(hud.TEXT, 0.35), 1.5)]

    def _paint_panel(self, episode: Episode) -> None:
        replay, seat = self._replay, self._shown_seat()
        now = replay.moments[replay.index_at(self.playhead.seconds)].seconds
        last = min(round(now / replay.game.spec.decision_seconds), episode.decisions - 1)
        if (last, seat) != self._panelled:
            recent = [n for n in range(last - HISTORY + 2, last + 1) if n in episode.thoughts]
            thoughts = [episode.thoughts[n][seat] for n in recent]
            colour = replay.view.colours(len(replay.names))[seat]
            area = (self._arena[2], 0, PANEL_WIDTH, self.canvas.height - STATUS_HEIGHT)
            shapes = panel(replay.view, replay.names[seat], colour, thoughts, area)
            self.canvas.paint(shapes, Camera.unscaled(area))
            self._panelled = last, seat

    def _paint_status(self) -> None:
        playhead, replay, width = self.playhead, self._replay, self.canvas.width
        top, span = self.canvas.height - STATUS_HEIGHT, max(self._length() - replay.start, 1e-3)
        now = min(playhead.seconds, replay.end)
        words = [f"{hud.clock(now)} / {hud.clock(self._length())}"]
        if self._person and self._person.waits:
            words = ["your move" if self._person.is_awaited else "waiting"] * (not replay.results)
        words += ["paused"] * playhead.paused
        words += [f"speed {playhead.speed:g}"] * (playhead.speed != 1)
        hint = self._caption
        if self._controls and self.screen:
            legend = (self.screen.pads and self._controls.pad_legend()) or self._controls.legend()
            hint = "    ".join(f"{keys}: {meaning}" for keys, meaning in legend)
        noticed = time.perf_counter() < self._notice_until
        hint, state = self._notice if noticed else hint, "    ".join(words)
        if (state, hint) != self._status:
            x, y = 36 + text_width(state, 13), top + 23
            fitting = hud.shortened(hint, 12, width - x - 84)
            shapes: list[Shape] = [
                Box(0, top, width, STATUS_HEIGHT, hud.CHROME),
                hud.rightward(12, y, state, hud.TEXT, 13),
                hud.rightward(x, y, fitting, hud.ACCENT if noticed else hud.DIM, 12),
                hud.leftward(width - 12, y, "H: help", hud.ACCENT, 13),
            ]
            self.canvas.paint(shapes)
            self._status = state, hint
        bars = ((replay.start + span, hud.RAISED), (replay.end, hud.DIM), (now, hud.ACCENT))
        self.canvas.paint(
            Box(0, top, width * (end - replay.start) / span, 5, colour) for end, colour in bars
        )
