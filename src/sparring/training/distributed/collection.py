"""Collection on several ranks. Each writes whole data sets, as shards, which the leader joins.

A shard appears under its name only when it is whole, so those on disk are all the state there is.
"""

import shutil
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from sparring.agents.agent import Agent
from sparring.core.devices import Backend
from sparring.core.files import read_text, write_text, writing
from sparring.core.progress import Progress, Stage, State, finish, rescaled
from sparring.core.provenance import Provenance
from sparring.core.source import EnvFactory, Source
from sparring.core.vec_env import SimulatorConfig
from sparring.data.layout import row_fields
from sparring.data.reader import DataSet
from sparring.data.writer import new_data_set
from sparring.errors import SparringError
from sparring.model.networks.policy import Policy
from sparring.training.collect.collection import (
    Collected,
    SkillConfig,
    check_demonstrator,
    check_space,
    collect,
)
from sparring.training.distributed.serialisation import (
    new_job,
    pack_agent,
    pack_envs,
    unpack_agent,
    unpack_envs,
)
from sparring.training.ranks import Ranks

SHARD_ROWS = {"cpu": 250_000, "cuda": 2_000_000}  # at most; a kill loses those under way
JOINED_ROWS = 4096  # about, at once


def collect_together(
    ranks: Ranks,
    envs: EnvFactory,
    config: SimulatorConfig,
    rows: int,
    skill: SkillConfig,
    gamma: float,
    path: Path,
    provenance: Provenance,
    agent: Agent | None = None,
) -> Stage[Collected]:
    game, maps = envs.source, envs.maps
    check_demonstrator(game.spec, agent)
    if agent and not isinstance(agent.policy, Policy | None):
        raise SparringError(
            f"collect.agent={agent.name} is no network of torch's, and cannot go to other ranks: "
            "give safetensors weights, or use one process"
        )
    folder = path.absolute().with_name(f".{path.name}.ranks")
    if not folder.exists():  # the shards, and then the file that joins them
        check_space(path, rows, row_fields(game.spec, envs.seats, slots=0), copies=2)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    shards = ranks.size * -(-rows // (ranks.size * SHARD_ROWS[config.backend.device.type]))
    job = new_job("collect", game) | {
        "envs": pack_envs(envs),
        "matches": config.matches,
        "seed": config.seed,
        "skill": asdict(skill),
        "gamma": gamma,
        "agent": agent and pack_agent(agent),
        "provenance": asdict(provenance),
        "folder": str(folder),
        "shards": shards,
        "shard_rows": -(-rows // shards),
    }
    ranks.share(job)
    with closing(_play(job, ranks, envs, config.backend)) as stage:
        for progress in stage:
            yield Progress(rows * progress.done // progress.total, rows, state=dict)
    ranks.gather({})

    paths = [_shard_path(job, number) for number in range(shards)]
    with DataSet(paths[0], game) as first:
        fields = row_fields(game.spec, first.seats, first.slots)
    with new_data_set(path, game.spec, fields, maps.documents(), gamma, provenance) as writer:
        for each in paths:
            with DataSet(each, game) as shard:
                blocks = shard.starts // JOINED_ROWS
                for block in np.unique(blocks):
                    start, sizes = shard.starts[blocks == block][0], shard.lengths[blocks == block]
                    writer.append(shard.read(start, start + sizes.sum(), fields), sizes.tolist())
                    yield Progress(rows, rows, state=dict)
    lost = sum(int(read_text(each.with_suffix(".lost"), 100)) for each in paths)
    shutil.rmtree(folder, ignore_errors=True)
    return Collected(writer.rows, len(writer.lengths), lost)


def work(job: State, ranks: Ranks, game: Source, backend: Backend) -> None:
    if not Path(job["folder"]).is_dir():
        raise SparringError(f"{job['folder']} is not there: put `out` on a disk that all share")
    finish(_play(job, ranks, unpack_envs(job["envs"], game), backend))
    ranks.gather({})


def _play(job: State, ranks: Ranks, envs: EnvFactory, backend: Backend) -> Stage[None]:
    """This rank's shards, but for those that an earlier start finished."""
    numbers, rows = range(ranks.rank, job["shards"], ranks.size), job["shard_rows"]
    provenance, skill = Provenance(**job["provenance"]), SkillConfig(**job["skill"])
    agent = job["agent"] and unpack_agent(job["agent"], envs.spec, backend.device)
    for finished, number in enumerate(numbers):
        path = _shard_path(job, number)
        if (receipt := path.with_suffix(".lost")).is_file() and path.is_file():
            continue
        # No shard has more copies than rows, so no two play the same match.
        config = SimulatorConfig(
            job["matches"], job["seed"], first_match=number * rows, backend=backend
        )
        stage = collect(envs, config, rows, skill, job["gamma"], path, provenance, agent=agent)
        collected = yield from rescaled(stage, finished * rows, len(numbers) * rows)
        write_text(receipt, str(collected.lost_projectiles))


def _shard_path(job: State, number: int) -> Path:
    return Path(job["folder"]) / f"{number}.shard"
