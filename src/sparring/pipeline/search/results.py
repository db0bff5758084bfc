"""What a sweep tells: its trials as a table, and the best settings as a command and a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from sparring.config.changes import Override
from sparring.config.compose import Job, to_yaml
from sparring.config.modes import SweepSettings
from sparring.config.space import Choices, Space
from sparring.core.commands import sparring_command
from sparring.core.files import write_text
from sparring.core.plain_text import plain, table
from sparring.pipeline.display import clock
from sparring.pipeline.search.ledger import FINISHED, Ledger, Trial
from sparring.runs.comparison import shown
from sparring.runs.settings import under

BEST = "best.yaml"
OF_THE_SWEEP = ("mode", "sweep", "resume", "report", "group", "name")


def opening(ledger: Ledger, space: Space, settings: SweepSettings) -> str:
    way = "lowest" if ledger.search["sweep.minimize"] else "highest"
    done = f", resuming with {len(ledger.trials)} begun" * bool(ledger.trials)
    lines = [
        f"{ledger.group}: up to {settings.trials} trials of {ledger.config['game']}, for the {way} "
        f"{ledger.search['sweep.metric']}{done}"
    ]
    for key, each in space.items():
        scale = "choice" if isinstance(each, Choices) else "log" if each.log else "interval"
        lines.append(f"  {key}: {scale}({','.join(each.extremes)})")
    return "\n".join(lines)


def outcome(trial: Trial, metric: str) -> str:
    what = trial.state if trial.score is None else shown(metric, trial.score)
    settings = " ".join(f"{key}={text}" for key, text in _short(trial.settings).items())
    given, error = " (as given)" * (not trial.number), f"\n  {trial.error}" * bool(trial.error)
    return f"trial {trial.number}{given}: {what} in {clock(trial.seconds)}, with {settings}{error}"


def ranked(ledger: Ledger) -> list[Trial]:
    """The best first, and of equal ones the earliest. Then those that got furthest."""
    sign = 1 if ledger.search["sweep.minimize"] else -1
    return sorted(
        ledger.trials,
        key=lambda t: (1, -len(t.curve)) if t.score is None else (0, sign * t.score),
    )


def conclude(
    ledger: Ledger,
    command: tuple[str, Sequence[Override]],
    job_with: Callable[[Mapping[str, str]], Job],
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Shows the trials, writes the best settings, and gives the report."""
    trials, metric = ranked(ledger), ledger.search["sweep.metric"]
    report = {"group": ledger.group, "folder": str(ledger.folder.absolute()), "metric": metric}
    report |= {"trials": list(map(asdict, ledger.trials)), "best": None}
    if not trials:
        return report
    rows = [["trial", "score", *_short(trials[0].settings), "time"]]
    for each in trials:
        score = each.state if each.score is None else shown(metric, each.score)
        number = f"{each.number}{' (as given)' * (not each.number)}"
        rows.append([number, score, *each.settings.values(), clock(each.seconds)])
    say(f"\n{table(rows)}\n")
    if (best := trials[0]).state != FINISHED:
        return report
    changes, path = best.settings if best.number else {}, ledger.folder / BEST
    write_text(path, to_yaml(job_with(changes).config))
    name, overrides = command
    words = ["--config-name", name] * (name != "config")
    words += [w for w in map(str, overrides) if not under(_key(w), *OF_THE_SWEEP)]
    words += [f"{key}={text}" for key, text in changes.items()]
    words += ["mode=train"] * (name != "config")  # the file may have the sweep's own
    unused = max(ledger.search["sweep.seeds"]) + 1
    again = ["-m", "--config-name", str(path), f"seed=range({unused},{unused + 3})"]
    lines = [
        f"the best is trial {best.number}: {sparring_command(*words)}",
        f"its settings: {path}",
        f"its weights: {best.weights}",
        "the best of many scores is partly luck, so try it with other seeds",
        f"next: {sparring_command(*again)}",
    ]
    say(plain("\n".join(lines)))
    return report | {"best": asdict(best) | {"config": str(path.absolute()), "arguments": words}}


def _key(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def _short(settings: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix("train.rl."): text for key, text in settings.items()}
