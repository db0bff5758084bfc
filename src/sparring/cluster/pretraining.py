"""Pretraining on several ranks. Each reads its own lanes, from the same files."""

from dataclasses import asdict, fields
from pathlib import Path

from sparring.cluster.lockstep import follow, lead
from sparring.cluster.parcels import pack_policy, unpack_policy
from sparring.data.corpus import Corpus
from sparring.games.interface import Game
from sparring.kernels.launch import Backend
from sparring.model.fused import precision
from sparring.model.world_model import WorldModel
from sparring.progress import Stage, State
from sparring.training.pretraining import PretrainingConfig, pretrain
from sparring.training.ranks import Ranks
from sparring.training.schedule import SchedulerConfig


def pretrain_together(
    ranks: Ranks,
    model: WorldModel,
    game: Game,
    corpus: Corpus,
    config: PretrainingConfig,
    seed: int,
    resumed: State | None,
) -> Stage[None]:
    def part(rank: int) -> State | None:
        return resumed and resumed | {"memories": resumed["memories"][rank :: ranks.size]}

    settings = asdict(config)
    job = {
        "kind": "pretrain",
        "game": game.spec.name,
        "precision": precision(),
        "paths": [str(path.absolute()) for path in corpus.paths],
        "seed": seed,
        "config": {field.name: settings[field.name] for field in fields(PretrainingConfig)},
        "model": pack_policy(model),
    }
    jobs = (job | {"resumed": part(rank)} for rank in ranks.others)
    return lead(ranks, jobs, pretrain(model, game, corpus, config, seed, part(0), ranks))


def work(job: State, ranks: Ranks, game: Game, backend: Backend) -> None:
    scheduler = SchedulerConfig(**job["config"]["scheduler"])
    config = PretrainingConfig(**job["config"] | {"scheduler": scheduler})
    model = unpack_policy(job["model"], game.spec, backend.device)
    assert isinstance(model, WorldModel)
    with Corpus([Path(path) for path in job["paths"]], game) as corpus:
        follow(ranks, pretrain(model, game, corpus, config, job["seed"], job["resumed"], ranks))
