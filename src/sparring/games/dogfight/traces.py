"""Reads recorded matches, and replays each whole from its start, with no correction."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from sparring.core.devices import Backend
from sparring.core.files import is_number
from sparring.games.dogfight import state as s
from sparring.games.dogfight.expert import expert_choice
from sparring.games.dogfight.rules import Torus, clear_score, tick
from sparring.games.dogfight.spec import SPEC
from sparring.games.dogfight.state import Airspace
from sparring.games.interface import Outcome
from sparring.games.open_world import MAX_SIDE, MIN_SIDE
from sparring.games.traces import Compared, Numbers, TraceReport, read_matches, require
from sparring.kernels.launch import Kernel
from sparring.kernels.rule import Array, inline_rule
from sparring.kernels.simd import groups, put_row

RECORDED = s.SHIP_FIELDS[: s.RELOAD]
# Of a ship's recorded fields, and then of its reward.
TOLERANCES = np.array([*[0.02] * 4, *[0.001] * 3, 0, 0.001, 0, 1e-6])


@dataclass(frozen=True)
class DogfightTrace:
    """One match of T ticks."""

    line: int
    size: Numbers  # (2,)
    start: Numbers  # (S, SHIP_FIELDS)
    inputs: Numbers  # (T, S, 3)
    noise: Numbers  # (T, S, 2)
    expert: Numbers  # (T, S, 3): its choice before each tick
    ships: Numbers  # (T, S, RECORDED and the reward), after each tick
    counts: Numbers  # (T, 2): bullets in flight, and whether the match is done


class Simulated(NamedTuple):
    """As in a DogfightTrace, but simulated."""

    expert: Numbers
    ships: Numbers
    counts: Numbers


class _Tick(NamedTuple):
    size: Array
    expert: Array  # (1, S, 3) int32
    done: Array  # (1,) int32


@inline_rule
def replay_tick(m: int, world: Airspace, outcome: Outcome, more: _Tick) -> None:
    torus = Torus(more.size[0], more.size[1])
    for seats in groups(world.ships[m]):
        put_row(more.expert, (m, seats), expert_choice(world.ships[m], torus, seats))
    clear_score(m, outcome)
    more.done[m] = tick(m, world, torus, outcome)


REPLAY_TICK = Kernel(replay_tick)


def read_traces(path: Path) -> Iterator[DogfightTrace]:
    return read_matches(path, SPEC.name, _parse)


def replay(path: Path, backend: Backend) -> TraceReport:
    return TraceReport.of(path, (_compare(each, play(each, backend)) for each in read_traces(path)))


def _compare(trace: DogfightTrace, played: Simulated) -> Compared:
    errors_TSF = played.ships - trace.ships
    errors_TSF[..., :2] -= trace.size * np.round(errors_TSF[..., :2] / trace.size)
    wrong_TSF, wrong_T2 = ~(abs(errors_TSF) <= TOLERANCES), played.counts != trace.counts
    wrong_T = wrong_TSF.any(axis=(1, 2)) | wrong_T2.any(axis=1)

    def describe(at: int) -> str:
        if wrong_TSF[at].any():
            ship, column = np.argwhere(wrong_TSF[at])[0]
            what = f"ship {ship}, {(*RECORDED, 'reward')[column]}"
            theirs, ours = trace.ships[at, ship, column], played.ships[at, ship, column]
        else:
            column = wrong_T2[at].argmax()
            what = ("bullets", "done")[column]
            theirs, ours = trace.counts[at, column], played.counts[at, column]
        return f"line {trace.line}, tick {at}: {what}: recorded {theirs:.4f}, simulated {ours:.4f}"

    return wrong_T, map(describe, np.flatnonzero(wrong_T)[:1])  # the rest follow from the first


def play(trace: DogfightTrace, backend: Backend) -> Simulated:
    seats = len(trace.start)
    world, outcome = Airspace.zeros(backend, 1, seats), Outcome.zeros(SPEC, 1, seats, backend)
    size = torch.tensor(trace.size, dtype=torch.float32, device=backend.device)
    more = _Tick(size, outcome.expert_actions, outcome.ended)
    launch = REPLAY_TICK.bind(backend, 1, world, outcome, more)
    world.ships.copy_(torch.from_numpy(trace.start))
    played = Simulated(*map(np.zeros_like, (trace.expert, trace.ships, trace.counts)))
    for at, (inputs, noise) in enumerate(zip(trace.inputs, trace.noise, strict=True)):
        world.inputs.copy_(torch.from_numpy(inputs))
        world.noise.copy_(torch.from_numpy(noise))
        launch()
        played.expert[at] = more.expert[0].tolist()
        played.ships[at, :, :-1] = world.ships[0, :, : len(RECORDED)].tolist()
        played.ships[at, :, -1] = outcome.rewards[0].tolist()
        played.counts[at] = int(world.bullets[..., s.TICKS_LEFT].count_nonzero()), int(more.done)
    return played


def _parse(match: Any, line: int) -> DogfightTrace:
    config, ticks, seats = match["config"], match["ticks"], len(match["start"])
    require(2 <= seats <= s.MAX_SHIPS, f"a match has 2 to {s.MAX_SHIPS} ships")
    require(abs(_table(config["dt"], "dt") - s.DT) < 1e-6, "dt must be 1/60")
    size, teams = _table(config["world"], "world", 2), _table(config["teams"], "teams", seats)
    require(MIN_SIDE <= size.min() <= size.max() <= MAX_SIDE, "the world's size is out of range")
    require(np.isin(teams, (0, 1)).all(), "a team is 0 or 1")
    start = np.zeros((seats, len(s.SHIP_FIELDS)))
    start[:, : len(RECORDED)] = _table(match["start"], "start", seats, len(RECORDED))
    start[:, s.TEAM] = teams

    def column(name: str, *shape: int) -> Numbers:
        return np.array([_table(each[name], name, *shape) for each in ticks])

    inputs, noise = column("actions", seats, len(s.HEADS)), np.zeros((len(ticks), seats, 2))
    require(((inputs >= 0) & (inputs < s.HEAD_SIZES) & (inputs % 1 == 0)).all(), "unknown action")
    for at, each in enumerate(ticks):
        for shot in each["noise"]:
            ship, *drawn = _table(shot, "noise", 3)
            require(ship in range(seats), "a shot's noise names no ship")
            noise[at, int(ship)] = drawn
    ships = np.dstack((column("ships", seats, len(RECORDED)), column("rewards", seats)))
    counts = np.column_stack((column("bullets"), column("done")))
    expert = column("expert", *inputs.shape[1:])
    return DogfightTrace(line, size, start, inputs, noise, expert, ships, counts)


def _table(values: Any, name: str, *shape: int) -> Numbers:
    array = np.array(values, dtype=object)
    sound = all(is_number(value) or isinstance(value, bool) for value in array.flat)
    wanted = " by ".join(map(str, shape)) + " numbers" if shape else "a number"
    require(sound and array.shape == shape, f"{name} must be {wanted}")
    return array.astype(np.float64)
