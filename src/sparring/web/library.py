"""The agents, replays and runs under `out`.

A request's name is only ever looked up in a listing, so it cannot stand for a path.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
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
from sparring.agents.registry import Registry
from sparring.agents.standings import best_of, ratings_of
from sparring.analysis.dashboard_figures import Panel
from sparring.analysis.dashboard_page import BEHAVIOUR, OPTIMIZATION, PRETRAINING, learning_panels
from sparring.analysis.run_history import Curve, History, read_history
from sparring.core.source import EnvironmentConfig
from sparring.errors import SparringError
from sparring.games.interface import Game
from sparring.games.registry import game_names, load_game
from sparring.live.requests import Json
from sparring.model.weights import trained_steps
from sparring.replays.storage import list_replays, read_header
from sparring.runs.run_state import read_status, run_folders, saved_config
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
        return load_game(query.get("game", self._served))

    def environment(self, game: Game) -> EnvironmentConfig:
        return self._environment if game.spec.name == self._served else game.default_environment()

    def agents(self, query: Query) -> Json:
        game = self.game(query)
        return {"games": game_names(), "game": game.spec.name, "agents": list(self._agents(game))}

    def agent(self, game: Game, name: str) -> Agent:
        if not any(each["name"] == name for each in self._agents(game)):
            raise SparringError(f"{game.spec.name} has no level or generation called {name!r:.80}")
        return load_agent(name, game.spec, self._out)

    def replays(self, _: Query) -> Json:
        return {"replays": [_describe_replay(p) for p in list_replays(self._out)[:MOST_LISTED]]}

    def replay_path(self, name: str) -> Path:
        return _named("replay", name, {path.stem: path for path in list_replays(self._out)})

    def runs(self, _: Query) -> Json:
        runs = [_describe_run(each) for each in run_folders(self._out)[:MOST_LISTED]]
        games = {run["game"] for run in runs}.intersection(game_names())
        bests = (best_of(Registry(self._out, load_game(name).spec)) for name in games)
        by_run = {best.run: best.id for best in bests if best}
        return {"runs": [run | {"best": by_run.get(run["name"])} for run in runs]}

    def run(self, query: Query) -> Json:
        folder, game = self._run(query["name"])
        facts, history = _describe_run(folder), read_history(folder, POINTS)
        return facts | {
            "has_weights": self._weights(folder, game) is not None,
            "problems": [problem for problem in (facts["error"], *history.problems) if problem],
            "curves": list(_curves(history, game)),
        }

    def learner(self, name: str) -> tuple[Game, EnvironmentConfig, Agent]:
        """A run's newest weights, and the kind of match that it trains on."""
        folder, game = self._run(name)
        if (path := self._weights(folder, game)) is None:
            raise SparringError(f"The run {name} has saved no weights yet")
        try:
            saved = saved_config(folder).get("environment", {})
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
        registry = Registry(self._out, game.spec)
        ratings, best = ratings_of(registry), best_of(registry)
        for name in (generation.id for generation in reversed(registry.generations())):
            elo = round(ratings[name].elo) if name in ratings else None
            is_best = best is not None and name == best.id
            yield {"kind": "Generations", "name": name, "elo": elo, "best": is_best}
        yield from ({"kind": "Levels", "name": name} for name in game.spec.scripted)

    def _run(self, name: str) -> tuple[Path, Game]:
        folder = _named("run", name, {each.name: each for each in run_folders(self._out)})
        if not isinstance(game := saved_config(folder).get("game"), str):
            raise SparringError(f"The config of the run {name} is damaged")
        return folder, load_game(game)

    def _weights(self, folder: Path, game: Game) -> Path | None:
        stages = FINE_TUNED, PRETRAINED
        paths = (model_path(self._out, game.spec.name, stage, folder.name) for stage in stages)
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
    shown = {key: header[key] for key in ("game", "source", "seconds")}
    winners = {t for t, r in zip(teams, header.get("results") or (), strict=False) if r == 1}
    scores = np.bincount(teams, np.array(header["scores"], float)).tolist()
    sides = [
        {"name": name, "score": scores[team], "won": team in winners}
        for team, name in enumerate(joined_by_team(header["names"], teams))
    ]
    return {"name": path.stem, "teams": sides, **shown}


def _describe_run(folder: Path) -> Json:
    config = saved_config(folder)
    settings = {key: str(config.get(key, "")) for key in ("game", "mode")}
    return {"name": folder.name, **settings, **asdict(read_status(folder))}


def _curves(history: History, game: Game) -> Iterator[Json]:
    """Those of the dashboard's that the run has logged, results first."""

    def described(panel: Panel, curve: Curve, prefix: str = "") -> Json:
        shown = {"title": prefix + panel.title, "is_share": panel.is_share}
        if panel.is_noisy:
            shown["raw"], curve = curve.values.tolist(), curve.smoothed()
        return shown | {"steps": curve.steps.tolist(), "values": curve.values.tolist()}

    def logged(stage: str, panels: list[Panel], prefix: str = "") -> Iterator[Json]:
        for panel in panels:
            if curve := history.curves.get(stage, {}).get(panel.metric):
                yield described(panel, curve, prefix)

    yield from logged("ppo", learning_panels([history], game.spec))
    for stage, panel in RECORDS.items():
        if records := [each for each in history.records.get(stage, ()) if panel.metric in each]:
            columns = (np.array([each[key] for each in records]) for key in ("step", panel.metric))
            yield described(panel, Curve(*columns))
    yield from logged("ppo", [*BEHAVIOUR, *OPTIMIZATION])
    yield from logged("pretrain", list(PRETRAINING), "pretraining: ")
