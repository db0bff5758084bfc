"""mode=collect: a small data set of expert play."""

import functools
from dataclasses import asdict, replace
from pathlib import Path

import torch

import sparring
from sparring.config.schema import CollectionSize
from sparring.core.devices import CPU
from sparring.core.files import link
from sparring.data.latest import latest_data_set
from sparring.data.layout import data_path
from sparring.data.reuse import find_identical, fingerprint_of, reuse, write_receipt
from sparring.errors import SparringError
from sparring.games.simulator import KernelSimulator
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.pipeline.machine import Demand, check_fits, collection_bytes
from sparring.training.collect.collection import Collected, collect, plan_waves
from sparring.training.distributed.collection import collect_together

COLLECTING_PACKAGES = ("kernels", "games", "data", "training/collect", "training/distributed")


def run(context: Context, size: CollectionSize | None = None) -> None:
    context.announce()
    chosen = size or context.config.collect.small
    path = context.journal.once("collect", lambda: collect_data(context, chosen))
    suggest_pretraining(context, path)


def suggest_pretraining(context: Context, path: Path) -> None:
    is_latest = path == latest_data_set(context.out, context.config.game)
    context.suggest("mode=train_wm", *[f"world_model.data={path}"] * (not is_latest))


def collect_data(context: Context, size: CollectionSize) -> Path:
    config, path = context.config, data_path(context.out, context.run_name)
    rows = config.collect.rows or size.rows
    _check_fits(context, size, rows)
    fingerprint, watched = _fingerprint(context, size, rows), config.collect.render_mode != "none"
    if not watched and (found := find_identical(context.out, fingerprint)):
        context.say(f"collect: reusing {found[0]}, which has the same settings and code")
        reuse(found[0], path)
        collected = Collected(**found[1])
    else:
        collected = _play(context, size, rows, path)
        write_receipt(path, fingerprint, vars(collected))
    context.log.write("collect", collected.rows, vars(collected))
    context.say(
        f"data: {path} ({collected.rows:,} rows, {collected.matches:,} matches, "
        f"{path.stat().st_size >> 20:,} MiB)"
    )
    _link_latest(context, path)
    if collected.lost_projectiles:
        context.say(f"{collected.lost_projectiles:,} projectiles found no free slot and were lost")
    context.report.update(path=str(path.absolute()), rows=collected.rows)
    return path


def _play(context: Context, size: CollectionSize, rows: int, path: Path) -> Collected:
    job = (
        context.training_envs,
        context.batch("collect", size.matches),
        rows,
        context.config.collect.skill,
        context.config.train.rl.gamma,
        path,
        context.provenance,
    )
    with showing.spectator(context) as watch:
        if context.ranks.others:
            stage = collect_together(context.ranks, *job)
        else:
            stage = collect(*job, context.journal.resumed("collect"), watch)
        return context.follow("collect", "rows", stage)


def _fingerprint(context: Context, size: CollectionSize, rows: int) -> str:
    """The code counts too, since a game's author edits its rules without raising their version."""
    config, game, maps = context.config, context.game, context.training_maps
    simulator = game.simulator(context.environment, maps, context.batch("collect", 1))
    assert isinstance(simulator, KernelSimulator)
    settings = {
        "game": repr(game.spec),
        "rules": simulator.rules_digest,
        "environment": asdict(replace(context.environment, maps=[])),
        "maps": maps.documents(),
        "seed": config.seed,
        "size": [rows, size.matches],
        "skill": asdict(config.collect.skill),
        "gamma": config.train.rl.gamma,
        "devices": [context.device.type, context.ranks.size],
        "smoke_test": config.smoke_test,
    }
    folders = [game.folder(), *(Path(sparring.__file__).parent / n for n in COLLECTING_PACKAGES)]
    return fingerprint_of(settings, (p for each in folders for p in sorted(each.glob("*.py"))))


def _link_latest(context: Context, path: Path) -> None:
    """The link is for other programs. Sparring itself looks at the runs' own files."""
    if context.config.smoke_test and latest_data_set(context.out, None) != path:
        return
    try:
        link(path, data_path(context.out))
    except SparringError as error:
        context.say(f"`latest` is left as it was: {error}")


def _check_fits(context: Context, size: CollectionSize, rows: int) -> None:
    game, batch = context.game, context.batch("collect", size.matches)
    waves = plan_waves(context.training_envs, batch)
    key = f"collect.{'small' if context.config.mode == 'collect' else 'massive'}.matches"

    def needed(device: torch.device, matches: int) -> int:
        copies = waves.copies(matches, rows, batch.backend.cuda)
        ranks = context.ranks.size // context.memories
        return ranks * collection_bytes(game.spec, waves, device, copies)

    others = "environment.match_seconds or environment.max_ships"
    check_fits(
        *(
            Demand(key, size.matches, functools.partial(needed, device), device, others)
            for device in (context.device, CPU.device)
        )
    )
