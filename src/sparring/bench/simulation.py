"""The cases of the simulator, and of its Gymnasium environment. A lap is one time limit."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

import torch

from sparring.bench.case import Case, Laps, Result, Series, matches_of, sweep, tenfold
from sparring.bench.hardware import fewer_threads
from sparring.core.devices import CPU
from sparring.core.extras import require_extra
from sparring.core.vec_env import SimulatorConfig
from sparring.games.interface import Simulator
from sparring.pipeline.context import Context
from sparring.pipeline.machine import memory_bytes, seat_bytes

CPU_SEATS, GPU_SEATS = 2048, 1 << 19  # in all matches; the second is enough to fill a large GPU
GPU_MEMORY_SHARE = 0.5
ACTION_BATCHES = 61  # drawn before the clock starts, and played in turn


def simulator(context: Context) -> Iterator[Series]:
    threads, matches = [*fewer_threads(), torch.get_num_threads()], matches_of(context, CPU_SEATS)
    keys = [f"sim{kind}_ticks_per_s_per_core" for kind in ("", "_expert", "_expert_observed")]
    yield _series(context, CPU.device, matches, matches, keys, threads)
    if context.device.type == "cuda":
        most = matches_of(context, GPU_SEATS)
        matches = fitting(context, most, functools.partial(simulator_bytes, context))
        gpu_keys = ["sim_ticks_per_s", "sim_expert_ticks_per_s", "sim_expert_observed_ticks_per_s"]
        yield _series(context, context.device, matches, tenfold(matches)[0], gpu_keys, [])


def gymnasium(context: Context) -> Iterator[Series]:
    """The vector environment with its defaults. Agents act at random."""
    require_extra("envs", "gymnasium_steps_per_s")
    usual = Case(
        "random actions",
        functools.partial(_gymnasium_laps, context),
        matches_of(context, CPU_SEATS),
        torch.get_num_threads(),
        key="gymnasium_steps_per_s",
        needed=functools.partial(simulator_bytes, context),
    )
    cases = sweep(context, CPU.device, usual, context.config.bench.matches)
    yield Series(context.config.game, "gymnasium", "Gymnasium", "steps/s", CPU.device, cases, 5)


def new_simulator(context: Context, batch: SimulatorConfig, player: str) -> Simulator:
    made = context.game.simulator(context.environment, context.training_maps, batch)
    made.drivers.fill_(context.game.spec.scripted.index(player))
    return made


def simulator_step(context: Context) -> tuple[type[Simulator], str]:
    """As the target of a phase."""
    return type(new_simulator(context, context.batch("evaluate", 1), "expert")), "step"


def simulator_bytes(context: Context, matches: int) -> int:
    """A match holds two observations, and state that is smaller than two more."""
    seats = context.environment.max_ships
    return 4 * matches * seats * seat_bytes(context.game.spec, seats)


def fitting(context: Context, matches: int, needed: Callable[[int], int]) -> int:
    """A GPU with too little memory for them gets half as many, or fewer."""
    while matches > 1 and needed(matches) > GPU_MEMORY_SHARE * memory_bytes(context.device):
        matches //= 2
    return matches


def _series(
    context: Context,
    device: torch.device,
    matches: int,
    expert_matches: int,
    keys: list[str],
    threads: list[int],
) -> Series:
    def usual(player: str, observe: bool, count: int, key: str) -> Case:
        laps = functools.partial(_laps, context, device, player, observe)
        needed = functools.partial(simulator_bytes, context)
        return Case(player, laps, count, 1, {"observations": observe}, key, needed=needed)

    given = context.config.bench.matches
    weakest = usual(context.game.spec.scripted[0], False, matches, keys[0])
    cases = sweep(context, device, weakest, given, tenfold(matches), threads)
    cases += sweep(context, device, usual("expert", False, expert_matches, keys[1]), given)
    cases += sweep(context, device, usual("expert", True, expert_matches, keys[2]), given)
    title = "simulator" if device.type == "cpu" else "simulator on the GPU"
    game, unit = context.config.game, "match-ticks/s"
    return Series(
        game, "simulator", title, unit, device, cases, 22, steady=True, explain=_by_differences
    )


def _laps(context: Context, device: torch.device, player: str, observe: bool, matches: int) -> Laps:
    batch = replace(context.batch("evaluate", matches), observe=observe)
    batch = batch if device == context.device else replace(batch, backend=CPU)
    playing = new_simulator(context, batch, player)
    playing.step()
    yield 0
    while True:
        for _ in range(playing.decisions):
            playing.step()
        yield matches * playing.decisions * context.game.spec.decision_ticks


def _by_differences(results: list[Result]) -> None:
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


def _gymnasium_laps(context: Context, matches: int) -> Laps:
    from sparring.envs.vector import VectorMatches

    config, environment = context.config, context.environment
    env = VectorMatches(config.game, matches, map_seed=config.seed, **asdict(environment))
    env.action_space.seed(config.seed)
    choices = itertools.cycle([env.action_space.sample() for _ in range(ACTION_BATCHES)])
    env.reset(seed=config.seed)
    env.step(next(choices))
    yield 0
    while True:
        for _ in range(decisions := context.game.match_decisions(environment)):
            env.step(next(choices))
        yield matches * decisions
