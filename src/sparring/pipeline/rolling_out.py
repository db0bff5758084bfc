"""Judges a world model by how far its closed-loop predictions stray from recorded matches."""

from sparring.agents.agent import find_weights
from sparring.analysis.rollout_page import distances, roll_out_windows, rollout_page
from sparring.core.devices import CPU
from sparring.core.files import check_writable, user_path, write_json, write_text
from sparring.core.plain_text import table
from sparring.errors import SparringError
from sparring.evaluation.closed_loop import MODEL, WHOLE, score
from sparring.model.networks.world_model import WorldModel
from sparring.model.weights import load_policy
from sparring.pipeline.context import Context
from sparring.pipeline.judging import describe_maps
from sparring.pipeline.machine import Demand, check_fits


def roll_forward(context: Context) -> None:
    settings, spec = context.config.eval_wm, context.game.spec
    if not spec.has_transitions:
        raise SparringError(
            f"mode=eval_wm needs transitions to roll forward, and game={context.config.game} has "
            "none: judge its bot with mode=evaluate"
        )
    weights = find_weights(settings.model, spec, context.out, "eval_wm.model")
    model = load_policy(weights, spec, context.device)
    if not isinstance(model, WorldModel):
        kind = "an MLP" if model.kind == "mlp" else f"a {model.kind} network"
        raise SparringError(f"{weights} is {kind}, which predicts nothing: give a world model")
    chosen = user_path(settings.page) if settings.page else None
    if chosen:
        check_writable(chosen)
    # The truth and three predictors' errors, each held twice while the parts are joined.
    each = 8 * 4 * settings.steps * context.environment.max_ships * len(spec.player_fields)
    others = "eval_wm.steps or environment.max_ships"
    check_fits(Demand("eval_wm.windows", settings.windows, lambda n: n * each, CPU.device, others))
    context.announce()

    envs, skill = context.held_out_envs, context.config.collect.skill
    config = context.batch("evaluate", settings.windows)
    stage = roll_out_windows(model, envs, config, skill, settings.context, settings.steps)
    rollouts = context.follow("roll out", "windows", stage)
    if not rollouts.counted.any():
        raise SparringError("every window ended at its first step: raise eval_wm.windows")
    result, maps = score(rollouts), describe_maps(context)
    folder = context.journal.folder
    page = chosen or folder / "eval_wm.html"
    write_text(page, rollout_page(rollouts, spec, envs.maps, str(weights), maps, settings.context))
    context.report.update(result.fields(), weights=str(weights), page=str(page.absolute()))
    write_json(folder / "summary.json", context.report)

    headings, rows = distances(result)
    context.say(f"{weights}, on {maps}:\n{table([headings, *rows])}")
    if result.errors[MODEL][WHOLE] >= result.baseline(WHOLE):
        context.say(
            "the model is no better than a baseline: only pretraining, with enough data and a "
            "world_model.state_weight above 0, teaches it to roll forward"
        )
    context.say(f"page: {page}")
