"""Reads recorded matches, and checks that each tick follows from the recorded state before it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparring.core.devices import Backend
from sparring.core.files import is_number
from sparring.games.towerfall import state as s
from sparring.games.towerfall.atlas import Atlas
from sparring.games.towerfall.maps import Map, parse_map
from sparring.games.towerfall.ticker import Ticker
from sparring.games.traces import Compared, Numbers, TraceReport, read_matches, require

PIXELS = 0.02  # also for velocities, in pixels a second
SECONDS = 1e-4
MAX_ARROWS = 256
REQUIRED_SHARE = 0.999  # the server computes in 64 bits, so rounding decides a rare contact

PLAYER_KEYS = ("x", "y", "dx", "dy", *s.PLAYER_FIELDS[s.DEAD :])
ARROW_KEYS = ("x", "y", "dx", "dy", "grounded", "owner", "spent")
PLAYER_TOLERANCES = np.array([*[PIXELS] * 4, 0, SECONDS, 0, SECONDS, 0, 0])
ARROW_TOLERANCES = np.array([*[PIXELS] * 4, 0, 0, 0])


@dataclass(frozen=True)
class TowerfallTrace:
    """One match of T ticks. States have T + 1 entries, the start included."""

    line: int
    map: Map
    instant_respawn: bool
    players: Numbers  # (T + 1, S, F)
    arrows: Numbers  # (T + 1, A, F), oldest first, with room for a tick's new ones
    inputs: Numbers  # (T, S, F)
    timing: Numbers  # (T, 2): dt and arrows_first
    kills: Numbers  # (T, S, S)


def replay(path: Path, backend: Backend) -> TraceReport:
    traces = read_matches(path, "towerfall", functools.partial(_parse, path))
    return TraceReport.of(path, (_compare(each, backend) for each in traces), REQUIRED_SHARE)


def _compare(trace: TowerfallTrace, backend: Backend) -> Compared:
    players, arrows, kills = _play(trace, backend)
    wrong_players = ~(abs(players - trace.players[1:]) <= PLAYER_TOLERANCES)
    wrong_arrows = ~(abs(arrows - trace.arrows[1:]) <= ARROW_TOLERANCES)
    checks = (
        ("player", wrong_players, players, trace.players[1:], PLAYER_KEYS),
        ("arrow", wrong_arrows, arrows, trace.arrows[1:], s.ARROW_FIELDS),
        ("kills of player", kills != trace.kills, kills, trace.kills, range(s.MAX_PLAYERS)),
    )

    def describe(tick: int) -> str:
        what, mask, ours, theirs, names = next(c for c in checks if c[1][tick].any())
        index, column = np.argwhere(mask[tick])[0]
        return (
            f"line {trace.line}, tick {tick}: {what} {index}, {names[column]}: recorded "
            f"{theirs[tick, index, column]:.4f}, simulated {ours[tick, index, column]:.4f}"
        )

    wrong_T = np.any([check[1].any(axis=(1, 2)) for check in checks], axis=0)
    return wrong_T, map(describe, np.flatnonzero(wrong_T).tolist())


def _play(trace: TowerfallTrace, backend: Backend) -> tuple[Numbers, Numbers, Numbers]:
    """Every tick at once, each as a match of its own."""
    ticks, seats, slots = len(trace.inputs), trace.players.shape[1], trace.arrows.shape[1]
    ticker = Ticker(Atlas([trace.map], routes=False), ticks, seats, slots, backend)
    world, timing = ticker.world, ticker.timing
    for tensor, values in (
        (world.players, trace.players[:-1]),
        (world.arrows, trace.arrows[:-1]),
        (world.order, np.arange(slots)),
        (world.counters[:, s.ARROW_COUNT], np.count_nonzero(trace.arrows[:-1, :, s.KIND], axis=1)),
        (world.inputs, trace.inputs),
        (timing.dt, trace.timing[:, 0]),
        (timing.arrows_first, trace.timing[:, 1]),
    ):
        tensor.copy_(torch.from_numpy(values))
    timing.instant_respawn.fill_(trace.instant_respawn)
    ticker.tick()
    players, arrows, order, counters, _, kills, *_ = (t.cpu().numpy() for t in world)
    by_age = np.take_along_axis(arrows, order[..., None], axis=1)
    by_age[np.arange(slots) >= counters[:, s.ARROW_COUNT, None]] = 0
    return players, by_age, kills


def _parse(path: Path, match: Any, line: int) -> TowerfallTrace:
    layout, ticks = parse_map(match["map"], f"{path}, line {line}"), match["ticks"]
    states, seats = [match["start"], *ticks], len(match["start"]["players"])
    most_arrows = max(len(state["arrows"]) for state in states)
    require(1 <= seats <= s.MAX_PLAYERS, f"a match has 1 to {s.MAX_PLAYERS} players")
    require(most_arrows <= MAX_ARROWS, f"a match has at most {MAX_ARROWS} arrows at once")

    players = np.zeros((len(states), seats, len(PLAYER_KEYS)))
    arrows = np.zeros((len(states), most_arrows + 2 * seats, len(ARROW_KEYS)))
    for index, state in enumerate(states):
        require(len(state["players"]) == seats, "the number of players changes")
        players[index] = [_numbers(player, PLAYER_KEYS) for player in state["players"]]
        for age, arrow in enumerate(state["arrows"]):
            arrows[index, age] = _numbers(arrow, ARROW_KEYS)
            arrows[index, age, s.KIND] = s.GROUNDED if arrow["grounded"] else s.FLYING
            require(arrow["owner"] in range(seats), "an arrow's owner is not a player")

    inputs = np.zeros((len(ticks), seats, s.SPAWN + 1))
    kills = np.zeros((len(ticks), seats, seats))
    for index, tick in enumerate(ticks):
        require(len(tick["inputs"]) == seats, "a tick needs one input for each player")
        for seat, event in enumerate(tick["inputs"]):
            spawn = tick["spawn"][seat]
            require(spawn in range(len(layout.spawns)), "a spawn is not one of the map's")
            inputs[index, seat, : s.TARGET_X] = _numbers(event, ("move", "vertical", "bow"))
            inputs[index, seat, s.TARGET_X : s.PHASE] = _numbers(event["target"], (0, 1))
            inputs[index, seat, s.PHASE :] = *_numbers(event, ("phase",)), spawn
        for killer, victim in tick["kills"]:
            require({killer, victim} <= set(range(seats)), "a kill names no player")
            kills[index, killer, victim] += 1
    timing = np.array([_numbers(tick, ("dt", "arrows_first")) for tick in ticks], np.float64)
    require((timing[:, 0] > 0).all(), "dt must be above 0")
    instant = bool(match["instant_respawn"])
    return TowerfallTrace(line, layout, instant, players, arrows, inputs, timing, kills)


def _numbers(record: Any, keys: tuple[str | int, ...]) -> list[float]:
    values = [record[key] for key in keys]
    for key, value in zip(keys, values, strict=True):
        if not (is_number(value) or isinstance(value, bool)):
            raise ValueError(f"{key} is {value!r:.40}, not a number")
    return values
