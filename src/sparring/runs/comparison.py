"""Runs side by side: the settings in which they differ, and their results over seeds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Any

from sparring.core.files import is_number
from sparring.core.plain_text import table
from sparring.core.statistics import mean_interval
from sparring.runs.settings import (
    POLICY_TYPE,
    RATE,
    RECIPE,
    RECIPES,
    SCALE_RATE,
    STAGE_FLAGS,
    Settings,
    counts,
    flattened,
    spelt,
    stages,
    under,
)

WIN_RATE, RETURN, ELO = "win_rate", "mean_return", "elo"
# They change the arithmetic. `auto` does not say how, and is no difference.
MACHINE = ("device", "cpu.precision", "gpu.precision", "cluster.workers")
CHOOSE_RECIPE = (POLICY_TYPE, "train.rl.start")


@dataclass(frozen=True)
class SavedRun:
    id: str  # its folder's name
    config: Mapping[str, Any]  # nested, as it was saved
    report: Mapping[str, Any]  # empty until it has a result
    swept: Collection[str] = ()  # keys that set it apart, whether or not they change its weights

    @cached_property
    def all_settings(self) -> Settings:
        return flattened(self.config)

    @cached_property
    def settings(self) -> Settings:
        """Those that can change its result, but for the seed."""
        every = self.all_settings
        kept = {key: every[key] for key in every if counts(key, every) or under(key, *self.swept)}
        kept = {key: value for key, value in kept.items() if key not in ("seed", "name")}
        if every.get("mode") == "train":
            kept |= zip(STAGE_FLAGS, stages(every), strict=True)
        if stages(every).tuning and RECIPE in every:
            kept[RECIPE] = every[RECIPE]
        return kept | {key: every[key] for key in MACHINE if every.get(key, "auto") != "auto"}

    @cached_property
    def results(self) -> dict[str, float]:
        return headline(self.report)

    @property
    def name(self) -> str | None:
        return self.text("name")

    @property
    def group(self) -> str | None:
        return self.text("group")

    @property
    def seed(self) -> int | None:
        return seed if isinstance(seed := self.config.get("seed"), int) else None

    def text(self, key: str) -> str | None:
        return text if isinstance(text := self.config.get(key), str) and text else None


@dataclass(frozen=True)
class Mean:
    """Over seeds."""

    mean: float
    interval: tuple[float, float] | None  # 95%; one seed has none
    seeds: int

    @classmethod
    def of(cls, result: str, values: Sequence[float]) -> "Mean":
        interval = mean_interval(values)
        if interval and WIN_RATE in result:
            interval = max(interval[0], 0.0), min(interval[1], 1.0)
        return cls(fmean(values), interval, len(values))


@dataclass(frozen=True)
class SeedSet:
    """Runs that differ only by seed."""

    runs: tuple[SavedRun, ...]
    settings: Settings  # those in which it differs from other sets

    @property
    def name(self) -> str | None:
        """If its runs share one."""
        return self.runs[0].name if len({run.name for run in self.runs}) == 1 else None

    @property
    def group(self) -> str | None:
        return self.runs[0].group

    @cached_property
    def counted(self) -> list[SavedRun]:
        """One run for each seed, since a repeat is no new sample: the last that has a result."""
        by_seed = {run.seed: run for run in sorted(self.runs, key=lambda run: bool(run.results))}
        return sorted(by_seed.values(), key=lambda run: run.seed or 0)

    @cached_property
    def results(self) -> dict[str, Mean]:
        values = defaultdict(list)
        for run in self.counted:
            for result, value in run.results.items():
                values[result].append(value)
        return {result: Mean.of(result, each) for result, each in values.items()}


class Comparison:
    def __init__(self, runs: Iterable[SavedRun]) -> None:
        """`runs` are oldest first."""
        self.runs = list(runs)
        self.keys = differing_keys(self.runs)
        alike = defaultdict(list)
        for run in self.runs:
            values = (spelt(_sorted(run.settings.get(key))) for key in self.keys)
            alike[run.group, *values].append(run)
        self.sets = [
            SeedSet(tuple(part), self.settings_of(part[-1]))
            for same in alike.values()
            for part in _split_by_name(same)
        ]

    def settings_of(self, run: SavedRun) -> Settings:
        """Its values of the settings that differ, but for those that it has no use for."""
        return {key: run.settings[key] for key in self.keys if key in run.settings}

    @property
    def has_means(self) -> bool:
        """Whether any result is of several seeds."""
        return any(mean.seeds > 1 for each in self.sets for mean in each.results.values())

    def report(self) -> dict[str, Any]:
        """As JSON."""
        sets = [
            {
                "name": each.name,
                "group": each.group,
                "settings": each.settings,
                "runs": [run.id for run in each.runs],
                "seeds": [run.seed for run in each.counted],
                "results": {result: asdict(mean) for result, mean in each.results.items()},
            }
            for each in self.sets
        ]
        return {"differing_settings": self.keys, "over_seeds": sets}

    def rows(self) -> list[list[str]]:
        """The headings, and a row for each set. A column that would be empty is left out."""
        results = dict.fromkeys(result for each in self.sets for result in each.results)
        rows = [["name", "group", *self.keys, "seeds", *map(title, results)]]
        for each in self.sets:
            cells = [each.name or "", each.group or ""]
            cells += [spelt(each.settings[k]) if k in each.settings else "" for k in self.keys]
            cells += [",".join(str(run.seed) for run in each.counted)]
            rows.append(cells + [_figure(each, result) for result in results])
        return filled_columns(rows)

    def table(self) -> str:
        """For a terminal."""
        note = "\neach result is the mean over seeds, with its 95% interval"
        return table(self.rows()) + note * self.has_means


def headline(report: Mapping[str, Any]) -> dict[str, float]:
    """The figures that sum up a mode's report: how its bot played, or else its loss."""
    flat = flattened(report)
    found = {result: flat.get(result) for result in (WIN_RATE, RETURN, ELO)}
    for key, value in flat.items():
        if key.startswith("simulated.") and key.endswith(f".{WIN_RATE}"):
            found[f"{WIN_RATE}_vs_{key.partition('.')[2].rpartition('.')[0]}"] = value
    found[f"live_{WIN_RATE}"] = flat.get(f"live.{WIN_RATE}")
    if not any(map(is_number, found.values())):
        found["val_loss"] = flat.get("val_loss")
    return {result: value for result, value in found.items() if is_number(value)}


