"""Fills a data set with expert play of mixed skill.

A wave is one simulator, each of whose lanes plays match after match. A match's rows wait in memory
until it ends, and every match that is begun is played out, so that long ones get their share.
Ended matches are observed a block at a time, and a second thread packs and writes them.

Shapes: M lanes, T decisions, S seats.
"""

import shutil
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.data.layout import Field, Rows, row_bytes, row_fields
from sparring.data.writer import DataWriter, new_data_set, still_kept
from sparring.errors import SparringError, check_range
from sparring.files import writing
from sparring.games.interface import (
    DEMONSTRATOR,
    RUNNING,
    Batch,
    EnvironmentConfig,
    Game,
    Maps,
    Observation,
    Simulator,
    Snapshot,
)
from sparring.progress import Progress, Stage, State
from sparring.provenance import Provenance

LANES_BYTES = 512 << 20  # for the matches under way, were all to reach the time limit
BLOCK_BYTES = 16 << 20  # of the rows that are written at once, and of those observed at once
WAITING_BLOCKS = 3
WAVE_TIME_LIMITS = 4  # how long a wave begins new matches. A kill loses the wave under way.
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
    resumed: State | None = None,
) -> Stage[Collected]:
    """Write whole matches, at most `batch.matches` at once, until there are at least `rows`.

    A state refers to shards beside `path`. If they have gone, the same rows are played again.
    """
    if resumed is None or not still_kept(path, resumed["kept"]):
        resumed = {"kept": [], "lanes": 0, "lost": 0}
    kept, lanes, lost = resumed["kept"], resumed["lanes"], resumed["lost"]
    decisions, seats = game.match_decisions(environment), environment.max_ships
    _check_space(path, rows, row_fields(game.spec, seats, slots=0))
    slots = game.simulator(environment, maps, replace(batch, matches=1)).snapshot.projectiles
    fields = row_fields(game.spec, seats, slots.shape[1])
    played = {name: fields[name] for name in PLAYED_FIELDS}
    at_once = min(batch.matches, max(1, LANES_BYTES // (decisions * row_bytes(played))))
    with (
        new_data_set(path, game.spec, fields, maps.documents(), gamma, provenance, kept) as writer,
        ThreadPoolExecutor(1, "writer") as thread,
    ):
        outbox = _Outbox(game, maps, batch.backend.device, fields, writer, thread)

        def state() -> State:
            return {"kept": writer.keep(), "lanes": lanes, "lost": lost}

        while (before := writer.rows) < rows:
            count = min(at_once, -(-(rows - before) // decisions))
            wave = replace(batch, matches=count, first_match=lanes, observe=False)
            simulator = game.simulator(environment, maps, wave)
            simulator.drivers.fill_(DEMONSTRATOR)
            simulator.skills.copy_(draw_skills(skill, wave, seats))
            for done in play_wave(simulator, played, rows - before, outbox.add):
                yield Progress(min(rows, before + done), rows)
            outbox.drain()
            lanes, lost = lanes + count, lost + simulator.lost_projectiles()
            if writer.rows < rows:
                yield Progress(writer.rows, rows, state=state)
    return Collected(writer.rows, len(writer.lengths), lost)


def play_wave(
    simulator: Simulator, fields: dict[str, Field], wanted: int, deliver: Callable[[Rows], None]
) -> Iterator[int]:
    """Yields the rows so far, of which those under way count half. Lanes close between matches."""
    skills_MS, decisions = simulator.skills.cpu().numpy(), simulator.decisions
    lanes_M = np.arange(len(skills_MS))
    held = {
        name: np.empty((len(lanes_M), decisions, *shape), dtype)
        for name, (shape, dtype) in fields.items()
    }
    lengths_M, open_M = np.zeros_like(lanes_M), np.ones(len(lanes_M), bool)
    steps = rows = matches = 0
    while open_M.any():
        for name, tensor in simulator.snapshot._asdict().items():
            held[name][lanes_M, lengths_M] = tensor.cpu().numpy()
        simulator.step()
        for name in OUTCOME_FIELDS:
            held[name][lanes_M, lengths_M] = getattr(simulator.outcome, name).cpu().numpy()
        lengths_M += open_M
        steps += 1
        yield rows + int(lengths_M.sum()) // 2
        ended_M = open_M & (simulator.outcome.ended.cpu().numpy() != RUNNING)
        if not ended_M.any():
            continue
        for lane in np.flatnonzero(ended_M):
            length, lengths_M[lane] = int(lengths_M[lane]), 0
            rows, matches = rows + length, matches + 1
            match = {name: values_MT[lane, :length].copy() for name, values_MT in held.items()}
            deliver(match | {"agent_skills": np.tile(skills_MS[lane], (length, 1))})
            yield rows + int(lengths_M.sum()) // 2
        # The matches under way have about half of a match each to go.
        expected = rows + lengths_M.sum() + (lengths_M > 0).sum() * rows / matches / 2
        if ended_M.all() or expected >= wanted or steps >= WAVE_TIME_LIMITS * decisions:
            open_M &= ~ended_M


class _Outbox:
    """Gathers ended matches into blocks, adds their observations, and queues them for writing."""

    def __init__(
        self,
        game: Game,
        maps: Maps,
        device: torch.device,
        fields: dict[str, Field],
        writer: DataWriter,
        thread: ThreadPoolExecutor,
    ) -> None:
        self._game, self._maps, self._device = game, maps, device
        self._fields, self._writer, self._thread = fields, writer, thread
        one = Observation.zeros(game.spec, 1, fields["tokens"].shape[0], torch.device("meta"))
        self._observed_rows = max(1, BLOCK_BYTES // sum(part.nbytes for part in one))
        self._block_rows = BLOCK_BYTES // row_bytes(fields)
        self._matches: list[Rows] = []
        self._lengths: list[int] = []
        self._writes: deque[Future[None]] = deque()

    def add(self, match: Rows) -> None:
        self._matches.append(match)
        self._lengths.append(len(match["rewards"]))
        if sum(self._lengths) >= self._block_rows:
            self._send()

    def drain(self) -> None:
        if self._matches:
            self._send()
        while self._writes:
            self._writes.popleft().result()

    def _send(self) -> None:
        matches, lengths, self._matches, self._lengths = self._matches, self._lengths, [], []
        rows = {name: np.concatenate([match[name] for match in matches]) for name in matches[0]}
        for name in ("tokens", "action_masks"):
            shape, dtype = self._fields[name]
            rows[name] = np.empty((sum(lengths), *shape), dtype)
        for start in range(0, sum(lengths), self._observed_rows):
            part = slice(start, start + self._observed_rows)
            tensors = (torch.from_numpy(rows[name][part]) for name in Snapshot._fields)
            seen = self._game.observe(Snapshot(*(t.to(self._device) for t in tensors)), self._maps)
            rows["tokens"][part] = seen.tokens.cpu().numpy()
            rows["action_masks"][part] = seen.masks.cpu().numpy()
        if len(self._writes) == WAITING_BLOCKS:
            self._writes.popleft().result()
        self._writes.append(self._thread.submit(self._writer.append, rows, lengths))


def draw_skills(skill: SkillConfig, wave: Batch, seats: int) -> Tensor:
    skills_MS = np.ones((wave.matches, seats), np.float32)
    for row in range(wave.matches):
        rng = np.random.default_rng([wave.seed, wave.first_match + row])
        if rng.random() >= skill.expert_share:
            skills_MS[row] = rng.uniform(skill.lowest, 1, seats)
    return torch.from_numpy(skills_MS)


def _check_space(path: Path, rows: int, fields: dict[str, Field]) -> None:
    # A lower bound, so that nothing that would fit is refused: tokens are stored unpacked.
    needed = rows * row_bytes({"tokens": fields["tokens"]})
    with writing(path):
        free = shutil.disk_usage(next(p for p in path.absolute().parents if p.exists())).free
    if needed > free:
        raise SparringError(
            f"collect.rows={rows} needs over {needed >> 20:,} MiB for {path}, and the disk has "
            f"{free >> 20:,} MiB free: free some space, or lower collect.rows"
        )
