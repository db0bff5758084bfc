"""Fills a data set with expert play of mixed skill.

Matches step side by side, but a match's rows must lie together. So a wave of matches is spilled
to disk in shards of a few decisions each, which are then joined a few matches at a time.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.data.layout import Field, Rows, row_bytes, row_fields
from sparring.data.writer import new_data_set
from sparring.errors import SparringError, check_range
from sparring.files import writing
from sparring.games.interface import (
    DEMONSTRATOR,
    RUNNING,
    Batch,
    EnvironmentConfig,
    Game,
    Maps,
    Simulator,
)
from sparring.progress import Progress, Stage
from sparring.provenance import Provenance

BUFFER_BYTES = 128 << 20  # of a shard, and of the matches being joined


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


def collect(
    game: Game,
    environment: EnvironmentConfig,
    maps: Maps,
    batch: Batch,
    rows: int,
    skill: SkillConfig,
    gamma: float,
    path: Path,
    provenance: Provenance,
) -> Stage[Collected]:
    """Write whole matches, at most `batch.matches` at once, until there are at least `rows`."""
    decisions, seats = game.match_decisions(environment), environment.max_ships
    wave_rows = decisions * min(batch.matches, -(-rows // decisions))
    _check_space(path, rows, wave_rows, row_fields(game.spec, seats, slots=0))
    slots = game.simulator(environment, maps, replace(batch, matches=1)).snapshot.projectiles
    fields = row_fields(game.spec, seats, slots.shape[1])
    played = lost = 0
    with new_data_set(path, game.spec, fields, maps.documents(), gamma, provenance) as writer:
        while writer.rows < rows:
            count = min(batch.matches, -(-(rows - writer.rows) // decisions))
            wave = replace(batch, matches=count, first_match=played)
            simulator = game.simulator(environment, maps, wave)
            simulator.drivers.fill_(DEMONSTRATOR)
            simulator.skills.copy_(draw_skills(skill, wave, seats))
            before = writer.rows
            with tempfile.TemporaryDirectory(prefix=".shards", dir=path.parent) as folder:
                shards = Shards(Path(folder), fields, count, decisions)
                # Playing and joining each count for half of a row.
                for decision in range(decisions):
                    shards.record(_play(simulator))
                    yield Progress(min(rows, before + count * decision // 2), rows)
                for group, lengths in shards.join():
                    writer.append(group, lengths)
                    done = (before + count * decisions + writer.rows) // 2
                    yield Progress(min(rows, done), rows)
            played, lost = played + count, lost + simulator.lost_projectiles()
    return Collected(writer.rows, len(writer.lengths), lost)


def _play(simulator: Simulator) -> Iterator[tuple[str, Tensor]]:
    """One row's fields. Each must be copied before the next is asked for."""
    yield from simulator.snapshot._asdict().items()
    yield "tokens", simulator.observation.tokens
    yield "action_masks", simulator.observation.masks
    yield "agent_skills", simulator.skills
    simulator.step()
    for name in ("actions", "expert_actions", "rewards", "ended"):
        yield name, getattr(simulator.outcome, name)


class Shards:
    """One wave on disk: a file for each block of decisions, in which each match's rows adjoin."""

    def __init__(self, folder: Path, fields: dict[str, Field], matches: int, decisions: int):
        fields = {**fields, "ended": Field((), np.int32)}
        del fields["returns"], fields["episode_ids"]
        self.row = np.dtype([(name, kind, shape) for name, (shape, kind) in fields.items()])
        self.folder, self.matches, self.decisions = folder, matches, decisions
        block = min(decisions, max(1, BUFFER_BYTES // (matches * self.row.itemsize)))
        self._block_MT = np.empty((matches, block), self.row)
        self._recorded = 0
        self._files: list[tuple[Path, int]] = []

    def record(self, row: Iterator[tuple[str, Tensor]]) -> None:
        at = self._recorded % self._block_MT.shape[1]
        for name, tensor in row:
            self._block_MT[name][:, at] = tensor.cpu().numpy()
        self._recorded += 1
        if at + 1 == self._block_MT.shape[1] or self._recorded == self.decisions:
            path = self.folder / f"{len(self._files)}.rows"
            with path.open("wb") as file:
                file.write(np.ascontiguousarray(self._block_MT[:, : at + 1]).view(np.uint8).data)
            self._files.append((path, at + 1))

    def join(self) -> Iterator[tuple[Rows, list[int]]]:
        """Finished matches and their lengths. One that the wave's end cut short is dropped."""
        at_once = max(1, BUFFER_BYTES // (2 * self.decisions * self.row.itemsize))
        for first in range(0, self.matches, at_once):
            count, size = min(at_once, self.matches - first), self.row.itemsize
            blocks = [
                np.fromfile(path, np.uint8, count * length * size, offset=first * length * size)
                for path, length in self._files
            ]
            rows_MT = np.hstack([block.reshape(count, -1) for block in blocks]).view(self.row)
            ended_MT = rows_MT["ended"] != RUNNING
            whole_MT = np.logical_or.accumulate(ended_MT[:, ::-1], axis=1)[:, ::-1]
            lengths = np.diff(np.flatnonzero(ended_MT[whole_MT]), prepend=-1).tolist()
            yield {name: rows_MT[name][whole_MT] for name in self.row.names or ()}, lengths


def draw_skills(skill: SkillConfig, wave: Batch, seats: int) -> Tensor:
    skills_MS = np.ones((wave.matches, seats), np.float32)
    for row in range(wave.matches):
        rng = np.random.default_rng([wave.seed, wave.first_match + row])
        if rng.random() >= skill.expert_share:
            skills_MS[row] = rng.uniform(skill.lowest, 1, seats)
    return torch.from_numpy(skills_MS)


def _check_space(path: Path, rows: int, wave_rows: int, fields: dict[str, Field]) -> None:
    # A lower bound, so that nothing that would fit is refused: tokens are stored unpacked.
    needed = rows * row_bytes({"tokens": fields["tokens"]}) + wave_rows * row_bytes(fields)
    with writing(path):
        free = shutil.disk_usage(next(p for p in path.absolute().parents if p.exists())).free
    if needed > free:
        raise SparringError(
            f"collect.rows={rows} needs over {needed >> 20:,} MiB for {path}, and the disk has "
            f"{free >> 20:,} MiB free: free some space, or lower collect.rows"
        )
