"""Puts a trained bot's score beside the scripted players', and says what to try next."""

import statistics
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.agents.agent import Agent, scripted_agents
from sparring.agents.levels import earlier_folder, earlier_weights
from sparring.core.plain_text import table
from sparring.core.progress import Progress, Stage, rescaled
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
) -> list[str]:
    """Lines for the summary. It also adds `explanation` to the report.

    `met` has each rival and the bot's matches against it. Where nobody competes it has each
    rival's own episodes, and the bot's are `alone`.
    """
    setting, found = advice_setting(context), dict[str, str | None]()
    # The last is usually the strongest.
    name, (rival, own) = next(reversed(met.items()), ("", (None, alone)))
    others = {name: its for name, (_, its) in met.items() if not context.has_winner}
    own = own if context.has_winner else alone
    wanted = {n: a for n, a in scripted_agents(setting.spec).items() if n not in others and own}
    earlier = _earlier(context, bot)
    stage = _play(context, bot, rival, wanted, earlier[1] if earlier else None, matches)
    baselines, compared = context.follow("explain", "pairings", stage)
    others = baselines | others

    pooled = [each for its in others.values() for each in its]
    found["timeouts"] = advice.timeouts(setting, own, pooled, name)
    if context.has_winner:
        found["timeouts"] = found["timeouts"] or advice.timeouts(
            setting, compared, pooled, "its earlier weights"
        )
    everywhere = [each for _, its in met.values() for each in its] if context.has_winner else own
    found["no_rewards"] = advice.no_rewards(setting, everywhere, others)
    # With no rewards or only draws, it has not begun to learn, rather than levelled off.
    trend = _trend(context, own, compared, others) if earlier else None
    if earlier and trend and (trend.kind != "levelled_off" or not any(found.values())):
        steps, file = trained_steps(Path(bot.source)), earlier[1].source
        found[trend.kind] = advice.on_learning(setting, trend, earlier[0], steps, file)

    scores = {player: figures(its) for player, its in {BOT: own, **others}.items() if its}
    notes = {kind: text for kind, text in found.items() if text}
    against = name if context.has_winner and own else None
    explanation = {"point": point_word(setting.spec) or None, "against": against, "scores": scores}
    context.report.update(explanation=explanation | {"advice": notes})
    lines = _table(scores, against, point_word(setting.spec)) if len(scores) > 1 else []
    return lines + [f"note: {text}" for text in notes.values()]


def _earlier(context: Context, bot: Agent) -> tuple[int, Agent] | None:
    assert bot.weights and bot.policy
    kept, last = earlier_weights(earlier_folder(bot.weights)), trained_steps(bot.weights)
    if not (steps := max((at for at in kept if at <= EARLIER_SHARE * last), default=0)):
        return None
    agent = context.agent(str(kept[steps]), "its earlier weights")
    assert agent.policy
    agent.policy.sample = bot.policy.sample
    return steps, agent


def _play(
    context: Context,
    bot: Agent,
    rival: Agent | None,
    scripted: Mapping[str, Agent],
    earlier: Agent | None,
    matches: int,
) -> Stage[tuple[dict[str, Episodes], Episodes]]:
    """Each scripted player's matches in the bot's place, and those that judge earlier weights."""
    few, competing = min(matches, BASELINE_MATCHES), context.has_winner
    jobs = [((each, rival if competing and rival else each), few) for each in scripted.values()]
    jobs += [((bot if competing else earlier, earlier), matches)] if earlier else []
    played: list[Episodes] = []
    for teams, count in jobs:
        stage = play_out(context.held_out_envs, teams, context.batch("evaluate", count))
        played.append((yield from rescaled(stage, len(played), len(jobs), 0)))
    yield Progress(len(jobs), max(len(jobs), 1))
    return dict(zip(scripted, played, strict=False)), played[-1] if earlier else []


def _trend(
    context: Context, own: Episodes, compared: Episodes, others: Mapping[str, Episodes]
) -> advice.Trend | None:
    if context.has_winner:
        return advice.trend_in_duel(compared)
    means = (statistics.fmean(each.reward for each in its) for its in others.values())
    return advice.trend_in_returns(own, compared, min(means, default=None))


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
        rows.append(
            [
                player,
                *(
                    format(its[k], ".0%" if "rate" in k else ".4g" if k == order else ",.2f")
                    for k in kept
                ),
            ]
        )
    title = f"a match against {against}, on average:" if against else "an episode, on average:"
    return [title, textwrap.indent(table(rows), "  ")]
