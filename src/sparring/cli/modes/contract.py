"""mode=contract: test that a game keeps the promises that the rest of Sparring relies on."""

from sparring.contract.suite import FAILED, OK, SKIPPED, run_checks
from sparring.contract.trial import Trial
from sparring.core.devices import Backend
from sparring.core.files import user_path
from sparring.errors import SparringError
from sparring.pipeline.context import Context


def run(context: Context) -> None:
    config, trial = context.config, Trial(context.game, context.environment)
    traces = user_path(config.traces) if config.traces else None
    context.announce()
    context.say("the first run after an edit compiles the game's kernels three times over")
    checks: dict[str, dict[str, str]] = {OK: {}, FAILED: {}, SKIPPED: {}}
    for name, verdict, words in run_checks(trial, Backend.on(context.device), traces):
        checks[verdict][name] = words
        context.say(f"{verdict:7} {name}: {words}")
    context.report.update(passed=list(checks[OK]), failed=checks[FAILED], skipped=checks[SKIPPED])
    if checks[FAILED]:
        raise SparringError(f"game={config.game} breaks the contract: {', '.join(checks[FAILED])}")
