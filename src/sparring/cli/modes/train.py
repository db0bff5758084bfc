"""mode=train, and the modes that are one of its stages. Each ends with the command to try next."""

from contextlib import suppress
from pathlib import Path

from sparring.agents.agent import find_weights, name_of
from sparring.agents.registry import Registry
from sparring.core.commands import shell_command
from sparring.data.latest import latest_data_set
from sparring.errors import SparringError
from sparring.games.interface import GameSpec
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context
from sparring.pipeline.training import train
from sparring.sources.godot.source import GodotSource


def run(context: Context) -> None:
    data, pretrained, generation = train(context)
    config, spec = context.config, context.source.spec
    network = config.train.rl.pretrained_type
    own = [f"train.rl.policy_type={network}"] * (network != WorldModel.kind)
    if generation:
        name = _name(context, "most_recent_rl", Registry(context.out, spec).path(generation.id))
        against = [f"team2={config.team2}", "matches=1000"] * context.has_winner
        context.suggest("mode=dashboard", f"dashboard.runs={context.run_name}")
        if context.report.get("imagined_steps") and context.source.is_outside:
            context.suggest("mode=eval_wm")
        context.suggest("mode=levels", f"team1={name}")
        context.suggest("mode=evaluate", f"team1={name}", *against)
        if isinstance(context.source, GodotSource):
            context.suggest("mode=export", f"team1={name}")
    elif pretrained:
        name = _name(context, "most_recent_bc", pretrained)
        predicts = isinstance(spec, GameSpec) and spec.has_transitions and not own
        if config.mode == "train_wm" and predicts and config.world_model.state_weight:
            context.suggest("mode=eval_wm", *[f"eval_wm.model={name}"] * (name == str(pretrained)))
        else:
            start = [f"train.rl.start={name}"] * (name == str(pretrained))
            context.suggest("train.run_rl=true", *own, *start)
    elif data:
        is_latest = data == latest_data_set(context.out, spec.name)
        context.suggest("mode=train_wm", *own, *[f"world_model.data={data}"] * (not is_latest))
    else:
        context.say(
            f"next: uv run tools/analyze_lr_test.py {shell_command(context.journal.folder)}"
        )


def _name(context: Context, recent: str, weights: Path) -> str:
    """The `recent` name if it means these weights, or else their own, with a line that says why."""
    spec, out = context.source.spec, context.out
    with suppress(SparringError):  # another run's weights are gone, which is no fault of this one
        if (meant := find_weights(recent, spec, out, recent)) == weights:
            return recent
        if context.config.smoke_test:
            context.say(f"this is a smoke test, so {recent} is still {name_of(meant, spec, out)}")
    return name_of(weights, spec, out)
