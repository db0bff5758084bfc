"""The generations that PPO has made of one game's bot: for each, its weights and a record.

A generation exists once its record does, and never changes. So readers need no lock.
"""

import json
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from sparring.agents.ratings import Tally
from sparring.core.files import is_number, read_text, remove, write_json, writing
from sparring.core.provenance import Provenance, check_stamp
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.model.networks.policy import Policy
from sparring.model.weights import save_policy

FORMAT_VERSION = 1
PROMOTED, KEPT, ROLLED_BACK = VERDICTS = "promoted", "kept", "rolled_back"
ID = re.compile(r"ppo_gen_([0-9]{3,9})")
MAX_RECORD_BYTES = 16 << 20
MAX_COUNT = 10**9  # of one tally


class Conditions(NamedTuple):
    """Results are comparable only under the same: short matches, for one, are mostly draws."""

    seats: int
    match_seconds: float

    def __str__(self) -> str:
        return f"{self.seats} player{'s' * (self.seats != 1)}, {self.match_seconds:g} s"


@dataclass(frozen=True)
class Challenge:
    """A generation's bid to be `best`."""

    won: bool
    reason: str
    unseen: Sequence[str] = ()  # the ids whose records could not be read then


@dataclass(frozen=True)
class Generation:
    id: str
    run: str
    number: int  # within the run
    parent: str | None  # an id, or the path of other weights
    steps: int
    verdict: str
    policy_type: str
    seed: int
    time: str  # ISO 8601, in UTC
    results: tuple[Tally, ...]
    config: dict[str, Any]
    challenge: Challenge | None = None
    returns: dict[str, Any] | None = None  # the fields of a Returns, in a game with no winner

    @property
    def conditions(self) -> Conditions:
        environment = self.config.get("environment", {})
        return Conditions(environment.get("max_ships", 0), environment.get("match_seconds", 0))