def title(result: str) -> str:
    figure, _, opponent = result.partition("_vs_")
    return ("Elo" if figure == ELO else figure.replace("_", " ")) + f" vs {opponent}" * bool(
        opponent
    )


def shown(result: str, value: float | None, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return ""
    form = ".1%" if WIN_RATE in result else ".4g" if abs(value) < 1000 else ".0f"
    return f"{value:{form}}" + (
        f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    )


def filled_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Without the columns that have only a heading, and with a dash in each empty cell."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [[cell or "-" for cell in row] for row in zip(*columns, strict=True)]


def differing_keys(runs: Sequence[SavedRun]) -> list[str]:
    """Those in which some two runs differ of their own accord, in the config's order."""
    distinct = {spelt(run.settings): run for run in runs}.values()
    values = defaultdict(set)
    for run in distinct:
        for key, value in run.settings.items():
            values[key].add(spelt(value))
    return [
        key
        for key in values
        if len(values[key]) > 1 and any(_differ(key, *pair) for pair in combinations(distinct, 2))
    ]


def _differ(key: str, first: SavedRun, second: SavedRun) -> bool:
    ours, theirs = first.settings, second.settings
    if key not in ours or key not in theirs or ours[key] == theirs[key]:
        return False
    if ours.get("game") != theirs.get("game"):  # each has defaults of its own
        return key == "game"
    if key == SCALE_RATE:  # which a given rate turns off
        return ours.get(RATE) == theirs.get(RATE)
    if key == RECIPE:
        return all(ours.get(cause) == theirs.get(cause) for cause in CHOOSE_RECIPE)
    return not (_follows_recipe(key, first, second) and _follows_recipe(key, second, first))


def _follows_recipe(key: str, run: SavedRun, other: SavedRun) -> bool:
    """Whether `other` would have had this run's value, with this run's recipe."""
    recipe = run.settings.get(RECIPE)
    default = f"{RECIPES}.{recipe}.{key.removeprefix('train.rl.')}"
    has_it = default in other.all_settings and other.all_settings[default] == run.settings[key]
    return has_it and recipe != other.settings.get(RECIPE)


def _split_by_name(runs: list[SavedRun]) -> list[list[SavedRun]]:
    """One seed under two names tells of a change that no setting shows, as in a network's code."""
    names_of_seed = Counter(seed for seed, _ in {(run.seed, run.name) for run in runs})
    if max(names_of_seed.values()) == 1:
        return [runs]
    names = dict.fromkeys(run.name for run in runs)
    return [[run for run in runs if run.name == name] for name in names]


def _sorted(value: Any) -> Any:
    return dict(sorted(value.items(), key=str)) if isinstance(value, dict) else value


def _figure(runs: SeedSet, result: str) -> str:
    if (mean := runs.results.get(result)) is None:
        return ""
    lacking = f", {mean.seeds} of {len(runs.counted)} seeds"
    return shown(result, mean.mean, mean.interval) + lacking * (mean.seeds < len(runs.counted))
