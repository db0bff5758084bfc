"""mode=train_wm: pretrain the world model on a data set."""

from pathlib import Path

from sparring.agents.agent import PRETRAINED, model_path
from sparring.data.layout import data_path
from sparring.data.reader import DataSet
from sparring.files import user_path
from sparring.model.world_model import WorldModel
from sparring.modes.context import Context
from sparring.modes.machine import check_fits, seat_bytes
from sparring.training.keeper import keep_weights
from sparring.training.pretraining import pretrain


def run(context: Context) -> None:
    context.announce()
    pretrain_model(context, None)
    context.suggest("mode=evaluate", "team1=most_recent_bc", "team2=chaser")


def pretrain_model(context: Context, collected: Path | None) -> Path:
    """`collected` is this run's own data set, if it made one."""
    settings, game = context.config.world_model, context.game
    source = user_path(settings.data) if settings.data else collected or data_path(context.out)
    size = settings.model(on_gpu=context.device.type == "cuda")
    path = model_path(context.out, game.spec.name, PRETRAINED, context.run_name)
    metrics: dict[str, float] = {}
    with DataSet(source, game) as data:
        needed = (
            settings.lanes * settings.segment * data.seats * seat_bytes(game.spec, data.seats, size)
        )
        check_fits("world_model.lanes, .segment, .width and .blocks", needed, context.device)
        model = WorldModel(game.spec, size).to(context.device)
        stage = pretrain(model, game, data, settings, context.config.seed)
        stage = keep_weights(stage, model, path, context.provenance)
        context.follow("pretrain", "rows", stage, lambda progress: metrics.update(progress.metrics))
    matched = ", ".join(
        f"{head.name} {1 - metrics[f'val_error_{head.name}']:.0%}"
        for head in game.spec.heads
        if f"val_error_{head.name}" in metrics
    )
    context.say(f"on held-out matches: loss {metrics['val_loss']:.3f}; expert matched on {matched}")
    context.say(f"world model: {path} ({sum(p.numel() for p in model.parameters()):,} parameters)")
    context.report.update(weights=str(path.absolute()), val_loss=metrics["val_loss"])
    return path
