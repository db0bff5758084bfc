"""mode=dashboard: one HTML page of a training run, or of several."""

from sparring.analysis.dashboard_page import Dashboard
from sparring.analysis.dashboard_runs import choose_runs, spec_of
from sparring.config.modes import MAX_RUNS
from sparring.core.files import check_writable, user_path, write_text
from sparring.core.plain_text import plain
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    def say(text: str) -> None:
        context.say(plain(text))

    config, out = context.config, context.out
    folders = choose_runs(out, config.dashboard.runs or (), config.group, config.game, say)
    if len(folders) > MAX_RUNS:
        say(f"of {len(folders)} training runs, the page shows the newest {MAX_RUNS}")
        folders = folders[-MAX_RUNS:]
    beside = folders[0] if len(folders) == 1 else out / "runs"
    page = user_path(config.dashboard.page) if config.dashboard.page else beside / "dashboard.html"
    check_writable(page)
    dashboard = Dashboard(out, folders, spec_of(folders[0]))
    for problem in (problem for each in dashboard.runs for problem in each.problems):
        say(problem)
    write_text(page, dashboard.html())
    ids = [folder.name for folder in folders]
    context.report.update(page=str(page.absolute()), runs=ids, problems=dashboard.problems)
    if len(folders) > 1:
        context.report.update(dashboard.comparison.report())
    say(f"runs: {', '.join(ids)}\npage: {page}")
