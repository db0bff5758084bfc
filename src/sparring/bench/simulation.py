"""The cases of the simulator and of its Gymnasium environment, where a lap is one time limit, and
the warm start: a new process, from its command to the end of its first simulated match.
"""

import functools
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

import torch

from sparring.bench.case import Case, CaseResult, Laps, Series, Workload, sweep, tenfold
from sparring.bench.hardware import fewer_threads
from sparring.core.devices import CPU
from sparring.core.extras import require_extra
from sparring.core.vec_env import EXPERT
from sparring.errors import SparringError
from sparring.games.interface import SimulatorEnv
from sparring.pipeline.machine import memory_bytes, seat_bytes

CPU_SEATS, GPU_SEATS = 2048, 1 << 19  # in all matches; the second is enough to fill a large GPU
GPU_MEMORY_SHARE = 0.5
ACTION_BATCHES = 61  # drawn before the clock starts, and played in turn
PROGRAM, PLAYED = "from sparring.cli.main import main; main()", "evaluate: finished"


def simulator(work: Workload) -> Iterator[Series]:
    """The weakest player, and then any expert, without observations and with them."""
    spec, needed = work.simulated("simulator").spec, functools.partial(simulator_bytes, work)

    def series(device: torch.device, matches: int, experts: int, threads: list[int]) -> Series:
        def usual(player: str, observe: bool, count: int, kind: str) -> Case:
            laps = functools.partial(_laps, work, device, player, observe)
            key = f"sim{kind}_ticks_per_s" + "_per_core" * (device.type == "cpu")
            return Case(player, laps, count, 1, {"observations": observe}, key, needed=needed)

        given, weakest = work.settings.matches, usual(spec.scripted[0], False, matches, "")
        cases = sweep(work, device, weakest, given, tenfold(matches), threads)
        if EXPERT in spec.scripted:
            cases += sweep(work, device, usual(EXPERT, False, experts, "_expert"), given)
            cases += sweep(work, device, usual(EXPERT, True, experts, "_expert_observed"), given)
        title = "simulator" if device.type == "cpu" else "simulator on the GPU"
        job = work.game, "simulator", title, "match-ticks/s", device, cases
        return Series(*job, weight=22, steady=True, explain=_by_differences)

    matches = work.matches_of(CPU_SEATS)
    yield series(CPU.device, matches, matches, [*fewer_threads(), torch.get_num_threads()])
    if work.device.type == "cuda":
        matches = fitting(work, work.matches_of(GPU_SEATS), needed)
        yield series(work.device, matches, tenfold(matches)[0], [])


def gymnasium(work: Workload) -> Iterator[Series]:
    """The vector environment with its defaults. Agents act at random."""
    work.simulated("gymnasium")
    require_extra("envs", key := "gymnasium_steps_per_s")
    laps = functools.partial(_gymnasium_laps, work)
    needed = functools.partial(simulator_bytes, work)
    usual = Case("random actions", laps, work.matches_of(CPU_SEATS), key=key, needed=needed)
    cases = sweep(work, CPU.device, usual, work.settings.matches)
    yield Series(work.game, "gymnasium", "Gymnasium", "steps/s", CPU.device, cases, 5)


def start(work: Workload) -> Iterator[Series]:
    player = work.simulated("start").spec.scripted[-1]
    overrides = ["mode=evaluate", f"game={work.game}", f"team1={player}"]
    overrides += [f"team2={player}"] * work.envs.has_winner
    overrides += [f"seed={work.provenance.seed}", f"device={work.device_setting}"]
    for name, value in asdict(work.envs.environment).items():
        overrides.append(f"environment.{name}={json.dumps(value, ensure_ascii=False)}")

    def laps(matches: int) -> Laps:
        work.played_by(player, work.batch("evaluate", matches))  # compiles
        while True:
            with tempfile.TemporaryDirectory(prefix="sparring-bench-") as out:
                yield 0
                yield from _start([*overrides, f"matches={matches}", f"out={out}"])

    cases = [Case("mode=evaluate", laps, 1, key="warm_start_seconds")]
    job = work.game, "start", "warm start", "seconds", work.device, cases
    yield Series(*job, weight=12, new_process=True)


def simulator_bytes(work: Workload, matches: int) -> int:
    """A match holds two observations, and state that is smaller than two more."""
    return 4 * matches * work.envs.seats * seat_bytes(work.envs.spec, work.envs.seats)


def fitting(work: Workload, matches: int, needed: Callable[[int], int]) -> int:
    """A GPU with too little memory for them gets half as many, or fewer."""
    while matches > 1 and needed(matches) > GPU_MEMORY_SHARE * memory_bytes(work.device):
        matches //= 2
    return matches


def _laps(work: Workload, device: torch.device, player: str, observe: bool, matches: int) -> Laps:
    batch = replace(work.batch("evaluate", matches), observe=observe)
    env = work.played_by(player, batch if device == work.device else replace(batch, backend=CPU))
    assert isinstance(env, SimulatorEnv)
    (playing := env.simulator).step()
    yield 0
    while True:
        for _ in range(playing.decisions):
            playing.step()
        yield matches * playing.decisions * env.game.spec.decision_ticks


def _by_differences(results: list[CaseResult]) -> None:
    """A step is one kernel, so a part's time is what it adds to the case without it."""
    for observed in (each for each in results if each.case.settings["observations"]):
        size = observed.case.batch, observed.case.threads
        alike = [each for each in results if (each.case.batch, each.case.threads) == size]
        if len(alike) == 3:
            weakest, expert = (min(1, observed.median / each.median) for each in alike[:2])
            shares = {"rules": weakest, "players": expert - weakest}
            if weakest >= expert:  # as when wild shooting costs more than the experts' thought
                shares = {"rules and players": expert}
            observed.time_shares = shares | {"observing": 1 - expert}


def _gymnasium_laps(work: Workload, matches: int) -> Laps:
    from sparring.envs.vector import VectorMatches

    seed, decisions = work.provenance.seed, work.envs.decisions
    settings = asdict(work.envs.environment) | {"opponent": work.envs.spec.scripted[-1]}
    env = VectorMatches(work.game, matches, map_seed=seed, **settings)
    env.action_space.seed(seed)
    choices = itertools.cycle([env.action_space.sample() for _ in range(ACTION_BATCHES)])
    env.reset(seed=seed)
    env.step(next(choices))
    yield 0
    while True:
        for _ in range(decisions):
            env.step(next(choices))
        yield matches * decisions


def _start(overrides: list[str]) -> Laps:
    command, line = [sys.executable, "-P", "-c", PROGRAM, *overrides], ""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        try:
            for line in process.stdout or ():
                if line.startswith(PLAYED):
                    yield 1
                    return
            raise SparringError(f"the warm start, {' '.join(overrides)}, failed: {line}")
        finally:
            process.kill()
