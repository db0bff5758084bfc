"""The stage that pretrains a network on data sets, or sweeps its learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparring.agents.agent import PRETRAINED, model_path
from sparring.config.stages import WorldModelSettings
from sparring.core.progress import Stage
from sparring.core.spaces import Head
from sparring.data.corpus import Corpus
from sparring.data.demonstrations import convert
from sparring.data.latest import lasting_name
from sparring.data.sources import find_data_sets
from sparring.model.networks.policy import Policy
from sparring.model.networks.registry import new_policy
from sparring.pipeline.machine import Demand, check_fits, pretraining_bytes
from sparring.pipeline.run import Run
from sparring.pipeline.setup import StageSetup
from sparring.training.distributed.pretraining import pretrain_together
from sparring.training.keeper import keep_weights


def pretrain_model(
    run: Run, setup: StageSetup, settings: WorldModelSettings, network: str, collected: Path | None
) -> Path | None:
    """`collected` is this run's own data set, if it made one.

    A range test ends on ruined weights, so it saves none.
    """
    spec, journal = setup.source.spec, run.journal
    path = model_path(setup.out, spec.name, PRETRAINED, journal.name)
    metrics: dict[str, float] = {}
    with _pretraining(run, setup, settings, network, collected) as (model, stage):
        if not settings.scheduler.is_range_test:
            resumed = journal.resumed("pretrain")
            stage = keep_weights(stage, model, path, journal.provenance, resumed=resumed)
        run.follow("pretrain", "rows", stage, lambda progress: metrics.update(progress.metrics))
    if settings.scheduler.is_range_test:
        run.say(f"range test: {journal.folder} (it saves no model)")
        run.report.update(run=str(journal.folder.absolute()))
        return None
    teacher = settings.clone or "expert"
    matched = ", ".join(
        f"{head.name} {1 - metrics[f'val_error_{head.name}']:.0%}"
        for head in spec.heads
        if isinstance(head, Head) and f"val_error_{head.name}" in metrics
    )
    matched = matched and f"; {teacher} matched on {matched}"
    run.say(f"on held-out matches: loss {metrics['val_loss']:.3f}{matched}")
    if "val_action_error" in metrics:
        run.say(f"  all of its action is matched {1 - metrics['val_action_error']:.1%}")
        run.report.update(actions_matched=1 - metrics["val_action_error"])
    if "val_action_error_on_change" in metrics:
        share = 1 - metrics["val_action_error_on_change"]
        run.say(
            f"  where {settings.clone or 'the expert'} changes its action, "
            f"all of it is matched {share:.1%}"
        )
    if "val_rollout_error_px" in metrics:
        run.say(f"  closed-loop rollouts are {metrics['val_rollout_error_px']:.1f} px off")
    count = sum(each.numel() for each in model.parameters())
    run.say(f"{network.replace('_', ' ')}: {path} ({count:,} parameters)")
    run.report.update(weights=str(path.absolute()), val_loss=metrics["val_loss"])
    return path


def check_pretraining_fits(setup: StageSetup, settings: WorldModelSettings, seats: int) -> None:
    device = setup.device
    shape = setup.source.spec, seats, settings.model(device.type == "cuda"), settings.segment

    def needed(lanes: int) -> int:
        return pretraining_bytes(*shape, -(-lanes // setup.memories))

    others = "world_model.segment, .width or .blocks"
    check_fits(
        Demand("world_model.lanes", settings.lanes, needed, device, others, setup.ranks.size)
    )


def data_sets(run: Run, setup: StageSetup, names: list[str], collected: Path | None) -> list[Path]:
    """Those that are named, or else the run's own, or else the game's latest."""
    spec, own = setup.source.spec, [collected] if collected and not names else []
    paths = run.journal.pinned(
        "world_model.data",
        lambda: own or map(lasting_name, find_data_sets(names, setup.out, spec.name)),
    )
    for at, path in enumerate(paths := list(paths)):
        if path.suffix.lower() == ".json":
            paths[at] = run.journal.folder / f"demonstrations-{at}.h5"
            convert(path, spec, paths[at], run.journal.provenance)
    return paths


@contextmanager
def _pretraining(
    run: Run, setup: StageSetup, settings: WorldModelSettings, network: str, collected: Path | None
) -> Iterator[tuple[Policy, Stage[None]]]:
    """A new model, and the stage that trains it, once the data has been found sound."""
    game, names, resumed = setup.source, settings.sources(), run.journal.resumed("pretrain")
    own, size = collected and not names, settings.model(on_gpu=setup.device.type == "cuda")
    with Corpus(data_sets(run, setup, names, collected), game) as corpus:
        check_pretraining_fits(setup, settings, corpus.seats)
        corpus.split(settings.validation_share, settings.clone)
        if not own and resumed is None:
            run.follow("check data", "rows", corpus.verify())
        model = new_policy(network, game.spec, size).to(setup.backend.device)
        stage = pretrain_together(setup.ranks, model, game, corpus, settings, setup.seed, resumed)
        yield model, stage
