"""The stage that writes a data set of demonstrations, or finds one that is just the same."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from sparring.agents.agent import Agent
from sparring.config.schema import Config
from sparring.core.devices import CPU
from sparring.core.files import link
from sparring.core.vec_env import VecEnv
from sparring.data.latest import latest_data_set
from sparring.data.layout import data_path
from sparring.data.reuse import find_identical, fingerprint_of, reuse, write_receipt
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.live.interface import Wire
from sparring.pipeline.machine import Demand, check_fits, collection_bytes
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.training.collect.collection import Collected, SkillConfig, collect, plan_waves
from sparring.training.collect.watching import collect_watched
from sparring.training.distributed.collection import collect_together

AGENT = "collect.agent"
COLLECTING_PACKAGES = ("kernels", "games", "data", "training/collect", "training/distributed")

Watch = Callable[[VecEnv], Callable[[], None]]


@dataclass(frozen=True)
class Collection:
    rows: int
    matches: int
    matches_key: str
    agent: str | None
    skill: SkillConfig
    gamma: float
    smoke_test: bool

    @classmethod
    def of(cls, config: Config) -> "Collection":
        own, name = config.collect, "small" if config.mode == "collect" else "massive"
        size, gamma = getattr(own, name), config.train.rl.gamma
        rows, key = own.rows or size.rows, f"collect.{name}.matches"
        return cls(rows, size.matches, key, own.agent, own.skill, gamma, config.smoke_test)


def collect_data(run: Run, setup: StageSetup, job: Collection, watch: Watch | None = None) -> Path:
    path = data_path(setup.out, run.journal.name)
    run.pin_maps(setup)
    check_collection_fits(setup, job)
    agent = run.pinned_agent(setup, job.agent, AGENT) if job.agent else None
    fingerprint = _fingerprint(setup, job, agent)
    if fingerprint and not watch and (found := find_identical(setup.out, fingerprint)):
        run.say(f"collect: reusing {found[0]}, which has the same settings and code")
        reuse(found[0], path)
        collected = Collected(**found[1])
    else:
        envs, batch = setup.training_envs, setup.batch("collect", job.matches)
        asked = envs, batch, job.rows, job.skill, job.gamma, path, run.journal.provenance
        if setup.ranks.others:
            stage = collect_together(setup.ranks, *asked, agent)
        else:
            stage = collect(*asked, run.journal.resumed("collect"), watch, agent)
        collected = run.follow("collect", "rows", stage)
        if fingerprint:
            write_receipt(path, fingerprint, vars(collected))
    return _announce(run, setup, job, path, collected)


def watch_server(run: Run, setup: StageSetup, job: Collection, wire: Wire, url: str) -> Path:
    """Record what others play there."""
    if job.agent or setup.ranks.others:
        raise SparringError(
            "with live.url, one process records others' play: "
            "leave out collect.agent and cluster.workers"
        )
    path, journal = data_path(setup.out, run.journal.name), run.journal
    run.say(f"watching {url}, {wire.reach(url)}, from the next game that starts")
    seen = setup.training_envs, wire.watch(url, setup.environment.max_ships), job.rows, job.gamma
    stage = collect_watched(*seen, path, journal.provenance, journal.resumed("collect"))
    return _announce(run, setup, job, path, run.follow("collect", "rows", stage))


def _announce(
    run: Run, setup: StageSetup, job: Collection, path: Path, collected: Collected
) -> Path:
    run.journal.log.write("collect", collected.rows, vars(collected))
    run.say(
        f"data: {path} ({collected.rows:,} rows, {collected.matches:,} matches, "
        f"{path.stat().st_size >> 20:,} MiB)"
    )
    # The link is for other programs. Sparring itself looks at the runs' own files.
    if not job.smoke_test or latest_data_set(setup.out, None) == path:
        try:
            link(path, data_path(setup.out))
        except SparringError as error:
            run.say(f"`latest` is left as it was: {error}")
    if collected.lost_projectiles:
        run.say(f"{collected.lost_projectiles:,} projectiles found no free slot and were lost")
    run.report.update(path=str(path.absolute()), rows=collected.rows)
    return path


def check_collection_fits(setup: StageSetup, job: Collection) -> None:
    source, batch = setup.source, setup.batch("collect", job.matches)
    waves = plan_waves(setup.training_envs, batch)

    def needed(device: torch.device, matches: int) -> int:
        copies = waves.copies(min(matches, source.most_copies), job.rows, batch.backend.cuda)
        ranks = setup.ranks.size // setup.memories
        return ranks * collection_bytes(source.spec, waves, device, copies)

    others = "environment.match_seconds or environment.max_ships"
    check_fits(
        *(
            Demand(job.matches_key, job.matches, functools.partial(needed, device), device, others)
            for device in (setup.device, CPU.device)
        )
    )


def _fingerprint(setup: StageSetup, job: Collection, agent: Agent | None) -> str | None:
    """The code counts too, since a game's author edits its rules without raising their version.

    So there is none where the code is not Sparring's to read: another's game, or a bot's network.
    """
    game, maps = setup.source, setup.training_maps
    if not isinstance(game, Game) or (agent and agent.policy):
        return None
    simulator = game.simulator(setup.environment, maps, setup.batch("collect", 1))
    settings = {
        "game": repr(game.spec),
        "rules": simulator.rules_digest,
        "environment": asdict(replace(setup.environment, maps=[])),
        "maps": maps.documents(),
        "seed": setup.seed,
        "size": [job.rows, job.matches],
        "skill": asdict(job.skill),
        "gamma": job.gamma,
        "devices": [setup.device.type, setup.ranks.size],
        "smoke_test": job.smoke_test,
    }
    folders = [game.folder(), *(Path(__file__).parents[1] / n for n in COLLECTING_PACKAGES)]
    return fingerprint_of(settings, (p for each in folders for p in sorted(each.glob("*.py"))))
