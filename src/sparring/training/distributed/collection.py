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
from sparring.core.source import EnvFactory, EnvironmentConfig, Maps, Source
from sparring.core.vec_env import SimulatorConfig
from sparring.data.layout import row_fields
from sparring.data.reader import DataSet
from sparring.data.writer import new_data_set
from sparring.errors import SparringError
from sparring.model.layers.triton_scan import precision
from sparring.training.collect.collection import (
    Collected,
    SkillConfig,
    check_demonstrator,
    check_space,
    collect,
)
from sparring.training.distributed.serialisation import pack_agent, unpack_agent
from sparring.training.ranks import Ranks

SHARD_ROWS = {"cpu": 250_000, "cuda": 2_000_000}  # at most; a kill loses those under way
JOINED_ROWS = 4096  # about, at once


def collect_together(
    ranks: Ranks,
    envs: EnvFactory,
    batch: SimulatorConfig,
    rows: int,
    skill: SkillConfig,
    gamma: float,
    path: Path,
    provenance: Provenance,
    agent: Agent | None = None,
) -> Stage[Collected]:
    game, environment, maps = envs.source, envs.environment, envs.maps
    check_demonstrator(game.spec, agent)
    folder = path.absolute().with_name(f".{path.name}.ranks")
    if not folder.exists():  # the shards, and then the file that joins them
        check_space(path, rows, row_fields(game.spec, environment.max_ships, slots=0), copies=2)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    shards = ranks.size * -(-rows // (ranks.size * SHARD_ROWS[batch.backend.device.type]))
    job = {
        "kind": "collect",
        "game": game.spec.name,
        "precision": precision(),
        "maps": maps.documents(),
        "environment": asdict(environment),
        "matches": batch.matches,
        "seed": batch.seed,
        "skill": asdict(skill),
        "gamma": gamma,
        "agent": agent and pack_agent(agent),
        "provenance": asdict(provenance),
        "folder": str(folder),
        "shards": shards,
        "shard_rows": -(-rows // shards),
    }
    ranks.share(job)
    with closing(_play(job, ranks, game, maps, batch.backend)) as stage:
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
                    start, lengths = (
                        shard.starts[blocks == block][0],
                        shard.lengths[blocks == block],
                    )
                    writer.append(
                        shard.read(start, start + lengths.sum(), fields), lengths.tolist()
                    )
                    yield Progress(rows, rows, state=dict)
    lost = sum(int(read_text(each.with_suffix(".lost"), 100)) for each in paths)
    shutil.rmtree(folder, ignore_errors=True)
    return Collected(writer.rows, len(writer.lengths), lost)


def work(job: State, ranks: Ranks, game: Source, backend: Backend) -> None:
    if not Path(job["folder"]).is_dir():
        raise SparringError(f"{job['folder']} is not there: put `out` on a disk that all share")
    finish(_play(job, ranks, game, game.read_maps(job["maps"], "the leader's maps"), backend))
    ranks.gather({})


def _play(job: State, ranks: Ranks, game: Source, maps: Maps, backend: Backend) -> Stage[None]:
    """This rank's shards, but for those that an earlier start finished."""
    numbers, rows = range(ranks.rank, job["shards"], ranks.size), job["shard_rows"]
    environment, skill = EnvironmentConfig(**job["environment"]), SkillConfig(**job["skill"])
    provenance, envs = Provenance(**job["provenance"]), EnvFactory(game, environment, maps)
    agent = job["agent"] and unpack_agent(job["agent"], game.spec, backend.device)
    for finished, number in enumerate(numbers):
        path = _shard_path(job, number)
        if (receipt := path.with_suffix(".lost")).is_file() and path.is_file():
            continue
        # No shard has more copies than rows, so no two play the same match.
        batch = SimulatorConfig(
            job["matches"], job["seed"], first_match=number * rows, backend=backend
        )
        stage = collect(envs, batch, rows, skill, job["gamma"], path, provenance, agent=agent)
        collected = yield from rescaled(stage, finished * rows, len(numbers) * rows)
        write_text(receipt, str(collected.lost_projectiles))


def _shard_path(job: State, number: int) -> Path:
    return Path(job["folder"]) / f"{number}.shard"
