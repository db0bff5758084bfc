"""Puts a trained bot's score beside the scripted players', and says what to try next."""

import statistics
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.agents.agent import Agent, scripted_agents
from sparring.agents.levels import earlier_folder, earlier_weights
from sparring.core.plain_text import table
from sparring.core.progress import Stage, rescaled
from sparring.evaluation import advice
from sparring.evaluation.advice import Episodes
from sparring.evaluation.matches import play_out
from sparring.evaluation.results import figures, plural, point_word
from sparring.model.weights import trained_steps
from sparring.pipeline.context import Context
from sparring.pipeline.judging import advice_setting

BOT = "the bot"
BASELINE_MATCHES = 200  # at most, of a scripted player that no setting asked for
EARLIER_SHARE = 0.7  # of the run's steps, at most, that the weights it is compared with had


def explain(
    context: Context,
    bot: Agent,
    met: Mapping[str, tuple[Agent, Episodes]],
    alone: Episodes,
    matches: int,
    share: float,
) -> list[str]:
    """Lines for the summary. It also adds `explanation` to the report.

    `met` has each rival and the bot's matches against it. Where nobody competes it has each
    rival's own episodes, and the bot's are `alone`. `share` of the run's steps made the bot: a
    league may end on an earlier generation.
    """
    setting, against, rival = advice_setting(context), None, None
    own, every, others = alone, alone, {name: its for name, (_, its) in met.items()}
    if context.has_winner and met:
        against, (rival, own) = [*met.items()][-1]
        every, others = [each for its in others.values() for each in its], {}
    wanted = {n: a for n, a in scripted_agents(setting.spec).items() if own and n not in others}
    pairs = {name: (each, rival or each) for name, each in wanted.items()}
    few, steps = min(matches, BASELINE_MATCHES), trained_steps(Path(bot.source))
    others = _play(context, "baselines", pairs, few) | others
    pooled = [each for its in others.values() for each in its]
    trend, duel = _trend(context, bot, own, others, matches, share)

    found = {
        "timeouts": advice.timeouts(setting, own, pooled, against or "")
        or advice.timeouts(setting, duel, pooled, "its earlier weights"),
        "no_rewards": advice.no_rewards(setting, every, others),
    }
    # With no rewards or only draws, it has not begun to learn, rather than levelled off.
    if trend and not (trend.kind == advice.LEVELLED_OFF and any(found.values())):
        found[trend.kind] = advice.on_learning(setting, trend, steps)
    notes, word = {kind: text for kind, text in found.items() if text}, point_word(setting.spec)
    scores = {player: figures(its) for player, its in {BOT: own, **others}.items() if its}
    context.report.update(
        explanation={"point": word or None, "against": against, "scores": scores, "advice": notes}
    )
    lines = _table(scores, against, word) if len(scores) > 1 else []
    return lines + [f"note: {text}" for text in notes.values()]


def _trend(
    context: Context,
    bot: Agent,
    own: Episodes,
    others: Mapping[str, Episodes],
    matches: int,
    share: float,
) -> tuple[advice.Trend | None, Episodes]:
    """And the bot's matches against its earlier weights, if it played any."""
    steps = trained_steps(weights := Path(bot.source))
    if share <= EARLIER_SHARE:
        return advice.Trend(
            advice.LEVELLED_OFF, f"no generation promoted after {share:.0%} of the run"
        ), []
    kept = earlier_weights(earlier_folder(weights))
    then = max((at for at in kept if at <= EARLIER_SHARE * steps), default=None)
    if then is None or matches < advice.FEWEST:
        return None, []
    now, earlier = (context.agent(str(path), "its weights") for path in (weights, kept[then]))
    assert now.policy and earlier.policy
    # Two that take their likeliest actions might play the same few matches over and over.
    now.policy.sample = earlier.policy.sample = now.policy.sample or context.has_winner
    teams, words = (
        (now if context.has_winner else earlier, earlier),
        f"its weights of step {then:,}",
    )
    [played] = _play(context, "earlier weights", {"": teams}, matches).values()
    if context.has_winner:
        return advice.trend_in_duel(played, words), played
    means = (statistics.fmean(each.reward for each in its) for its in others.values())
    return advice.trend_in_returns(own, played, min(means, default=0), words), []


def _play(
    context: Context, name: str, pairs: Mapping[str, tuple[Agent, Agent]], matches: int
) -> dict[str, Episodes]:
    """As one stage."""

    def stage() -> Stage[dict[str, Episodes]]:
        played: dict[str, Episodes] = {}
        for key, teams in pairs.items():
            each = play_out(context.held_out_envs, teams, context.batch("evaluate", matches))
            played[key] = yield from rescaled(each, len(played) * matches, len(pairs) * matches)
        return played

    return context.follow(name, "matches", stage()) if pairs else {}


def _table(scores: Mapping[str, Mapping[str, Any]], against: str | None, word: str) -> list[str]:
    """The best first, without the columns that are 0 for all."""
    columns = {"mean_return": "return"}
    if against:
        columns = {"win_rate": "won", "draw_rate": "drawn"}
    if word:
        columns |= {"points": plural(word)} | ({"other_points": "conceded"} if against else {})
    columns |= {"timeout_rate": "out of time"}
    order = next(iter(columns))
    kept = [key for key in columns if key == order or any(its[key] for its in scores.values())]
    rows = [["", *(columns[key] for key in kept)]]
    for player, its in sorted(scores.items(), key=lambda item: -item[1][order]):
        forms = (".0%" if "rate" in key else ".4g" if key == order else ",.2f" for key in kept)
        rows.append([player, *map(format, (its[key] for key in kept), forms)])
    title = f"a match against {against}, on average:" if against else "an episode, on average:"
    return [title, textwrap.indent(table(rows), "  ")]
