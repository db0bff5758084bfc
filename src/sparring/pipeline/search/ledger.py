"""A sweep on disk: what it searches, and each trial so far."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparring.core.files import read_text, write_json
from sparring.errors import SparringError
from sparring.runs.resume import differences
from sparring.runs.run_state import new_run_name

FORMAT = {"format": "sparring sweep", "format_version": 1}
FILE, MAX_BYTES = "sweep.json", 64 << 20
RUNNING, FINISHED, PRUNED, FAILED = "running", "finished", "pruned", "failed"


@dataclass
class Trial:
    number: int
    settings: dict[str, str]  # as on the command line
    state: str = RUNNING
    score: float | None = None  # the mean over its seeds
    curve: dict[str, float] = field(default_factory=dict)  # what pruning goes by, at each look
    runs: list[str] = field(default_factory=list)
    weights: str | None = None  # of its first seed
    seconds: float = 0.0
    error: str | None = None


@dataclass
class Ledger:
    folder: Path
    group: str
    config: dict[str, Any]  # of training, before a trial's changes
    search: dict[str, Any]  # whatever else decides the trials, by its key
    trials: list[Trial] = field(default_factory=list)

    def save(self) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_json(self.folder / FILE, FORMAT | fields)

    def differences(self, config: dict[str, Any], search: dict[str, Any]) -> list[str]:
        own = [f"{key} differs" for key in search if search[key] != self.search.get(key)]
        return differences(self.config, config) or own


def read_ledger(folder: Path) -> Ledger:
    try:
        fields = json.loads(read_text(folder / FILE, MAX_BYTES))
        if any(fields.pop(key) != value for key, value in FORMAT.items()):
            raise ValueError("another format")
        trials = [Trial(**each) for each in fields.pop("trials")]
        return Ledger(folder, **fields, trials=trials)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SparringError(
            f"{folder / FILE} is damaged, or from a newer Sparring: delete its folder, "
            "or leave out resume"
        ) from error


def find_ledger(
    out: Path, resume: str | bool, config: dict[str, Any], search: dict[str, Any]
) -> Ledger:
    """The newest sweep that `resume` may mean and that has these settings, or a new one."""
    search, refusal, group = json.loads(json.dumps(search)), None, config["group"]
    for path in sorted(out.glob(f"sweeps/*/{FILE}"), reverse=True) if resume else ():
        ledger = read_ledger(path.parent)
        if resume is True:
            meant = ledger.config["game"] == config["game"] and group in (None, ledger.group)
        else:
            meant = resume in (path.parent.name, ledger.group)
        if meant and not (found := ledger.differences(config, search)):
            return ledger
        if meant and not refusal:
            refusal = f"cannot resume {ledger.group}: {'; '.join(found)}"
    if refusal:
        raise SparringError(f"{refusal}. Give it the same settings, or leave out resume")
    if isinstance(resume, str):
        raise SparringError(f"resume={resume}: there is no such sweep in {out / 'sweeps'}")
    name = new_run_name()
    return Ledger(out / "sweeps" / name, group or f"sweep-{name}", config, search)
