"""What is timed, and what is found."""

import itertools
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from sparring.bench.sampling import Targets
from sparring.config.modes import BenchSettings
from sparring.config.stages import RlSettings
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.vec_env import EXPERT, SimulatorConfig, VecEnv, drive
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.training.collect.collection import SkillConfig
from sparring.training.pretrain.trainer import PretrainingConfig

# Each `next` does some work, and gives its amount. A lap that gives 0 is not timed.
Laps: TypeAlias = Generator[int, None, None]


@dataclass(frozen=True)
class Case:
    name: str
    laps: Callable[[int], Laps]  # given the batch
    batch: int
    threads: int = field(default_factory=torch.get_num_threads)
    settings: Mapping[str, int | bool] = field(default_factory=dict)
    key: str | None = None  # under which the report also has its median
    operations: float | None = None  # of its matrix products, for each unit of work
    needed: Callable[[int], int] = lambda _: 0  # about how many bytes, given the batch


@dataclass(eq=False)
class CaseResult:
    case: Case
    repeats: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    peak_gpu_bytes: int | None = None
    time_shares: dict[str, float] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.repeats)


@dataclass(frozen=True)
class Series:
    """Cases that take turns, so that a change in the machine's speed falls on all alike."""

    game: str | None
    part: str
    title: str
    unit: str
    device: torch.device
    cases: Sequence[Case]
    weight: float  # its part of the time, relative to the others'
    batch_name: str = "matches"
    fewest: int = 2  # the batch of a rehearsal
    own_threads: bool = False  # it starts some, however few torch is given
    steady: bool = False  # it allocates nothing as it runs
    new_process: bool = False  # each lap is one, and its figure is a time and not a rate
    phases: Targets = field(default_factory=dict)
    explain: Callable[[list[CaseResult]], None] = lambda _: None  # adds what `phases` cannot see

    @property
    def label(self) -> str:
        return f"{self.game} {self.title}" if self.game else self.title

    def describe(self, case: Case) -> dict[str, Any]:
        """What tells a case from the others."""
        threads = {"threads": case.threads} if self.device.type == "cpu" else {}
        return {"name": case.name, **case.settings, self.batch_name: case.batch, **threads}


@dataclass(frozen=True)
class Workload:
    """One game, and the settings with which its parts are timed."""

    envs: EnvFactory
    device: torch.device
    device_setting: str  # as it was given, for a new process
    batch: Callable[[str, int], SimulatorConfig]  # of so many matches, for the stage of that name
    settings: BenchSettings
    skill: SkillConfig
    pretraining: PretrainingConfig
    rl: RlSettings
    provenance: Provenance

    @property
    def game(self) -> str:
        return self.envs.source.name

    def matches_of(self, seats: int) -> int:
        """As many as have these seats in all, for a minute. Longer matches are fewer."""
        minutes = max(1, self.envs.environment.match_seconds / 60)
        return max(1, int(seats / self.envs.seats / minutes))

    def played_by(self, player: str, batch: SimulatorConfig) -> VecEnv:
        """With that scripted player in every seat."""
        env = self.envs(batch)
        drive(env, torch.ones_like(env.latest.terminated), env.spec.scripted.index(player))
        env.reset()
        return env

    def simulated(self, part: str, expert: bool = False) -> Game:
        """For a part that needs a simulator with scripted players, and perhaps an expert."""
        game, scripted = self.envs.source, self.envs.spec.scripted
        if isinstance(game, Game) and (EXPERT in scripted if expert else scripted):
            return game
        lacking = EXPERT if expert else "simulator with scripted players"
        raise SparringError(f"game={self.game} has no {lacking}, which bench.parts={part} needs")


def sweep(
    work: Workload,
    device: torch.device,
    usual: Case,
    given: list[int] | None,
    batches: Sequence[int] = (),
    threads: Sequence[int] = (),
) -> list[Case]:
    """The usual case, with other `batches` and with other `threads`, or else as the user chose.

    `given` are the user's batches, which are for the run's own device.
    """
    given, chosen = given if device == work.device else None, work.settings.threads
    batches, threads = given or [usual.batch, *batches], chosen or [usual.threads, *threads]
    threads = threads if device.type == "cpu" else [usual.threads]
    pairs = [(batches[0], count) for count in threads]
    pairs += itertools.product(batches[1:], threads if given and chosen else threads[:1])
    keys = {(usual.batch, usual.threads): usual.key}
    return [
        replace(usual, batch=batch, threads=count, key=keys.get((batch, count)))
        for batch, count in dict.fromkeys(pairs)
    ]


def tenfold(batch: int, fewest: int = 1) -> tuple[int, int]:
    """A batch below this one, and ten times that."""
    return max(fewest, batch // 4), 10 * max(fewest, batch // 4)