class Registry:
    def __init__(self, out: Path, spec: EnvSpec) -> None:
        self.folder, self.spec = out / "models" / spec.name / "registry", spec
        self.damaged: dict[str, str] = {}  # by id, why `generations` left it out
        self._read: dict[str, Generation] = {}

    def add(
        self,
        policy: Policy,
        provenance: Provenance,
        *,
        run: str,
        number: int,
        parent: str | None,
        steps: int,
        verdict: str,
        results: Sequence[Tally],
        challenge: Callable[[], Challenge] | None = None,
        returns: dict[str, Any] | None = None,
    ) -> Generation:
        """In `results`, "" stands for the new generation. A resumed run gets its old one back.

        `challenge` is called under the lock, so that `best` cannot change while it is played.
        """
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        with writing(self.folder), FileLock(self.folder / ".lock", fallback_to_soft=False):
            if known := self.find(run, number):
                return known
            for leftover in self.folder.glob(".ppo_gen_*.tmp"):  # of a writer that was killed
                remove(leftover)
            # Any file under an id keeps it taken, since weights may outlive their record.
            name = f"ppo_gen_{max(self._ids(), default=-1) + 1:03}"
            generation = Generation(
                name,
                run,
                number,
                parent,
                steps,
                verdict,
                policy.kind,
                provenance.seed,
                datetime.now(UTC).isoformat(timespec="seconds"),
                tuple(replace(t, first=t.first or name, second=t.second or name) for t in results),
                json.loads(provenance.config),
                replace(challenge(), unseen=[*self.damaged, *self.unrecorded()])
                if challenge
                else None,
                json.loads(json.dumps(returns)),  # as it will be read back, to equal that
            )
            _check(generation)
            stamp = {
                "format": "sparring generation",
                "format_version": FORMAT_VERSION,
                "game": provenance.game,
                "rules_version": provenance.rules_version,
            }
            save_policy(policy, self.folder / f"{name}.safetensors", provenance, steps)
            write_json(self.folder / f"{name}.json", stamp | asdict(generation))
        return generation

    def find(self, run: str, number: int) -> Generation | None:
        return next((g for g in self.generations() if (g.run, g.number) == (run, number)), None)

    def generations(self) -> list[Generation]:
        """Oldest first. A record that cannot be read is left out, with a warning."""
        names = [name for _, name in sorted(self._ids("*.json").items())]
        for name in names:
            if name in self._read or name in self.damaged:
                continue
            try:
                self._read[name] = self._read_record(name)
            except SparringError as error:
                self.damaged[name] = str(error)
                print(f"warning: {name} is left out: {error}", file=sys.stderr)
        return [self._read[name] for name in names if name in self._read]

    def path(self, name: str) -> Path:
        """The weights of the generation with this id."""
        weights = self.folder / f"{name}.safetensors"
        if not (ID.fullmatch(name) and (weights.exists() or weights.with_suffix(".json").exists())):
            ids = self._ids()
            held = f"its newest is {ids[max(ids)]}" if ids else "it is empty"
            raise SparringError(f"{name} is not in {self.folder}: {held}")
        return weights

    def unrecorded(self) -> list[str]:
        """The ids that have weights and no record."""
        recorded = self._ids("*.json")
        return [name for n, name in sorted(self._ids("*.safetensors").items()) if n not in recorded]

    def tallies(self, conditions: Conditions | None = None) -> list[Tally]:
        """Every result under `conditions`, by default those of the newest generation."""
        generations = self.generations()
        if conditions is None and generations:
            conditions = generations[-1].conditions
        # Runs of one seed play the very same matches between scripted levels. Count them once.
        found: dict[tuple[int, Tally], list[Tally]] = {}
        for generation in generations:
            if generation.conditions == conditions:
                for tally in generation.results:
                    found[generation.seed, tally] = [tally] * generation.results.count(tally)
        return [tally for same in found.values() for tally in same]

    def _ids(self, pattern: str = "*") -> dict[int, str]:
        matches = (ID.fullmatch(path.stem) for path in self.folder.glob(pattern))
        return {int(match[1]): match[0] for match in matches if match}

    def _read_record(self, name: str) -> Generation:
        path, spec = self.folder / f"{name}.json", self.spec
        try:
            record = json.loads(read_text(path, MAX_RECORD_BYTES))
            check_stamp(path, record, "generation", FORMAT_VERSION, spec.name, spec.rules_version)
            record["results"] = tuple(Tally(**tally) for tally in record["results"])
            bid = record.get("challenge")
            record["challenge"] = None if bid is None else Challenge(**bid)
            record.setdefault("returns", None)
            generation = Generation(**{f.name: record[f.name] for f in fields(Generation)})
            _check(generation)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise SparringError(f"{path} is damaged ({type(error).__name__}: {error})") from error
        if generation.id != name:
            raise SparringError(f"{path} is the record of {generation.id!r}")
        return generation


def _check(g: Generation) -> None:
    texts = [g.run, g.parent or "", g.policy_type, g.time]
    texts += [g.challenge.reason, *g.challenge.unseen] if g.challenge else []
    texts += [name for tally in g.results for name in (tally.first, tally.second)]
    counts = [n for t in g.results for n in (t.wins, t.draws, t.losses, t.kills, t.other_kills)]
    figures = [*g.conditions]
    if g.returns is not None:
        low, high = g.returns["return_interval"] or (0, 0)
        figures += [g.returns["episodes"], g.returns["mean_return"], low, high]
    if not (
        g.verdict in VERDICTS
        and (g.challenge is None or isinstance(g.challenge.won, bool))
        and all(isinstance(text, str) for text in texts)
        and all(isinstance(n, int) for n in (g.number, g.steps, g.seed))
        and all(isinstance(n, int) and 0 <= n <= MAX_COUNT for n in counts)
        and all(map(is_number, figures))
    ):
        raise ValueError("a field has the wrong type or is out of range")
