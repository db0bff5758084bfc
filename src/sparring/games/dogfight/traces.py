"""Reads recorded matches, and replays each whole from its start, with no correction."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.devices import Backend
from sparring.core.files import is_number, read_json_values
from sparring.errors import SparringError
from sparring.games.dogfight import state as s
from sparring.games.dogfight.expert import expert_choice
from sparring.games.dogfight.rules import Torus, clear_score, tick
from sparring.games.dogfight.spec import SPEC
from sparring.games.dogfight.state import World
from sparring.games.interface import Outcome, TraceReport
from sparring.games.open_world import MAX_SIDE, MIN_SIDE
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, inline_rule
from sparring.kernels.simd import groups, put_row

MAX_FILE_BYTES = 256 << 20
MAX_TICKS = 200_000  # in one match
DIFFERENCES_SHOWN = 5

RECORDED = s.SHIP_FIELDS[: s.RELOAD]
# Of a ship's recorded fields, and then of its reward.
TOLERANCES = np.array([*[0.02] * 4, *[0.001] * 3, 0, 0.001, 0, 1e-6])

Table = NDArray[np.float64]


@dataclass(frozen=True)
class Trace:
    """One match of T ticks."""

    line: int
    size: Table  # (2,)
    start: Table  # (S, SHIP_FIELDS)
    inputs: Table  # (T, S, 3)
    noise: Table  # (T, S, 2)
    expert: Table  # (T, S, 3): its choice before each tick
    ships: Table  # (T, S, RECORDED and the reward), after each tick
    counts: Table  # (T, 2): bullets in flight, and whether the match is done


class Played(NamedTuple):
    """As in a Trace, but simulated."""

    expert: Table
    ships: Table
    counts: Table


class _Tick(NamedTuple):
    size: Array
    expert: Array  # (1, S, 3) int32
    done: Array  # (1,) int32


@inline_rule
def replay_tick(m: int, world: World, outcome: Outcome, more: _Tick) -> None:
    torus = Torus(more.size[0], more.size[1])
    for seats in groups(world.ships[m]):
        put_row(more.expert, (m, seats), expert_choice(world.ships[m], torus, seats))
    clear_score(m, outcome)
    more.done[m] = tick(m, world, torus, outcome)


REPLAY_TICK = Kernel(replay_tick)


def read_traces(path: Path) -> Iterator[Trace]:
    for line, value in read_json_values(path, MAX_FILE_BYTES):
        try:
            yield _parse(value, line)
        except KeyError as error:
            raise SparringError(
                f"{path}, line {line}: not a recorded match of dogfight: it has no field {error}"
            ) from error
        except (TypeError, ValueError, IndexError) as error:
            raise SparringError(f"{path}, line {line}: not a recorded match: {error}") from error


def replay(path: Path, backend: Backend) -> TraceReport:
    ticks = matched = 0
    differences: list[str] = []
    for trace in read_traces(path):
        played = play(trace, backend)
        errors_TSF = played.ships - trace.ships
        errors_TSF[..., :2] -= trace.size * np.round(errors_TSF[..., :2] / trace.size)
        wrong_TSF, wrong_T2 = ~(abs(errors_TSF) <= TOLERANCES), played.counts != trace.counts
        wrong_T = wrong_TSF.any(axis=(1, 2)) | wrong_T2.any(axis=1)
        ticks, matched = ticks + len(wrong_T), matched + int((~wrong_T).sum())
        if wrong_T.any() and len(differences) < DIFFERENCES_SHOWN:  # the rest follow from the first
            at = int(wrong_T.argmax())
            if wrong_TSF[at].any():
                ship, column = np.argwhere(wrong_TSF[at])[0]
                what = f"ship {ship}, {(*RECORDED, 'reward')[column]}"
                theirs, ours = trace.ships[at, ship, column], played.ships[at, ship, column]
            else:
                column = wrong_T2[at].argmax()
                what = ("bullets", "done")[column]
                theirs, ours = trace.counts[at, column], played.counts[at, column]
            differences.append(
                f"line {trace.line}, tick {at}: {what}: recorded {theirs:.4f}, simulated {ours:.4f}"
            )
    if ticks == 0:
        raise SparringError(f"{path} holds no recorded ticks")
    return TraceReport(ticks, matched, differences)


def play(trace: Trace, backend: Backend) -> Played:
    seats = len(trace.start)
    world, outcome = World.zeros(backend, 1, seats), Outcome.zeros(SPEC, 1, seats, backend)
    size = torch.tensor(trace.size, dtype=torch.float32, device=backend.device)
    more = _Tick(size, outcome.expert_actions, outcome.ended)
    launch = REPLAY_TICK.bind(backend, 1, world, outcome, more)
    world.ships.copy_(torch.from_numpy(trace.start))
    played = Played(*map(np.zeros_like, (trace.expert, trace.ships, trace.counts)))
    for at, (inputs, noise) in enumerate(zip(trace.inputs, trace.noise, strict=True)):
        world.inputs.copy_(torch.from_numpy(inputs))
        world.noise.copy_(torch.from_numpy(noise))
        launch()
        played.expert[at] = more.expert[0].tolist()
        played.ships[at, :, :-1] = world.ships[0, :, : len(RECORDED)].tolist()
        played.ships[at, :, -1] = outcome.rewards[0].tolist()
        played.counts[at] = int(world.bullets[..., s.TICKS_LEFT].count_nonzero()), int(more.done)
    return played


def _parse(match: Any, line: int) -> Trace:
    _require(isinstance(match, dict), "expected a JSON object")
    config, ticks, seats = match["config"], match["ticks"], len(match["start"])
    _require(1 <= len(ticks) <= MAX_TICKS, f"a match has 1 to {MAX_TICKS} ticks")
    _require(2 <= seats <= s.MAX_SHIPS, f"a match has 2 to {s.MAX_SHIPS} ships")
    _require(abs(_table(config["dt"], "dt") - s.DT) < 1e-6, "dt must be 1/60")
    size, teams = _table(config["world"], "world", 2), _table(config["teams"], "teams", seats)
    _require(MIN_SIDE <= size.min() <= size.max() <= MAX_SIDE, "the world's size is out of range")
    _require(np.isin(teams, (0, 1)).all(), "a team is 0 or 1")
    start = np.zeros((seats, len(s.SHIP_FIELDS)))
    start[:, : len(RECORDED)] = _table(match["start"], "start", seats, len(RECORDED))
    start[:, s.TEAM] = teams

    def column(name: str, *shape: int) -> Table:
        return np.array([_table(each[name], name, *shape) for each in ticks])

    inputs, noise = column("actions", seats, len(s.HEADS)), np.zeros((len(ticks), seats, 2))
    _require(((inputs >= 0) & (inputs < s.HEAD_SIZES) & (inputs % 1 == 0)).all(), "unknown action")
    for at, each in enumerate(ticks):
        for shot in each["noise"]:
            ship, *drawn = _table(shot, "noise", 3)
            _require(ship in range(seats), "a shot's noise names no ship")
            noise[at, int(ship)] = drawn
    ships = np.dstack((column("ships", seats, len(RECORDED)), column("rewards", seats)))
    counts = np.column_stack((column("bullets"), column("done")))
    return Trace(
        line, size, start, inputs, noise, column("expert", *inputs.shape[1:]), ships, counts
    )


def _table(values: Any, name: str, *shape: int) -> Table:
    array = np.array(values, dtype=object)
    sound = all(is_number(value) or isinstance(value, bool) for value in array.flat)
    wanted = " by ".join(map(str, shape)) + " numbers" if shape else "a number"
    _require(sound and array.shape == shape, f"{name} must be {wanted}")
    return array.astype(np.float64)


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise ValueError(cause)
