"""The agents, replays and runs under `out`.

A request's name is only ever looked up in a listing, so it cannot stand for a path.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparring.agents.agent import (
    CHAMPION,
    FINE_TUNED,
    PRETRAINED,
    Agent,
    champion_path,
    load_agent,
    model_path,
)
from sparring.agents.levels import level_names
from sparring.agents.registry import Registry
from sparring.agents.standings import best_of, ratings_of
from sparring.analysis.dashboard_figures import Panel
from sparring.analysis.dashboard_page import BEHAVIOUR, OPTIMIZATION, PRETRAINING, learning_panels
from sparring.analysis.dashboard_runs import spec_of
from sparring.analysis.run_history import History, MetricCurve, read_history
from sparring.core.source import EnvironmentConfig
from sparring.core.spaces import EnvSpec
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.registry import game_names, load_game
from sparring.live.requests import Json
from sparring.model.weights import trained_steps
from sparring.replays.storage import list_replays, read_header
from sparring.runs.comparison import shown, title
from sparring.runs.listing import Listing
from sparring.runs.run_state import run_folders, saved_config
from sparring.runs.settings import spelt
from sparring.viewer.hud import joined_by_team

Query = Mapping[str, str]

MOST_LISTED = 200  # of replays and of runs, the newest
POINTS = 120  # of a curve
RUN_SETTINGS = ("max_ships", "world_size", "match_seconds", "maps", "max_delay_ticks")
RECORDS = {"league": Panel("Elo", "elo"), "live": Panel("live win rate", "win_rate", True, True)}


class Library:
    def __init__(self, out: Path, game: str, environment: EnvironmentConfig) -> None:
        """`environment` is for the served game. Any other plays with its own defaults."""
        self._out, self._served, self._environment = out, game, environment

    def game(self, query: Query) -> Game:
        names = game_names()  # an outside game is not among them, and has no picture
        return load_game(query.get("game", self._served if self._served in names else names[0]))

    def environment(self, game: Game) -> EnvironmentConfig:
        return self._environment if game.spec.name == self._served else game.default_environment()

    def agents(self, query: Query) -> Json:
        game = self.game(query)
        seats = self.environment(game).max_ships
        listed = {"games": game_names(), "agents": list(self._agents(game))}
        return listed | {
            "game": game.spec.name,
            "has_winner": game.has_winner(seats),
            "teams": game.teams(seats),
        }

    def agent(self, game: Game, name: str) -> Agent:
        if not any(each["name"] == name for each in self._agents(game)):
            raise SparringError(f"{game.spec.name} has no level or generation called {name!r:.80}")
        return load_agent(name, game.spec, self._out)

    def replays(self, _: Query) -> Json:
        return {"replays": [_describe_replay(p) for p in list_replays(self._out)[:MOST_LISTED]]}

    def replay_path(self, name: str) -> Path:
        return _named("replay", name, {path.stem: path for path in list_replays(self._out)})

    def runs(self, _: Query) -> Json:
        listing = Listing(run_folders(self._out)[:MOST_LISTED][::-1])
        games = {run["game"] for run in listing.runs}.intersection(game_names())
        bests = (best_of(Registry(self._out, load_game(name).spec)) for name in games)
        by_run, comparison = {best.run: best.id for best in bests if best}, listing.comparison
        runs = [_in_words(run) | {"best": by_run.get(run["id"])} for run in reversed(listing.runs)]
        return {"runs": runs, "over_seeds": comparison.rows() if comparison.has_means else None}

    def run(self, query: Query) -> Json:
        folder = self._folder(query["name"])
        (facts,), spec = Listing([folder]).runs, spec_of(folder)
        history = read_history(folder, POINTS)
        return _in_words(facts) | {
            "can_play": _is_drawn(facts["game"]),
            "has_weights": self._weights(folder, spec) is not None,
            "problems": [problem for problem in (facts["error"], *history.problems) if problem],
            "curves": list(_curves(history, spec)),
        }

    def learner(self, name: str) -> tuple[Game, EnvironmentConfig, Agent]:
        """A run's newest weights, and the kind of match that it trains on."""
        config = saved_config(folder := self._folder(name))
        if not isinstance(config.get("game"), str):
            raise SparringError(f"The config of the run {name} is damaged")
        game = load_game(config["game"])
        if (path := self._weights(folder, game.spec)) is None:
            raise SparringError(f"The run {name} has saved no weights yet")
        try:
            saved = config.get("environment", {})
            given = {key: saved[key] for key in RUN_SETTINGS if saved.get(key) is not None}
            environment = replace(game.default_environment(), generated_maps=1, **given)
            game.check(environment)
        except (AttributeError, TypeError):
            raise SparringError(f"The config of the run {name} is damaged") from None
        agent = load_agent(str(path), game.spec, self._out)
        stage = "pretrained" if path.parent.name == PRETRAINED else "PPO"
        if (step := read_history(folder, POINTS).league_result_step) is None:
            step = trained_steps(path)
        return game, environment, replace(agent, name=f"{stage} step {step:,}")

    def _agents(self, game: Game) -> Iterator[Json]:
        if champion_path(game.spec).is_file():
            yield {"kind": "Shipped", "name": CHAMPION}
        for name in level_names(self._out, game.spec.name):
            yield {"kind": "Difficulty", "name": name}
        registry = Registry(self._out, game.spec)
        ratings, best = ratings_of(registry), best_of(registry)
        for name in (generation.id for generation in reversed(registry.generations())):
            elo = round(ratings[name].elo) if name in ratings else None
            is_best = best is not None and name == best.id
            yield {"kind": "Generations", "name": name, "elo": elo, "best": is_best}
        yield from ({"kind": "Levels", "name": name} for name in game.spec.scripted)

    def _folder(self, name: str) -> Path:
        return _named("run", name, {each.name: each for each in run_folders(self._out)})

    def _weights(self, folder: Path, spec: EnvSpec) -> Path | None:
        stages = FINE_TUNED, PRETRAINED
        paths = (model_path(self._out, spec.name, stage, folder.name) for stage in stages)
        return next((path for path in paths if path.is_file()), None)


