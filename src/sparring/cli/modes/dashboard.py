"""mode=dashboard: one HTML page of a training run, or of several."""

from pathlib import Path

from sparring.agents.registry import Registry
from sparring.analysis.dashboard_page import dashboard_page
from sparring.analysis.run_history import read_history
from sparring.config.schema import MAX_RUNS
from sparring.core.files import check_writable, user_path, write_text
from sparring.core.plain_text import plain
from sparring.errors import SparringError
from sparring.pipeline.context import Context
from sparring.runs.run_state import find_run, run_folders, saved_config

ALL, KEY = "all", "dashboard.runs"
TRAINING_MODES = ("train", "train_wm")
POINTS, POINTS_OF_ALL_RUNS = 400, 2000  # the most in a curve, and in a plot


def run(context: Context) -> None:
    spec, given = context.game.spec, context.config.dashboard.page
    folders = sorted(_chosen(context))
    beside = folders[0] if len(folders) == 1 else context.out / "runs"
    page = user_path(given) if given else beside / "dashboard.html"
    check_writable(page)
    points = min(POINTS, POINTS_OF_ALL_RUNS // len(folders) // 2 * 2)
    runs, registry = [read_history(each, points) for each in folders], Registry(context.out, spec)
    problems = [problem for each in runs for problem in each.problems]
    for problem in problems:
        context.say(plain(problem))
    registry.generations()  # which warns of its own damaged records
    problems += registry.damaged.values()
    write_text(page, dashboard_page(runs, spec, registry, problems))
    names = [each.name for each in runs]
    context.report.update(page=str(page.absolute()), runs=names, problems=problems)
    context.say(plain(f"runs: {', '.join(names)}\npage: {page}"))


def _chosen(context: Context) -> set[Path]:
    names, game = context.config.dashboard.runs, context.config.game
    if names and [name.lower() for name in names] != [ALL]:
        return {_named(context, name) for name in names}
    found, other_games = [], set()
    for folder in run_folders(context.out):
        config = saved_config(folder)
        if not config:
            context.say(plain(f"{folder.name} is left out: its config.yaml cannot be read"))
        elif config.get("mode") in TRAINING_MODES and config.get("game") != game:
            other_games.add(f"game={config.get('game')}")
        elif config.get("mode") in TRAINING_MODES:
            if not names:
                return {folder}
            found.append(folder)
    if not found:
        way_out = (
            f"try {' or '.join(sorted(other_games))}" if other_games else "mode=train makes one"
        )
        raise SparringError(
            f"there is no training run of {game} in {context.out / 'runs'}: {way_out}"
        )
    if len(found) > MAX_RUNS:
        context.say(f"of {len(found)} training runs, the page shows the newest {MAX_RUNS}")
    return set(found[:MAX_RUNS])


def _named(context: Context, name: str) -> Path:
    folder = find_run(context.out, name, KEY)
    if not (config := saved_config(folder)):
        raise SparringError(f"{KEY}={name}: its config.yaml cannot be read")
    if (mode := config.get("mode")) not in TRAINING_MODES:
        raise SparringError(f"{KEY}={name} is a run of mode={mode}, which has no dashboard")
    if (game := config.get("game")) != context.config.game:
        raise SparringError(
            f"{KEY}={name} is a run of {game}, and a page has one game: add game={game}"
        )
    return folder
