"""Fills a data set with demonstrations: the expert's, of mixed skill, or any agent's.

A wave is one VecEnv, each of whose copies plays match after match. A match's rows wait in memory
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
from numpy.typing import NDArray
from torch import Tensor

from sparring.agents.agent import Agent
from sparring.agents.lineup import Lineup
from sparring.core.files import writing
from sparring.core.names import MASKS
from sparring.core.progress import Progress, Stage, State
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory
from sparring.core.spaces import EnvSpec
from sparring.core.vec_env import (
    DEMONSTRATOR,
    EXPERT,
    EXTERNAL,
    Scripted,
    SimulatorConfig,
    VecEnv,
    lost_projectiles,
)
from sparring.data.layout import Field, Rows, field_of, row_bytes, row_fields, state_fields
from sparring.data.writer import new_data_set, still_kept
from sparring.errors import SparringError, check_range
from sparring.games.interface import Game, SimulatorEnv, Snapshot
from sparring.training.collect.outbox import Outbox
from sparring.training.transfer import moments, uploaded

COPIES_BYTES = 1 << 30  # for the matches under way, were all to reach the time limit
# More copies share Python's time for a step, but more of them idle while a wave's last matches end.
FEWEST_CPU_COPIES, MOST_CPU_COPIES, TIME_LIMITS_A_COPY = 64, 256, 3
WAVE_TIME_LIMITS = 8  # how long a wave begins new matches. A kill loses the wave under way.
DEAR_WAVE_STEPS = 10_000
STEPS_TO_A_REPORT = 16
OUTCOME_FIELDS = ("actions", "expert_actions", "rewards")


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
    played: dict[str, Field]  # those of them that wait in memory until their match ends
    decisions: int  # of a match that reaches the time limit
    seats: int
    dear: bool = False  # a new wave starts processes

    def is_long(self, steps: int) -> bool:
        return steps >= max(WAVE_TIME_LIMITS * self.decisions, DEAR_WAVE_STEPS * self.dear)

    @property
    def copy_bytes(self) -> int:
        return self.decisions * row_bytes(self.played)

    def copies(self, most: int, rows: int, cuda: bool) -> int:
        most = min(most, -(-rows // self.decisions), max(1, COPIES_BYTES // self.copy_bytes))
        busy = rows // (TIME_LIMITS_A_COPY * self.decisions)
        return most if cuda else min(most, max(FEWEST_CPU_COPIES, busy), MOST_CPU_COPIES)


def plan_waves(envs: EnvFactory, config: SimulatorConfig) -> Waves:
    slots = 0
    if isinstance(game := envs.source, Game):
        sample = game.simulator(envs.environment, envs.maps, replace(config, matches=1)).snapshot
        # The observers' kernel, for rows laid out as theirs, compiles here, where Ctrl-C is heard.
        dense = (part.clone(memory_format=torch.contiguous_format) for part in sample)
        game.observe_tokens(Snapshot(*dense), envs.maps)
        slots = sample.projectiles.shape[1]
    fields = row_fields(envs.spec, envs.seats, slots)
    played = {name: fields[name] for name in (*state_fields(envs.spec), *OUTCOME_FIELDS)}
    return Waves(fields, played, envs.decisions, envs.seats, envs.source.is_outside)


def check_demonstrator(spec: EnvSpec, agent: Agent | None) -> None:
    if not (agent.policy if agent and agent.name != EXPERT else EXPERT in spec.scripted):
        fault = f"{agent.name} is scripted" if agent else f"game={spec.name} has no {EXPERT}"
        raise SparringError(
            f"collection needs an expert or a trained bot to demonstrate, and {fault}: "
            "give a bot as collect.agent"
        )


def collect(
    envs: EnvFactory,
    config: SimulatorConfig,
    rows: int,
    skill: SkillConfig,
    gamma: float,
    path: Path,
    provenance: Provenance,
    resumed: State | None = None,
    watch: Callable[[VecEnv], Callable[[], None]] | None = None,
    agent: Agent | None = None,
) -> Stage[Collected]:
    """Write whole matches, at most `config.matches` at once, until there are at least `rows`.

    The expert plays every seat, unless `agent` is a bot. A state refers to shards beside `path`.
    If they have gone, the same rows are played again. `watch` gets each wave's environment, and
    what it returns is called after each step.
    """
    check_demonstrator(envs.spec, agent)
    if resumed is None or not still_kept(path, resumed["kept"]):
        resumed = {"kept": [], "lanes": 0, "lost": 0}
    kept, copies, lost = resumed["kept"], resumed["lanes"], resumed["lost"]
    check_space(path, rows, row_fields(envs.spec, envs.seats, slots=0))
    waves, bot = plan_waves(envs, config), agent if agent and agent.policy else None
    at_once = waves.copies(min(config.matches, envs.source.most_copies), rows, config.backend.cuda)
    stamp = envs.maps.documents(), gamma, provenance
    with (
        new_data_set(path, envs.spec, waves.fields, *stamp, kept) as writer,
        closing(Outbox(envs, config.backend.device, waves.fields, writer)) as outbox,
    ):

        def state() -> State:
            return {"kept": writer.keep(), "lanes": copies, "lost": lost}

        while (before := writer.rows) < rows:
            count = envs.source.whole(min(at_once, -(-(rows - before) // waves.decisions)))
            observe = bool(bot) or not isinstance(envs.source, Game)
            wave = replace(
                config, matches=count, first_match=config.first_match + copies, observe=observe
            )
            with closing(envs(wave)) as env:
                players = (
                    _Bot(env, bot, wave)
                    if bot
                    else _Expert(env, draw_skills(skill, wave, envs.seats))
                )
                for done in _play_wave(
                    env, players, waves, rows - before, outbox.add, watch and watch(env)
                ):
                    yield Progress(min(rows, before + done), rows)
                copies, lost = copies + count, lost + lost_projectiles(env)
            outbox.drain()
            if writer.rows < rows:
                yield Progress(writer.rows, rows, state=state)
    return Collected(writer.rows, len(writer.lengths), lost)


class _Expert:
    def __init__(self, env: VecEnv, skills_MS: Tensor) -> None:
        assert isinstance(env, Scripted)
        env.drivers.fill_(DEMONSTRATOR)
        env.skills.copy_(skills_MS)
        self._env, self.skills_MS = env, skills_MS.numpy()
        self.chosen = {"actions": env.actions, "expert_actions": env.expert_actions}

    def step(self) -> None:
        self._env.step(None)

    def retire(self, copies_M: NDArray[np.bool_]) -> None:
        """They step on, and idle players cost least. A GPU hears of it a few steps late."""
        closed_M1 = uploaded(torch.from_numpy(copies_M), self._env.drivers.device)[:, None]
        self._env.drivers.masked_fill_(closed_M1, EXTERNAL)
        self._env.actions.masked_fill_(closed_M1[..., None], 0)


class _Bot:
    """It samples, so it needs no action noise."""

    def __init__(self, env: VecEnv, bot: Agent, wave: SimulatorConfig) -> None:
        everywhere_MS = torch.ones_like(env.latest.terminated)
        self._env, self.skills_MS = env, np.ones(everywhere_MS.shape, np.float32)
        self._lineup = Lineup(env.spec, bot, bot, everywhere_MS, wave.seed + wave.first_match)
        actions_MSH = torch.zeros_like(env.latest.observation[MASKS], dtype=env.spec.action_dtype)
        self.chosen = dict.fromkeys(("actions", "expert_actions"), actions_MSH)
        self._first_M = everywhere_MS[:, 0]

    def step(self) -> None:
        actions_MSH = self._lineup.act(self._env.latest.observation, self._first_M)
        self._first_M = self._env.step(self.chosen["actions"].copy_(actions_MSH)).restarted

    def retire(self, copies_M: NDArray[np.bool_]) -> None:
        """It plays on, since idle actions may not be legal."""


def _play_wave(
    env: VecEnv,
    players: _Expert | _Bot,
    waves: Waves,
    wanted: int,
    deliver: Callable[[Rows], None],
    after_step: Callable[[], None] | None,
) -> Iterator[int]:
    """Yields the rows so far, of which those under way count half. Copies close between matches."""

    def step() -> None:
        players.step()
        if after_step:
            after_step()

    state, latest = _state_of(env), env.latest
    outcome = players.chosen | {"rewards": latest.rewards, "restarted": latest.restarted}
    copies_M = np.arange(len(latest.restarted))
    held: Rows = {
        name: np.empty((len(copies_M), waves.decisions, *shape), dtype)
        for name, (shape, dtype) in waves.played.items()
    }
    lengths_M, open_M = np.zeros_like(copies_M), np.ones(len(copies_M), bool)
    steps = rows = matches = 0
    played = moments(state | outcome, step)
    now = next(played)
    while open_M.any():
        for name in state:
            held[name][copies_M, lengths_M] = now[name]
        now = next(played)
        for name in OUTCOME_FIELDS:
            held[name][copies_M, lengths_M] = now[name]
        lengths_M += open_M
        steps += 1
        if steps % STEPS_TO_A_REPORT == 0:
            yield rows + int(lengths_M.sum()) // 2
        ended_M = open_M & now["restarted"]
        if not ended_M.any():
            continue
        for copy in np.flatnonzero(ended_M):
            length, lengths_M[copy] = int(lengths_M[copy]), 0
            rows, matches = rows + length, matches + 1
            match = {name: values_MT[copy, :length].copy() for name, values_MT in held.items()}
            deliver(match | {"agent_skills": np.tile(players.skills_MS[copy], (length, 1))})
            yield rows + int(lengths_M.sum()) // 2
        # The matches under way have about half of a match each to go.
        expected = rows + lengths_M.sum() + (lengths_M > 0).sum() * rows / matches / 2
        # If all end together, a new wave can have just the copies that are still needed.
        anew = ended_M.all() and not (waves.dear and rows + len(ended_M) * rows / matches <= wanted)
        if anew or expected >= wanted or waves.is_long(steps):
            open_M &= ~ended_M
            players.retire(ended_M)


def _state_of(env: VecEnv) -> dict[str, Tensor]:
    """Begins its matches, and gives the tensors of `state_fields`."""
    seen = env.reset()
    if isinstance(env, SimulatorEnv):
        return env.simulator.snapshot._asdict()
    stored = {field_of(name): part for name, part in seen.items()}
    return stored | {"map_ids": torch.zeros_like(env.latest.restarted, dtype=torch.int32)}


def draw_skills(skill: SkillConfig, wave: SimulatorConfig, seats: int) -> Tensor:
    skills_MS = np.ones((wave.matches, seats), np.float32)
    for row in range(wave.matches):
        rng = np.random.default_rng([wave.seed, wave.first_match + row])
        if rng.random() >= skill.expert_share:
            skills_MS[row] = rng.uniform(skill.lowest, 1, seats)
    return torch.from_numpy(skills_MS)


def check_space(path: Path, rows: int, fields: dict[str, Field], copies: int = 1) -> None:
    # A lower bound, so that nothing that would fit is refused: tokens are stored unpacked.
    needed = copies * rows * row_bytes({name: fields[name] for name in fields.keys() & {"tokens"}})
    with writing(path):
        free = shutil.disk_usage(next(p for p in path.absolute().parents if p.exists())).free
    if needed > free:
        raise SparringError(
            f"collect.rows={rows} needs over {needed >> 20:,} MiB for {path}, and the disk has "
            f"{free >> 20:,} MiB free: free some space, or lower collect.rows"
        )
