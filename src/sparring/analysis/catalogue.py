"""A registry's generations as a list, one in full, or several side by side."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from sparring.agents.agent import find_weights, name_of
from sparring.agents.ratings import ANCHOR_ELO, Tally, head_to_head
from sparring.agents.registry import ID, Generation, Registry
from sparring.agents.standings import anchor_of, best_of, lineage_of, outcome_of, ratings_of
from sparring.core.commands import shell_command
from sparring.core.plain_text import plain, table
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.evaluation.results import KILL, plural, point_word
from sparring.runs.comparison import ELO, RETURN, Comparison, SavedRun, filled_columns, shown
from sparring.runs.settings import POLICY_TYPE, RECIPE, RECIPES, Settings, flattened, spelt, under

# The settings of training, whether or not a run had any use for them.
TRAINING_KEYS = ("seed", "device", "environment", "collect", "world_model", "train", "league")
DEFAULT_POLICY = "world_model"
INCOMPARABLE = "ratings under different conditions cannot be compared"

Configure = Callable[[list[str]], Mapping[str, Any]]  # the game's config, with these overrides


class Entry(NamedTuple):
    report: dict[str, Any]
    lines: list[str]  # safe for a terminal


class Catalogue:
    """The registry, as it was read once."""

    def __init__(self, out: Path, spec: EnvSpec) -> None:
        self._spec, self._out, self._registry = spec, out, Registry(out, spec)
        self.generations = self._registry.generations()
        self._ratings, self.best = ratings_of(self._registry), best_of(self._registry)

    def find(self, name: str, key: str) -> Generation:
        """By id, or by any other name of its weights."""
        by_id, found = {g.id: g for g in self.generations}, name.lower()
        if found not in by_id and found not in self._spec.scripted:
            found = name_of(find_weights(name, self._spec, self._out, key), self._spec, self._out)
        if found not in by_id:
            known = ID.fullmatch(found)
            why = "has a damaged or missing record" if known else "is not in the registry"
            raise SparringError(f"{key}={name}: {found} {why}; mode=models lists what is")
        return by_id[found]

    def listing(self, group: str | None) -> Entry:
        listed = [g for g in self.generations if group in (None, g.config.get("group"))]
        unrecorded = dict.fromkeys(self._registry.unrecorded(), "its record is missing")
        report = {
            "generations": list(map(self._fields, listed)),
            "best": self.best and self.best.id,
            "damaged": self._registry.damaged | unrecorded,
        }
        lines = [
            f"{name} is left out, since {cause}: its weights still play by that id"
            for name, cause in unrecorded.items()
        ]
        if not listed:
            which = f" of group={group}" if group else ""
            absent = f"there are no generations{which} in {self._registry.folder}"
            others = sorted(set(self._out.glob("models/*/registry")) - {self._registry.folder})
            if others:
                absent += f": {' or '.join(f'game={each.parent.name}' for each in others)} has some"
            return Entry(report, [*lines, plain(absent)])

        runs = {run: self._run(g) for run, g in {g.run: g for g in listed}.items()}
        comparison = Comparison(runs[run] for run in sorted(runs))
        mixed = len({g.conditions for g in listed}) > 1
        columns = ["name", "group", *["seed"] * (len({g.seed for g in listed}) > 1)]
        columns += ["steps", "verdict", "Elo", "return", *["conditions"] * mixed]
        rows = [["id", *columns, *comparison.keys, "parent"]]
        for g in listed:
            facts, settings = self._facts(g), comparison.settings_of(runs[g.run])
            differing = (spelt(settings.get(key, "")) for key in comparison.keys)
            rows.append([g.id, *(facts[name] for name in columns), *differing, facts["parent"]])
        lines += [table(filled_columns(rows)), *self._notes(listed), *[INCOMPARABLE] * mixed]
        if comparison.has_means:
            lines += ["", comparison.table()]
        return Entry(report | comparison.report(), lines)

    def show(self, generation: Generation, configure: Configure) -> Entry:
        lineage, fields = lineage_of(generation, self.generations), self._fields(generation)
        overrides = _overrides(configure, flattened(generation.config))
        facts = self._facts(generation) | {
            "lineage": " < ".join((generation.id, *lineage)),
            "challenge": generation.challenge.reason if generation.challenge else "-",
            "weights": fields["weights"],
            "settings": shell_command(*overrides) or "the defaults",
        }
        lines = [table([["id", generation.id], *([*fact] for fact in facts.items() if fact[1])])]
        word = point_word(self._spec)
        points = "kills-deaths" if word == KILL else f"{plural(word or 'point')} for-against"
        rows = [["against", "wins-draws-losses", "win rate", points]]
        for name, t in self._results(generation).items():
            rows.append([name, t.score, f"{t.wins / t.matches:.1%}", f"{t.kills}-{t.other_kills}"])
        if not generation.returns:
            lines += ["", table(rows) if rows[1:] else "it has no recorded matches"]
        more = {"lineage": lineage, "overrides": overrides, "config": generation.config}
        return Entry(fields | more, lines)

    def compare(self, chosen: list[Generation]) -> Entry:
        ids = [generation.id for generation in chosen]
        if len(set(ids)) < len(ids):
            raise SparringError(
                f"models.compare names a generation twice: it comes to {', '.join(ids)}"
            )
        runs = [SavedRun(g.id, g.config, {}) for g in chosen]
        keys = ["seed"] * (len({run.seed for run in runs}) > 1) + Comparison(runs).keys
        settings = [run.settings | {"seed": run.seed} for run in runs]
        conditions = {generation.conditions for generation in chosen}
        pairs = head_to_head(tally for each in conditions for tally in self._registry.tallies(each))
        met = [pairs[pair] for pair in combinations(ids, 2) if pair in pairs]
        report = {
            "generations": list(map(self._fields, chosen)),
            "head_to_head": list(map(asdict, met)),
            "differences": {key: [each.get(key) for each in settings] for key in keys},
        }

        facts, results = list(map(self._facts, chosen)), list(map(self._results, chosen))
        rows = [["", *ids], *([name, *(each[name] for each in facts)] for name in facts[0])]
        for name in dict.fromkeys(name for each in results for name in each):
            rows.append([f"against {name}", *(r[name].score if name in r else "" for r in results)])
        for key in (key for key in keys if key not in facts[0]):
            rows.append([key, *(spelt(each.get(key, "")) for each in settings)])
        lines = [table([[row[0], *(c or "-" for c in row[1:])] for row in rows if any(row[1:])])]
        lines += ["no setting differs"] * (not keys)
        if not all(generation.returns for generation in chosen):
            scores = [f"{t.first} {t.score} {t.second}" for t in met] or ["no matches are recorded"]
            lines += ["results are wins-draws-losses", *(f"head to head: {s}" for s in scores)]
        return Entry(report, lines + [INCOMPARABLE] * (len(conditions) > 1))

    def _notes(self, listed: list[Generation]) -> list[str]:
        """On what the figures mean."""
        if not (played := [g for g in listed if not g.returns]):
            return ["a return is the mean over episodes, with its 95% interval"]
        kinds = dict.fromkeys(g.conditions for g in played)
        anchors = " or ".join(dict.fromkeys(anchor_of(self._registry, kind) for kind in kinds))
        notes = [f"Elo has its 95% interval, and {anchors} is {ANCHOR_ELO:.0f}"]
        if any(g.id not in self._ratings for g in played):
            notes.append(f"unrated: no chain of recorded matches links it to {anchors}")
        return notes

    def _run(self, own: Generation) -> SavedRun:
        """The run that made a generation, with the figures of that run's result."""
        outcome = outcome_of(own.run, self.generations) or own
        rating, results = self._ratings.get(outcome.id), self._results(outcome)
        report = {
            ELO: rating and rating.elo,
            "simulated": {
                name: {"win_rate": tally.wins / tally.matches}
                for name, tally in results.items()
                if not ID.fullmatch(name)
            },
        }
        finished = own.number + 1 >= own.config.get("league", {}).get("generations", 0)
        config = own.config | {"seed": own.seed}
        return SavedRun(own.run, config, report | (outcome.returns or {}) if finished else {})

    def _results(self, generation: Generation) -> dict[str, Tally]:
        """By opponent, with the matches that later generations played against it."""
        pairs = head_to_head(self._registry.tallies(generation.conditions))
        return {second: tally for (first, second), tally in pairs.items() if first == generation.id}

    def _facts(self, generation: Generation) -> dict[str, str]:
        """One that does not apply is empty."""
        run, returns = SavedRun(generation.run, generation.config, {}), generation.returns
        return {
            "name": run.name or "",
            "group": run.group or "",
            "parent": generation.parent or "-",
            "steps": f"{generation.steps:,}",
            "verdict": generation.verdict.replace("_", " ") + ", best" * (generation == self.best),
            "Elo": "" if returns else str(self._ratings.get(generation.id, "unrated")),
            "return": shown(RETURN, returns[RETURN], returns["return_interval"]) if returns else "",
            "conditions": str(generation.conditions),
            "policy": generation.policy_type,
            "seed": str(generation.seed),
            "run": generation.run,
            "time": generation.time,
        }

    def _fields(self, generation: Generation) -> dict[str, Any]:
        rating = self._ratings.get(generation.id)
        own = {name: value for name, value in vars(generation).items() if name != "config"}
        return own | {
            **{key: generation.config.get(key) for key in ("name", "group")},
            "results": list(map(asdict, self._results(generation).values())),
            "conditions": generation.conditions._asdict(),
            "rating": rating and asdict(rating),
            "challenge": generation.challenge and asdict(generation.challenge),
            "best": generation == self.best,
            "weights": str(self._registry.path(generation.id).absolute()),
        }


def _overrides(configure: Configure, settings: Settings) -> list[str]:
    """The command line that turns the game's defaults into these settings."""
    # Other defaults follow from these two.
    leading = (key for key in (POLICY_TYPE, RECIPE) if settings.get(key))
    given = [f"{key}={settings[key]}" for key in leading if settings[key] != DEFAULT_POLICY]
    defaults = flattened(configure(given))
    return given + [
        f"{key}={spelt(value)}"
        for key, value in settings.items()
        if under(key, *TRAINING_KEYS) and not under(key, RECIPES, RECIPE)
        if value != defaults.get(key)
    ]
