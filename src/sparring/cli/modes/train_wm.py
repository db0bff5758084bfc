"""mode=train_wm: pretrain the world model, or sweep its learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring.agents.agent import PRETRAINED, find_weights, model_path, name_of
from sparring.core.commands import shell_command
from sparring.core.progress import Stage
from sparring.data.corpus import Corpus
from sparring.data.latest import lasting_name
from sparring.data.sources import find_data_sets
from sparring.errors import SparringError
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context
from sparring.pipeline.machine import Demand, check_fits, pretraining_bytes
from sparring.training.distributed.pretraining import pretrain_together
from sparring.training.keeper import keep_weights


def run(context: Context) -> None:
    context.announce()
    if context.config.world_model.scheduler.is_range_test:
        context.journal.once("pretrain", lambda: _sweep(context))
    else:
        path = context.journal.once("pretrain", lambda: pretrain_model(context, None))
        name = name_to_suggest(context, "most_recent_bc", path)
        if context.config.world_model.state_weight:
            context.suggest("mode=eval_wm", *[f"eval_wm.model={name}"] * (name == str(path)))
        else:
            context.suggest("mode=evaluate", f"team1={name}", "team2=chaser")


def name_to_suggest(context: Context, recent: str, weights: Path) -> str:
    """The `recent` name if it means these weights, or else their own, with a line that says why."""
    spec, out = context.game.spec, context.out
    with suppress(SparringError):  # another run's weights are gone, which is no fault of this one
        if (meant := find_weights(recent, spec, out, recent)) == weights:
            return recent
        if context.config.smoke_test:
            context.say(f"this is a smoke test, so {recent} is still {name_of(meant, spec, out)}")
    return name_of(weights, spec, out)


def pretrain_model(context: Context, collected: Path | None) -> Path:
    """`collected` is this run's own data set, if it made one."""
    spec = context.game.spec
    path = model_path(context.out, spec.name, PRETRAINED, context.run_name)
    metrics: dict[str, float] = {}
    with _pretraining(context, collected) as (model, stage):
        resumed = context.journal.resumed("pretrain")
        stage = keep_weights(stage, model, path, context.provenance, resumed=resumed)
        context.follow("pretrain", "rows", stage, lambda progress: metrics.update(progress.metrics))
    matched = ", ".join(
        f"{head.name} {1 - metrics[f'val_error_{head.name}']:.0%}"
        for head in spec.heads
        if f"val_error_{head.name}" in metrics
    )
    context.say(f"on held-out matches: loss {metrics['val_loss']:.3f}; expert matched on {matched}")
    if "val_action_error_on_change" in metrics:
        share = 1 - metrics["val_action_error_on_change"]
        context.say(f"  where the expert changes its action, all of it is matched {share:.1%}")
    if "val_rollout_error_px" in metrics:
        context.say(f"  closed-loop rollouts are {metrics['val_rollout_error_px']:.1f} px off")
    context.say(f"world model: {path} ({sum(p.numel() for p in model.parameters()):,} parameters)")
    context.report.update(weights=str(path.absolute()), val_loss=metrics["val_loss"])
    return path


def check_pretraining_fits(context: Context, seats: int) -> None:
    settings, device = context.config.world_model, context.device
    shape = context.game.spec, seats, settings.model(device.type == "cuda"), settings.segment

    def needed(lanes: int) -> int:
        return pretraining_bytes(*shape, -(-lanes // context.memories))

    others = "world_model.segment, .width or .blocks"
    least = context.ranks.size
    check_fits(Demand("world_model.lanes", settings.lanes, needed, device, others, least))


def _sweep(context: Context) -> None:
    """It ends on ruined weights, so it saves none."""
    with _pretraining(context, None) as (_, stage):
        context.follow("pretrain", "rows", stage)
    context.say(f"range test: {context.log.folder} (it saves no model)")
    context.say(f"next: uv run tools/analyze_lr_test.py {shell_command(context.log.folder)}")
    context.report.update(run=str(context.log.folder.absolute()))


@contextmanager
def _pretraining(
    context: Context, collected: Path | None
) -> Iterator[tuple[WorldModel, Stage[None]]]:
    """A new model, and the stage that trains it, once the data has been found sound."""
    settings, game = context.config.world_model, context.game
    names, resumed = settings.sources(), context.journal.resumed("pretrain")
    own = [collected] if collected and not names else []
    paths = context.journal.pinned(
        "world_model.data",
        lambda: own or map(lasting_name, find_data_sets(names, context.out, game.spec.name)),
    )
    size = settings.model(on_gpu=context.device.type == "cuda")
    with Corpus(paths, game) as corpus:
        check_pretraining_fits(context, corpus.seats)
        corpus.split(settings.validation_share)
        if not own and resumed is None:
            context.follow("check data", "rows", corpus.verify())
        model = WorldModel(game.spec, size).to(context.backend.device)
        seed = context.config.seed
        yield model, pretrain_together(context.ranks, model, game, corpus, settings, seed, resumed)
