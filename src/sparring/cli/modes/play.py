"""mode=play: team1 against team2 in a window, perhaps with a person, or else straight to a file."""

import copy
import itertools
from dataclasses import asdict, replace

import torch

from sparring.agents.agent import CHAMPION, Agent, champion_path
from sparring.core.progress import Progress, Stage
from sparring.errors import SparringError
from sparring.evaluation.results import MatchResult, summarize
from sparring.model.networks.world_model import WorldModel
from sparring.pipeline import showing
from sparring.pipeline.context import Context
from sparring.replays.replay import Replay
from sparring.viewer.config import WORLD_MODEL
from sparring.viewer.episodes import Episode, Fixture, ImaginedEpisode, SimulatedEpisode

MOST_MAPS = 16  # each is surveyed before the first match can start


def run(context: Context) -> None:
    config = context.config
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
    if path is None:
        _show(context, fixture, kind, results)
    else:
        replay = context.follow("play", "decisions", _unseen(kind(fixture, 0)))
        _conclude(context, replay, results)
        showing.write_export(context, [replay], path)
    if results:
        context.say(str(summary := summarize(results)))
        context.report.update(asdict(summary))
    context.report.update(team1=fixture.teams[0].source, team2=fixture.teams[1].source)
    showing.say_saved(context)


def _fixture(context: Context, predicts: bool) -> Fixture:
    config, environment = context.config, context.environment
    teams = [context.agent(config.team1, "team1"), context.agent(config.team2, "team2")]
    imagined = config.play.physics == WORLD_MODEL
    seer = _world_model(context, teams) if predicts or imagined else None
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
    maps = context.game.maps(environment, config.seed, held_out=True)
    model = seer.policy if seer and isinstance(seer.policy, WorldModel) else None
    sides, seed = (teams[0], teams[1]), context.seed_for("evaluate")
    return Fixture(context.game, environment, maps, sides, config.human_player, model, seed)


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


def _show(
    context: Context, fixture: Fixture, kind: type[Episode], results: list[MatchResult]
) -> None:
    config = context.config
    overlays = not config.human_player if config.play.overlays is None else config.play.overlays
    context.say("opening the window; H in it shows the keys")
    kind(fixture, 0).warm_up()
    with showing.window(context, config.game, overlays) as window:
        for number in itertools.islice(itertools.count(), config.matches):
            episode = kind(fixture, number)
            window.begin(
                episode.replay, f"match {number + 1}, in the {episode.replay.source}", episode
            )
            try:
                while episode.replay.results is None and window.follow():
                    episode.step(window.hands())
                window.finish()
            finally:  # at a Ctrl-C too
                _conclude(context, episode.replay, results)
            if not window.open:
                break
        context.report.update(window.screen.frame_times() if window.screen else {})


def _unseen(episode: Episode) -> Stage[Replay]:
    total = round(episode.seconds / episode.replay.game.spec.decision_seconds)
    while episode.replay.results is None:
        episode.step()
        yield Progress(episode.decisions, total)
    return episode.replay


def _conclude(context: Context, replay: Replay, results: list[MatchResult]) -> None:
    if replay.results is not None:
        ours, *others = replay.team_scores(replay.moments[-1].scores)
        results.append(MatchResult(replay.results[0], ours, sum(others)))
    if context.config.replay.save and len(replay.moments) > 1:
        showing.save(context, replay)
