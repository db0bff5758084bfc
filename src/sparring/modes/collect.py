"""mode=collect: a small data set of expert play."""

import functools
import os
import shutil
from pathlib import Path

import torch

from sparring.cluster.collection import collect_together
from sparring.data.layout import data_path
from sparring.files import replacing
from sparring.kernels.launch import CPU
from sparring.modes import showing
from sparring.modes.context import Context
from sparring.modes.machine import Demand, check_fits, collection_bytes
from sparring.modes.schema import CollectionSize
from sparring.training.collection import collect, plan_waves


def run(context: Context, size: CollectionSize | None = None) -> None:
    context.announce()
    chosen = size or context.config.collect.small
    context.journal.once("collect", lambda: collect_data(context, chosen))
    context.suggest("mode=train_wm")


def collect_data(context: Context, size: CollectionSize) -> Path:
    config, game, environment = context.config, context.game, context.environment
    rows = config.collect.rows or size.rows
    _check_fits(context, size, rows)
    path, latest = data_path(context.out, context.run_name), data_path(context.out)
    job = (
        game,
        environment,
        context.training_maps,
        context.batch("collect", size.matches),
        rows,
        config.collect.skill,
        config.train.rl.gamma,
        path,
        context.provenance,
    )
    with showing.spectator(context) as watch:
        if context.ranks.others:
            stage = collect_together(context.ranks, *job)
        else:
            stage = collect(*job, context.journal.resumed("collect"), watch)
        collected = context.follow("collect", "rows", stage)
    with replacing(latest) as temporary:
        try:
            os.link(path, temporary)  # unlike a symbolic link, this needs no rights on Windows
        except OSError:
            shutil.copyfile(path, temporary)
    context.log.write("collect", collected.rows, vars(collected))
    context.say(
        f"data: {latest} ({collected.rows:,} rows, {collected.matches:,} matches, "
        f"{path.stat().st_size >> 20:,} MiB)"
    )
    if collected.lost_projectiles:
        context.say(f"{collected.lost_projectiles:,} projectiles found no free slot and were lost")
    context.report.update(path=str(latest.absolute()), rows=collected.rows)
    return path


def _check_fits(context: Context, size: CollectionSize, rows: int) -> None:
    game, batch = context.game, context.batch("collect", size.matches)
    waves = plan_waves(game, context.environment, context.training_maps, batch)
    key = f"collect.{'small' if context.config.mode == 'collect' else 'massive'}.matches"

    def needed(device: torch.device, matches: int) -> int:
        lanes = waves.lanes(matches, rows, batch.backend.cuda)
        ranks = context.ranks.size // context.memories
        return ranks * collection_bytes(game.spec, waves, device, lanes)

    others = "environment.match_seconds or environment.max_ships"
    check_fits(
        *(
            Demand(key, size.matches, functools.partial(needed, device), device, others)
            for device in (context.device, CPU.device)
        )
    )