def _named(kind: str, name: str, listing: dict[str, Path]) -> Path:
    if name not in listing:
        raise SparringError(f"There is no {kind} called {name!r:.80}")
    return listing[name]


def _describe_replay(path: Path) -> Json:
    try:
        header = read_header(path)
        teams = load_game(header["game"][:80]).teams(len(header["names"]))
    except SparringError as error:
        return {"name": path.stem, "error": str(error)}
    facts = {key: header[key] for key in ("game", "source", "seconds")}
    winners = {t for t, r in zip(teams, header.get("results") or (), strict=False) if r == 1}
    scores = np.bincount(teams, np.array(header["scores"], float)).tolist()
    sides = [
        {"name": name, "score": scores[team], "won": team in winners}
        for team, name in enumerate(joined_by_team(header["names"], teams))
    ]
    return {"name": path.stem, "teams": sides, **facts}


def _is_drawn(game: str | None) -> bool:
    try:
        return game in game_names() and bool(load_game(game).view())
    except SparringError:
        return False


def _in_words(run: Json) -> Json:
    """With nothing that changes by itself, so that a page is drawn again only for news."""
    return {key: value for key, value in run.items() if key not in ("age_seconds", "folder")} | {
        "settings": [f"{key}={spelt(v)}" for key, v in run["settings"].items() if key != "game"],
        "results": [f"{title(key)} {shown(key, v)}" for key, v in run["results"].items()],
    }


def _curves(history: History, spec: EnvSpec) -> Iterator[Json]:
    """Those of the dashboard's that the run has logged, results first."""

    def described(panel: Panel, curve: MetricCurve, prefix: str = "") -> Json:
        chart = {"title": prefix + panel.title, "is_share": panel.is_share}
        if panel.is_noisy:
            chart["raw"], curve = curve.values.tolist(), curve.smoothed()
        return chart | {"steps": curve.steps.tolist(), "values": curve.values.tolist()}

    def logged(stage: str, panels: list[Panel], prefix: str = "") -> Iterator[Json]:
        for panel in panels:
            if curve := history.curves.get(stage, {}).get(panel.metric):
                yield described(panel, curve, prefix)

    yield from logged("ppo", learning_panels([history], spec))
    for stage, panel in RECORDS.items():
        if records := [each for each in history.records.get(stage, ()) if panel.metric in each]:
            columns = (np.array([each[key] for each in records]) for key in ("step", panel.metric))
            chart = described(panel, MetricCurve(*columns))
            if stage == "league" and (step := history.league_result_step) is not None:
                chart["result_step"] = step  # which the chart reads out, in place of the last
            yield chart
    yield from logged("ppo", [*BEHAVIOUR, *OPTIMIZATION])
    yield from logged("pretrain", list(PRETRAINING), "pretraining: ")
