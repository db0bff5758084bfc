"""Judges a world model by how far its closed-loop predictions stray from recorded matches."""

from pathlib import Path

from sparring.agents.agent import NEWEST, PRETRAINED, find_weights, model_path
from sparring.agents.most_recent import most_recent
from sparring.analysis.forecast_page import errors_table, forecast_page, report_fields
from sparring.analysis.rollout_page import distances, roll_out_windows, rollout_page
from sparring.core.devices import CPU
from sparring.core.files import check_writable, user_path, write_json, write_text
from sparring.core.plain_text import table
from sparring.errors import SparringError
from sparring.evaluation.closed_loop import MODEL, WHOLE, score
from sparring.model.networks.policy import Policy
from sparring.model.networks.world_model import WorldModel
from sparring.model.predictor.file import KIND, is_predictor, load_predictor
from sparring.model.weights import load_policy
from sparring.pipeline.context import Context
from sparring.pipeline.imagining import few_copies
from sparring.pipeline.judging import describe_maps
from sparring.pipeline.machine import Demand, check_fits
from sparring.training.imagination.forecasts import forecast, real_steps
from sparring.training.imagination.starts import MOST_STARTS
from sparring.training.ppo.rollout import ITSELF, Opponent


def roll_forward(context: Context) -> None:
    settings, name = context.config.eval_wm, context.config.eval_wm.model
    if context.source.is_outside or is_predictor(user_path(name)):
        _forecast(context, _predictor_named(context, name))
        return
    spec = context.game.spec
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
    chosen = _chosen_page(context)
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


def _chosen_page(context: Context) -> Path | None:
    if given := context.config.eval_wm.page:
        check_writable(user_path(given))
    return user_path(given) if given else None


def _predictor_named(context: Context, name: str) -> Path:
    if NEWEST.get(name.lower()) != PRETRAINED:
        return user_path(name)
    folder = model_path(context.out, context.source.spec.name, KIND, "").parent
    if (newest := most_recent(folder, None)) is None:
        raise SparringError(
            f"there is no world model of game={context.config.game} in {folder}: "
            "a run with train.rl.source=imagined makes one"
        )
    return newest


def _forecast(context: Context, weights: Path) -> None:
    """Of the model that imagination trains in, on new episodes of team1."""
    config, envs, chosen = context.config, context.held_out_envs, _chosen_page(context)
    predictor = load_predictor(weights, envs.spec, envs.seats).to(context.device)
    if not isinstance(policy := (bot := context.agent(config.team1, "team1")).policy, Policy):
        raise SparringError(f"team1={config.team1} must be a bot's weights, to play the episodes")
    meets = envs.has_winner and not envs.source.is_outside
    opponents = [Opponent(context.agent(config.team2, "team2") if meets else ITSELF, 1)]
    context.announce()
    settings, copies = config.eval_wm, few_copies(envs, config.train.rl.matches)
    decisions = max(2 * settings.steps, min(settings.windows, MOST_STARTS) // copies)
    playing = context.batch("evaluate", copies), config.train.rl.ppo(), decisions
    steps = context.follow("play", "decisions", real_steps(policy, envs, opponents, *playing))
    stage = forecast(predictor, steps, settings.windows, settings.steps)
    found = context.follow("roll out", "windows", stage)
    page = chosen or context.journal.folder / "eval_wm.html"
    write_text(page, forecast_page(found, envs.spec.name, str(weights), bot.name))
    context.report.update(report_fields(found), weights=str(weights), page=str(page.absolute()))
    write_json(context.journal.folder / "summary.json", context.report)
    headings, rows = errors_table(found)
    context.say(f"{weights}, on new episodes of {bot.name}, in standard deviations:")
    context.say(f"{table([headings, *rows])}\npage: {page}")
