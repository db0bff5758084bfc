"""Pretraining on several ranks. Each reads its own lanes, from the same files."""

from dataclasses import asdict, fields
from pathlib import Path

from sparring.core.devices import Backend
from sparring.core.progress import Stage, State
from sparring.core.source import Source
from sparring.data.corpus import Corpus
from sparring.model.networks.policy import Policy
from sparring.training.distributed.lockstep import follow, lead
from sparring.training.distributed.serialisation import new_job, pack_policy, unpack_policy
from sparring.training.pretrain.schedule import SchedulerConfig
from sparring.training.pretrain.trainer import PretrainingConfig, pretrain
from sparring.training.ranks import Ranks


def pretrain_together(
    ranks: Ranks,
    model: Policy,
    game: Source,
    corpus: Corpus,
    config: PretrainingConfig,
    seed: int,
    resumed: State | None,
) -> Stage[None]:
    def part(rank: int) -> State | None:
        return resumed and resumed | {"memories": resumed["memories"][rank :: ranks.size]}

    settings = asdict(config)
    job = new_job("pretrain", game) | {
        "paths": [str(path.absolute()) for path in corpus.paths],
        "seed": seed,
        "config": {field.name: settings[field.name] for field in fields(PretrainingConfig)},
        "model": pack_policy(model),
    }
    jobs = (job | {"resumed": part(rank)} for rank in ranks.others)
    return lead(ranks, jobs, pretrain(model, game, corpus, config, seed, part(0), ranks))


def work(job: State, ranks: Ranks, game: Source, backend: Backend) -> None:
    scheduler = SchedulerConfig(**job["config"]["scheduler"])
    config = PretrainingConfig(**job["config"] | {"scheduler": scheduler})
    model = unpack_policy(job["model"], game.spec, backend.device)
    with Corpus([Path(path) for path in job["paths"]], game) as corpus:
        follow(ranks, pretrain(model, game, corpus, config, job["seed"], job["resumed"], ranks))
