"""mode=models: list the registry's generations, show one, or compare several."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any

from sparring.agents.agent import find_weights, name_of
from sparring.agents.ratings import ANCHOR, ANCHOR_ELO, Tally, head_to_head
from sparring.agents.registry import ID, Generation, Registry
from sparring.agents.standings import best_of, lineage_of, ratings_of
from sparring.config.compose import load_config
from sparring.core.commands import shell_command
from sparring.core.plain_text import table
from sparring.errors import SparringError
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline.context import Context

# The settings that have a say in what training makes.
TRAINING_KEYS = ("seed", "device", "environment", "collect", "world_model", "train", "league")
FOLDED_KEYS = ("train.rl.tuned", "train.rl.recipe")  # what they gave is under train.rl
WHOLE_KEYS = ("train.rl.opponents",)  # one of its keys alone would change the default mix


def run(context: Context) -> None:
    settings, catalogue = context.config.models, Catalogue(context)
    if settings.show:
        _show(context, catalogue, catalogue.find(settings.show, "models.show"))
    elif settings.compare:
        chosen = [catalogue.find(name, "models.compare") for name in settings.compare]
        if len({generation.id for generation in chosen}) < len(chosen):
            ids = ", ".join(generation.id for generation in chosen)
            raise SparringError(f"models.compare names a generation twice: it comes to {ids}")
        _compare(context, catalogue, chosen)
    else:
        _list(context, catalogue)


class Catalogue:
    """The registry, as it was read once."""

    def __init__(self, context: Context) -> None:
        self._spec, self._out = context.game.spec, context.out
        self.registry = Registry(self._out, self._spec)
        self.generations = self.registry.generations()
        self.ratings, self.best = ratings_of(self.registry), best_of(self.registry)

    def find(self, name: str, key: str) -> Generation:
        """By id, or by any other name of its weights."""
        by_id, found = {g.id: g for g in self.generations}, name.lower()
        if found not in by_id and found not in self._spec.scripted:
            found = name_of(find_weights(name, self._spec, self._out, key), self._spec, self._out)
        if found not in by_id:
            why = (
                "has a damaged or missing record"
                if ID.fullmatch(found)
                else "is not in the registry"
            )
            raise SparringError(f"{key}={name}: {found} {why}; mode=models lists what is")
        return by_id[found]

    def results(self, generation: Generation) -> dict[str, Tally]:
        """By opponent, with the matches that later generations played against it."""
        pairs = head_to_head(self.registry.tallies(generation.conditions))
        return {second: tally for (first, second), tally in pairs.items() if first == generation.id}

    def facts(self, generation: Generation) -> dict[str, str]:
        rating = self.ratings.get(generation.id)
        return {
            "parent": generation.parent or "-",
            "steps": f"{generation.steps:,}",
            "verdict": generation.verdict.replace("_", " ") + ", best" * (generation == self.best),
            "Elo": str(rating) if rating else "unrated",
            "conditions": str(generation.conditions),
            "policy": generation.policy_type,
            "seed": str(generation.seed),
            "run": generation.run,
            "time": generation.time,
        }

    def fields(self, generation: Generation) -> dict[str, Any]:
        rating = self.ratings.get(generation.id)
        own = {name: value for name, value in vars(generation).items() if name != "config"}
        return own | {
            "results": [asdict(tally) for tally in self.results(generation).values()],
            "conditions": generation.conditions._asdict(),
            "rating": asdict(rating) if rating else None,
            "challenge": generation.challenge and asdict(generation.challenge),
            "best": generation == self.best,
            "weights": str(self.registry.path(generation.id).absolute()),
        }


def _list(context: Context, catalogue: Catalogue) -> None:
    generations, best = catalogue.generations, catalogue.best
    unrecorded = dict.fromkeys(catalogue.registry.unrecorded(), "its record is missing")
    context.report.update(
        generations=[catalogue.fields(generation) for generation in generations],
        best=best.id if best else None,
        damaged=catalogue.registry.damaged | unrecorded,
    )
    for name, cause in unrecorded.items():
        context.say(f"{name} is left out, since {cause}: its weights still play by that id")
    if not generations:
        context.say(f"there are no generations in {catalogue.registry.folder}")
        context.suggest("mode=train")
        return
    mixed = len({generation.conditions for generation in generations}) > 1
    columns = ["steps", "verdict", "Elo", *["conditions"] * mixed, "parent"]
    rows = [[g.id, *map(catalogue.facts(g).__getitem__, columns)] for g in generations]
    context.say(table([["id", *columns], *rows]))
    context.say(f"Elo has its 95% interval, and {ANCHOR} is {ANCHOR_ELO:.0f}")
    if mixed:
        context.say("ratings under different conditions cannot be compared")
    if len(catalogue.ratings) < len(generations):
        context.say(f"unrated: no chain of recorded matches links it to {ANCHOR}")
    context.suggest("mode=models", f"models.show={(best or generations[-1]).id}")


def _show(context: Context, catalogue: Catalogue, generation: Generation) -> None:
    lineage = lineage_of(generation, catalogue.generations)
    fields, overrides = catalogue.fields(generation), _overrides(context.config.game, generation)
    context.report.update(fields, lineage=lineage, overrides=overrides, config=generation.config)
    facts = catalogue.facts(generation) | {
        "lineage": " < ".join((generation.id, *lineage)),
        "challenge": generation.challenge.reason if generation.challenge else "-",
        "weights": fields["weights"],
        "settings": shell_command(*overrides) or "the defaults",
    }
    context.say(table([["id", generation.id], *map(list, facts.items())]))
    rows = [["against", "wins-draws-losses", "win rate", "kills-deaths"]]
    for name, t in catalogue.results(generation).items():
        rows.append([name, _score(t), f"{t.wins / t.matches:.1%}", f"{t.kills}-{t.other_kills}"])
    context.say(f"\n{table(rows)}" if rows[1:] else "\nit has no recorded matches")
    context.suggest("mode=evaluate", f"team1={generation.id}", f"team2={ANCHOR}")


def _compare(context: Context, catalogue: Catalogue, chosen: list[Generation]) -> None:
    ids = [generation.id for generation in chosen]
    facts, results = list(map(catalogue.facts, chosen)), list(map(catalogue.results, chosen))
    settings = [dict(_settings(generation.config)) for generation in chosen]
    differences = {
        key: [each.get(key) for each in settings]
        for key in dict.fromkeys(key for each in settings for key in each)
        if any(each.get(key) != settings[0].get(key) for each in settings)
    }
    conditions = {generation.conditions for generation in chosen}
    pairs = head_to_head(tally for each in conditions for tally in catalogue.registry.tallies(each))
    met = [pairs[pair] for pair in combinations(ids, 2) if pair in pairs]
    context.report.update(
        generations=[catalogue.fields(generation) for generation in chosen],
        head_to_head=[asdict(tally) for tally in met],
        differences=differences,
    )

    rows = [["", *ids]]
    rows += [[name, *(each[name] for each in facts)] for name in facts[0]]
    for name in dict.fromkeys(name for each in results for name in each):
        rows.append([f"against {name}", *(_score(each.get(name)) for each in results)])
    rows += [[key, *map(_spelt, values)] for key, values in differences.items()]
    context.say(table(rows))
    context.say("results are wins-draws-losses" + "; no setting differs" * (not differences))
    for tally in met:
        context.say(f"head to head: {tally.first} {_score(tally)} {tally.second}")
    if not met:
        context.say("head to head: no matches are recorded")
    if len(conditions) > 1:
        context.say("ratings under different conditions cannot be compared")
    context.suggest("mode=evaluate", f"agents=[{','.join(ids)},{ANCHOR}]")


def _overrides(game: str, generation: Generation) -> list[str]:
    """The command line that turns the game's defaults into the generation's config."""
    settings = dict(_settings(generation.config))
    rl = generation.config.get("train", {}).get("rl", {})
    # Other defaults follow from these two.
    leading = {f"train.rl.{key}": rl.get(key) for key in ("policy_type", "recipe")}
    given = [f"{key}={name}" for key, name in leading.items() if name and name != WorldModel.kind]
    defaults = dict(_settings(asdict(load_config("config", [f"game={game}", *given]))))
    changed = (key for key, value in settings.items() if value != defaults.get(key))
    return given + [f"{key}={_spelt(settings[key])}" for key in changed]


def _settings(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        key = f"{prefix}{name}"
        if key.partition(".")[0] not in TRAINING_KEYS or key in FOLDED_KEYS:
            continue
        if isinstance(value, dict) and key not in WHOLE_KEYS:
            yield from _settings(value, f"{key}.")
        else:
            yield key, value


def _spelt(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_spelt(each)}' for key, each in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def _score(tally: Tally | None) -> str:
    return tally.score if tally else "-"
