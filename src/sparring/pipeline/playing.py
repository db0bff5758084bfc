"""Plays one match at a time, in a window or to a file, in the simulator or in a world model."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import asdict, replace

import torch

from sparring.agents.agent import CHAMPION, Agent, champion_path
from sparring.core.commands import sparring_command
from sparring.core.files import check_writable
from sparring.errors import SparringError, check_range
from sparring.evaluation.results import MatchResult, Returns, summarize
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.pipeline.watching import watch
from sparring.replays.demonstrations import (
    Destination,
    demonstrations_folder,
    recorded_matches,
    take_stock,
)
from sparring.sources.outside import OutsideSource
from sparring.viewer.config import WORLD_MODEL
from sparring.viewer.episodes import Episode, Fixture, ImaginedEpisode, SimulatedEpisode

MOST_MAPS = 16  # each is surveyed before the first match can start


def play(context: Context) -> None:
    config = context.config
    if isinstance(context.source, OutsideSource):
        watch(context, context.source)
        return
    context.game.view()  # which refuses a game that cannot be drawn
    if (path := showing.export_path(context)) is None:
        instead = "record the match instead, by adding replay.export=match.gif or .mp4"
        showing.check_display("mode=play", instead)
    elif config.human_player or (config.matches or 1) > 1:
        raise SparringError(
            "replay.export in mode=play writes one match of bots, with no window: for any other, "
            "use replay.save=true, and then mode=replay"
        )
    showing.keeper(context)  # so that a folder that cannot be written is refused now
    torch.set_num_threads(1)  # one match gains nothing from more
    fixture = _fixture(context, predicts=path is None)
    kind = ImaginedEpisode if config.play.physics == WORLD_MODEL else SimulatedEpisode
    results: list[MatchResult] = []
    returns: list[float] = []

    def conclude(episode: Episode) -> None:
        replay = episode.replay
        if recorded := episode.close():
            context.report.setdefault("demonstrations", []).append(str(recorded.absolute()))
        if replay.results is not None and max(replay.teams) > 0:
            scores = replay.team_scores(replay.moments[-1].scores)
            ours = scores.pop(replay.teams[fixture.seat])
            results.append(MatchResult(replay.results[fixture.seat], ours, sum(scores)))
        elif replay.results is not None and episode.mean_return is not None:
            returns.append(episode.mean_return)
        if config.replay.save and len(replay.moments) > 1:
            showing.save(context, replay)

    if path is None:
        try:
            # So that a person who comes back does not record the same starts again.
            kept = fixture.demonstrations
            played = len(recorded_matches(kept.folder)) if kept else 0
            _play_in_window(context, lambda number: kind(fixture, played + number), conclude)
        finally:  # at a Ctrl-C too
            if fixture.demonstrations and "demonstrations" in context.report:
                _say_recorded(context, fixture.demonstrations)
    else:
        episode = kind(fixture, 0)
        context.follow("play", "decisions", episode.play_out())
        conclude(episode)
        showing.write_export(context, [episode.replay], path)
    if results or returns:
        summary = summarize(results) if results else Returns.of(returns)
        context.say(summary.describe(context.source.spec))
        context.report.update(asdict(summary), matches=len(results or returns))
    context.report.update(team1=fixture.teams[0].source, team2=fixture.teams[1].source)
    showing.say_saved(context)


def _say_recorded(context: Context, destination: Destination) -> None:
    stock = take_stock(destination.folder, context.game, context.out)
    context.say(f"recorded: {stock.words}")
    for purpose, arguments in stock.commands:
        context.say(f"{purpose}: {sparring_command(*arguments)}")


def _play_in_window(
    context: Context, new_episode: Callable[[int], Episode], conclude: Callable[[Episode], None]
) -> None:
    config = context.config
    overlays = not config.human_player if config.play.overlays is None else config.play.overlays
    context.say("opening the window; H in it shows the keys")
    new_episode(0).warm_up()
    with showing.window(context, config.game, overlays) as shown:
        for number in itertools.islice(itertools.count(), config.matches):
            episode = new_episode(number)
            replay = episode.replay
            shown.begin(replay, f"match {number + 1}, in the {replay.source}", episode)
            try:
                while replay.results is None and (hands := shown.await_hands()):
                    episode.step(hands)
                shown.finish()
            finally:  # at a Ctrl-C too
                conclude(episode)
            if not shown.open:
                break
        context.report.update(shown.screen.frame_times() if shown.screen else {})


def _fixture(context: Context, predicts: bool) -> Fixture:
    config, environment = context.config, context.environment
    game, imagined = context.game, config.play.physics == WORLD_MODEL
    if not game.spec.has_transitions and (imagined or config.play.model):
        key = f"play.physics={WORLD_MODEL}" if imagined else "play.model"
        raise SparringError(f"game={game.name} has no transitions to predict: leave out {key}")
    check_range("play.seat", config.play.seat, 0, environment.max_ships - 1)
    teams = [context.agent(config.team1, "team1")] * 2
    if game.has_winner(environment.max_ships):
        teams[1] = context.agent(config.team2, "team2")
    predicts = (predicts or imagined) and game.spec.has_transitions
    seer = _world_model(context, teams) if predicts else None
    if imagined:
        if seer is None:
            raise SparringError(
                "play.physics=world_model needs a world model, and neither team is one: "
                "train one with mode=train_wm, and set play.model=most_recent_world_model"
            )
        context.say(f"physics: the world model of {seer.name}, with the simulator off")
        for side, agent in enumerate(teams):
            if agent.policy is None:
                context.say(f"{agent.name} runs only in the simulator: {seer.name} takes its place")
                teams[side] = copy.deepcopy(seer)
    environment = replace(environment, generated_maps=min(environment.generated_maps, MOST_MAPS))
    if config.human_player:  # a person's keys are late enough already
        environment = replace(environment, max_delay_ticks=0)
    maps = game.maps(environment, config.seed, held_out=True)
    model = seer.policy if seer and isinstance(seer.policy, WorldModel) else None
    sides, seed = (teams[0], teams[1]), context.seed_for("evaluate")
    seated = config.human_player, model, seed, config.play.seat
    return Fixture(game, environment, maps, sides, *seated, _destination(context))


def _destination(context: Context) -> Destination | None:
    config = context.config
    if not (config.human_player and config.play.record) or config.play.physics == WORLD_MODEL:
        return None
    folder = demonstrations_folder(context.out, context.game, context.environment.max_ships)
    check_writable(folder / "match.h5")
    return Destination(folder, config.train.rl.gamma, context.journal.provenance)


def _world_model(context: Context, teams: list[Agent]) -> Agent | None:
    """That of play.model, or else of a team, or else the champion's."""
    if name := context.config.play.model:
        if not isinstance((agent := context.agent(name, "play.model")).policy, WorldModel):
            raise SparringError(f"play.model={name} is not a world model, so it predicts nothing")
        return agent
    candidates = list(teams)
    if champion_path(context.game.spec).is_file():
        candidates.append(context.agent(CHAMPION, "play.model"))
    return next((each for each in candidates if isinstance(each.policy, WorldModel)), None)
