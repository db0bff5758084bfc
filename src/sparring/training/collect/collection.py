"""Fills a data set with expert play of mixed skill.

A wave is one simulator, each of whose copies plays match after match. A match's rows wait in memory
until it ends, and every match that is begun is played out, so that long ones get their share.
Other threads observe the ended matches, a block at a time, and write them. A GPU plays on while
its last few decisions are copied to the host.

Shapes: M copies, T decisions, S seats.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.core.files import writing
from sparring.core.progress import Progress, Stage, State
from sparring.core.provenance import Provenance
from sparring.data.layout import Field, Rows, row_bytes, row_fields
from sparring.data.writer import new_data_set, still_kept
from sparring.errors import SparringError, check_range
from sparring.games.interface import (
    DEMONSTRATOR,
    EXTERNAL,
    RUNNING,
    EnvironmentConfig,
    Game,
    Maps,
    Simulator,
    SimulatorConfig,
    Snapshot,
)
from sparring.training.collect.outbox import Outbox
from sparring.training.transfer import moments, uploaded

COPIES_BYTES = 1 << 30  # for the matches under way, were all to reach the time limit
# More copies share Python's time for a step, but more of them idle while a wave's last matches end.
FEWEST_CPU_COPIES, MOST_CPU_COPIES, TIME_LIMITS_A_COPY = 64, 256, 3
WAVE_TIME_LIMITS = 8  # how long a wave begins new matches. A kill loses the wave under way.
STEPS_TO_A_REPORT = 16
OUTCOME_FIELDS = ("actions", "expert_actions", "rewards")
PLAYED_FIELDS = (*Snapshot._fields, *OUTCOME_FIELDS)


@dataclass
class SkillConfig:
    expert_share: float  # of matches, in which every player has full skill
    lowest: float  # elsewhere each player's skill is uniform from this to 1

    def check(self) -> None:
        check_range("collect.skill.expert_share", self.expert_share, 0, 1)
        check_range("collect.skill.lowest", self.lowest, 0, 1)


@dataclass(frozen=True)
class Collected:
    rows: int
    matches: int
    lost_projectiles: int


@dataclass(frozen=True)
class Waves:
    """What a collection stores, and how many matches it can have under way."""

    fields: dict[str, Field]
    decisions: int  # of a match that reaches the time limit
    seats: int

    @property
    def played(self) -> dict[str, Field]:
        return {name: self.fields[name] for name in PLAYED_FIELDS}

    @property
    def copy_bytes(self) -> int:
        return self.decisions * row_bytes(self.played)

    def copies(self, most: int, rows: int, cuda: bool) -> int:
        most = min(most, -(-rows // self.decisions), max(1, COPIES_BYTES // self.copy_bytes))
        busy = rows // (TIME_LIMITS_A_COPY * self.decisions)
        return most if cuda else min(most, max(FEWEST_CPU_COPIES, busy), MOST_CPU_COPIES)


def plan_waves(
    game: Game, environment: EnvironmentConfig, maps: Maps, batch: SimulatorConfig
) -> Waves:
    sample = game.simulator(environment, maps, replace(batch, matches=1)).snapshot
    # The observers' kernel, for rows laid out as theirs, compiles here, where Ctrl-C can stop it.
    dense = (part.clone(memory_format=torch.contiguous_format) for part in sample)
    game.observe_tokens(Snapshot(*dense), maps)
    fields = row_fields(game.spec, environment.max_ships, sample.projectiles.shape[1])
    return Waves(fields, game.match_decisions(environment), environment.max_ships)


def collect(
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    batch: SimulatorConfig,
    rows: int,
    skill: SkillConfig,
    gamma: float,
    path: Path,
    provenance: Provenance,
    resumed: State | None = None,
    watch: Callable[[Simulator], Callable[[], None]] | None = None,
) -> Stage[Collected]:
    """Write whole matches, at most `batch.matches` at once, until there are at least `rows`.

    A state refers to shards beside `path`. If they have gone, the same rows are played again.
    `watch` gets each wave's simulator. What it returns is called after each step.
    """
    if resumed is None or not still_kept(path, resumed["kept"]):
        resumed = {"kept": [], "lanes": 0, "lost": 0}
    kept, copies, lost = resumed["kept"], resumed["lanes"], resumed["lost"]
    decisions, seats = game.match_decisions(environment), environment.max_ships
    check_space(path, rows, row_fields(game.spec, seats, slots=0))
    waves = plan_waves(game, environment, maps, batch)
    fields, played = waves.fields, waves.played
    at_once = waves.copies(batch.matches, rows, batch.backend.cuda)
    with (
        new_data_set(path, game.spec, fields, maps.documents(), gamma, provenance, kept) as writer,
        closing(Outbox(game, maps, batch.backend.device, fields, writer)) as outbox,
    ):

        def state() -> State:
            return {"kept": writer.keep(), "lanes": copies, "lost": lost}

        while (before := writer.rows) < rows:
            count = min(at_once, -(-(rows - before) // decisions))
            wave = replace(
                batch, matches=count, first_match=batch.first_match + copies, observe=False
            )
            simulator = game.simulator(environment, maps, wave)
            simulator.drivers.fill_(DEMONSTRATOR)
            simulator.skills.copy_(draw_skills(skill, wave, seats))
            after_step = watch(simulator) if watch else None
            for done in play_wave(simulator, played, rows - before, outbox.add, after_step):
                yield Progress(min(rows, before + done), rows)
            outbox.drain()
            copies, lost = copies + count, lost + simulator.lost_projectiles()
            if writer.rows < rows:
                yield Progress(writer.rows, rows, state=state)
    return Collected(writer.rows, len(writer.lengths), lost)


def play_wave(
    simulator: Simulator,
    fields: dict[str, Field],
    wanted: int,
    deliver: Callable[[Rows], None],
    after_step: Callable[[], None] | None = None,
) -> Iterator[int]:
    """Yields the rows so far, of which those under way count half. Copies close between matches."""
    skills_MS, decisions = simulator.skills.cpu().numpy(), simulator.decisions
    copies_M = np.arange(len(skills_MS))
    held: Rows = {
        name: np.empty((len(copies_M), decisions, *shape), dtype)
        for name, (shape, dtype) in fields.items()
    }
    lengths_M, open_M = np.zeros_like(copies_M), np.ones(len(copies_M), bool)
    steps = rows = matches = 0
    played = _moments(simulator, after_step)
    now = next(played)
    while open_M.any():
        for name in Snapshot._fields:
            held[name][copies_M, lengths_M] = now[name]
        now = next(played)
        for name in OUTCOME_FIELDS:
            held[name][copies_M, lengths_M] = now[name]
        lengths_M += open_M
        steps += 1
        if steps % STEPS_TO_A_REPORT == 0:
            yield rows + int(lengths_M.sum()) // 2
        ended_M = open_M & (now["ended"] != RUNNING)
        if not ended_M.any():
            continue
        for copy in np.flatnonzero(ended_M):
            length, lengths_M[copy] = int(lengths_M[copy]), 0
            rows, matches = rows + length, matches + 1
            match = {name: values_MT[copy, :length].copy() for name, values_MT in held.items()}
            deliver(match | {"agent_skills": np.tile(skills_MS[copy], (length, 1))})
            yield rows + int(lengths_M.sum()) // 2
        # The matches under way have about half of a match each to go.
        expected = rows + lengths_M.sum() + (lengths_M > 0).sum() * rows / matches / 2
        if ended_M.all() or expected >= wanted or steps >= WAVE_TIME_LIMITS * decisions:
            open_M &= ~ended_M
            # They step on, and idle players cost least. A GPU hears of it a few steps late.
            closed_M1 = uploaded(torch.from_numpy(ended_M), simulator.drivers.device)[:, None]
            simulator.drivers.masked_fill_(closed_M1, EXTERNAL)
            simulator.outcome.actions.masked_fill_(closed_M1[..., None], 0)


def _moments(simulator: Simulator, after_step: Callable[[], None] | None) -> Iterator[Rows]:
    def step() -> None:
        simulator.step()
        if after_step:
            after_step()

    outcome = {name: getattr(simulator.outcome, name) for name in (*OUTCOME_FIELDS, "ended")}
    return moments(simulator.snapshot._asdict() | outcome, step)


def draw_skills(skill: SkillConfig, wave: SimulatorConfig, seats: int) -> Tensor:
    skills_MS = np.ones((wave.matches, seats), np.float32)
    for row in range(wave.matches):
        rng = np.random.default_rng([wave.seed, wave.first_match + row])
        if rng.random() >= skill.expert_share:
            skills_MS[row] = rng.uniform(skill.lowest, 1, seats)
    return torch.from_numpy(skills_MS)


def check_space(path: Path, rows: int, fields: dict[str, Field], copies: int = 1) -> None:
    # A lower bound, so that nothing that would fit is refused: tokens are stored unpacked.
    needed = copies * rows * row_bytes({"tokens": fields["tokens"]})
    with writing(path):
        free = shutil.disk_usage(next(p for p in path.absolute().parents if p.exists())).free
    if needed > free:
        raise SparringError(
            f"collect.rows={rows} needs over {needed >> 20:,} MiB for {path}, and the disk has "
            f"{free >> 20:,} MiB free: free some space, or lower collect.rows"
        )
