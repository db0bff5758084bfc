"""The dashboard: one page for one training run or several, of one game."""

from collections.abc import Iterator, Sequence

import plotly.graph_objects as go

from sparring.agents.ratings import ANCHOR, ANCHOR_ELO, Rating, head_to_head, rate
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK, Generation, Registry
from sparring.agents.standings import best_of, outcome_of, ratings_of
from sparring.analysis import dashboard_figures as figures
from sparring.analysis.dashboard_figures import Panel, Rated
from sparring.analysis.page import embedded, page, table, text
from sparring.analysis.run_history import WIN_RATE, History
from sparring.evaluation.results import Summary
from sparring.games.interface import GameSpec

MATRIX_ROWS = 24  # the newest generations
STYLE = """
table { font-size: 14px; white-space: nowrap } th, td { padding: 0.3em 0.55em; text-align: left }
h3 { margin: 1.2em 0 0; font-size: 1em } .problem { color: #a63d00; overflow-wrap: anywhere }
#runs td:nth-last-child(2) { white-space: normal }
#runs tbody th::before { content: "● "; color: var(--run) }
""" + "".join(
    f"#runs tr:nth-child({len(figures.COLOURS)}n+{row}) {{ --run: {colour} }}\n"
    for row, colour in enumerate(figures.COLOURS, 1)
)
OPTIMIZATION = (
    Panel("policy loss", "policy_loss"),
    Panel("value loss", "value_loss"),
    Panel("KL of an update", "approx_kl"),
)
PRETRAINING = (
    Panel("action loss", "action_loss"),
    Panel("next-state loss", "state_loss"),
    Panel("held-out loss, each epoch", "val_loss"),
)
BEHAVIOUR = (
    Panel("accuracy", "accuracy", is_share=True),
    Panel("kills a minute", "term_kill"),
    Panel("deaths a minute", "term_death"),
    Panel("shots a minute", "term_shot"),
    Panel("entropy of a whole action", "entropy"),
)


def dashboard_page(
    runs: Sequence[History], spec: GameSpec, registry: Registry, problems: Sequence[str]
) -> str:
    entropies = [Panel(f"entropy of {head.name}", f"entropy_{head.name}") for head in spec.heads]
    learning = figures.curves(runs, "ppo", learning_panels(runs, spec))
    warnings = "".join(f'<p class="problem">{text(problem)}</p>' for problem in problems)
    body = f"""
<div id="runs">{_overview(runs, registry)}</div>{warnings}
<h2>Learning curves</h2>
<p>In the training matches, by PPO step. A long curve shows the means of neighbouring reports.
Win rates are smoothed, since few matches end between two reports.</p>
{_shown(learning, "learning", "PPO has logged nothing.")}
{_under("Optimization", figures.curves(runs, "ppo", OPTIMIZATION), "optimization")}
{_under("Pretraining", figures.curves(runs, "pretrain", PRETRAINING), "pretraining")}
<h2>Ratings by generation</h2>
<p>Elo with its 95% interval, where {ANCHOR} is {ANCHOR_ELO:.0f}. A line joins the promoted
generations, and the horizontal lines are the scripted players.</p>
{"".join(_ratings(runs, spec, registry)) or _absent("No generation has been rated.")}
<h2>Win matrix</h2>
<p>The row's win rate against the column, in the simulator. The colour counts a draw as half a win:
blue is ahead, orange behind. A blank pair has not met.</p>
{"".join(_matrices(runs, spec, registry)) or _absent("No matches have been recorded.")}
<h2>Live beside simulated</h2>
{_live(runs)}
<h2>Behaviour</h2>
<p>Of a learning seat in the training matches, by PPO step. Entropy is in nats, and falls as the
policy grows sure of its choices.</p>
{_shown(figures.curves(runs, "ppo", [*BEHAVIOUR, *entropies]), "behaviour", "None was logged.")}
{_under("Weighted rewards", figures.curves(runs, "ppo", _rewards(spec)), "rewards")}
"""
    return page(f"Training: {spec.name}", body, STYLE)


def _overview(runs: Sequence[History], registry: Registry) -> str:
    generations, ratings, rows = registry.generations(), ratings_of(registry), []
    best = best_of(registry)
    for run in runs:
        outcome = outcome_of(run.name, generations)
        count = sum(g.run == run.name for g in generations) or len(run.records.get("league", ()))
        settings = map(run.setting, ("train.rl.policy_type", "seed", "environment.max_ships"))
        result = ["", ""]
        if outcome:
            step = "" if run.league_result_step is None else f", step {run.result_step:,}"
            mark = " (best)" if outcome == best else ""
            result = [outcome.id + mark + step, str(ratings.get(outcome.id, "unrated"))]
        rows.append([run.name, run.state, *settings, f"{run.steps:,}", str(count), *result])
    head = "run", "state", "policy", "seed", "players", "PPO steps", "generations", "result", "Elo"
    return table(head, rows)


def learning_panels(runs: Sequence[History], spec: GameSpec) -> list[Panel]:
    """The strongest opponents first. The reward is shown too: it moves before any match is won."""
    logged = {metric for run in runs for metric in run.curves.get("ppo", {})}
    named = sorted(m.removeprefix(WIN_RATE) for m in logged if m.startswith(WIN_RATE))
    levels = spec.scripted[::-1]
    rewarded = [name for name in levels if f"reward_vs_{name}" in logged][:2]
    return [
        *(
            Panel(f"win rate against {figures.shortened(name)}", WIN_RATE + name, True, True)
            for name in dict.fromkeys((*levels, *named))
        ),
        *(Panel(f"reward a minute against {name}", f"reward_vs_{name}") for name in rewarded),
    ]


def _rewards(spec: GameSpec) -> list[Panel]:
    terms = [Panel(name.replace("_", " "), f"reward_{name}") for name in spec.reward_terms]
    return [Panel("the game's own", "reward_game"), *terms, Panel("shaping left", "shaping", True)]


def _by_conditions(runs: Sequence[History], registry: Registry) -> list[list[Generation]]:
    names = {run.name for run in runs}
    own = [generation for generation in registry.generations() if generation.run in names]
    kinds = dict.fromkeys(generation.conditions for generation in own)
    return [[generation for generation in own if generation.conditions == kind] for kind in kinds]


def _ratings(runs: Sequence[History], spec: GameSpec, registry: Registry) -> Iterator[str]:
    places, registered = {run.name: place for place, run in enumerate(runs)}, set()
    best = best_of(registry)
    for index, group in enumerate(_by_conditions(runs, registry)):
        fit = rate(registry.tallies(group[0].conditions))
        rated: dict[int, list[Rated]] = {}
        for g in group:
            registered.add(g.run)
            if g.id in fit:
                rated.setdefault(places[g.run], []).append(
                    Rated(g.number, g.id, g.verdict, fit[g.id], g == best)
                )
        if rated:
            levels = {name: fit[name] for name in spec.scripted if name in fit}
            figure = figures.ratings(runs, rated, levels)
            yield _under(str(group[0].conditions), figure, f"ratings-{index}")
    for place, run in enumerate(runs):
        if run.name not in registered and (line := list(_logged_ratings(run))):
            figure = figures.ratings(runs, {place: line}, rate([]))
            title = f"{run.name}, which is not in the registry, as it rated itself"
            yield _under(title, figure, f"logged-ratings-{place}")


def _logged_ratings(run: History) -> Iterator[Rated]:
    for r in run.records.get("league", ()):
        if {"generation", "elo", "elo_low", "elo_high"} <= r.keys():
            verdict = (
                PROMOTED if r.get("promoted") else ROLLED_BACK if r.get("rolled_back") else KEPT
            )
            number, rating = int(r["generation"]), Rating(r["elo"], r["elo_low"], r["elo_high"])
            yield Rated(number, f"generation {number}", verdict, rating)


def _matrices(runs: Sequence[History], spec: GameSpec, registry: Registry) -> Iterator[str]:
    groups = _by_conditions(runs, registry)
    tables = [
        (str(group[0].conditions), [g.id for g in group], registry.tallies(group[0].conditions))
        for group in groups
    ]
    registered = {generation.run for group in groups for generation in group}
    others = [run for run in runs if run.name not in registered and run.simulated]
    closing = [s.tally(run.name, name) for run in others for name, s in run.simulated.items()]
    tables.append(("Runs that are not in the registry", [run.name for run in others], closing))
    for index, (title, names, tallies) in enumerate(tables):
        pairs, rows = head_to_head(tallies), names[-MATRIX_ROWS:]
        met = {second for first, second in pairs if first in rows}
        earlier = sorted(met.difference(spec.scripted, rows))[-MATRIX_ROWS // 4 :]
        columns = [name for name in (*spec.scripted, *earlier, *rows) if name in met]
        if len(rows) < len(names):
            title += f": the newest {len(rows)} of {len(names)}"
        if columns:
            yield _under(title, figures.win_matrix(rows, columns, pairs), f"matrix-{index}")


def _live(runs: Sequence[History]) -> str:
    rows, servers = [], set()
    for run in runs:
        opponent = run.setting("train.validation.opponent")
        rows += [_result(run, name, "simulator", each) for name, each in run.simulated.items()]
        if run.live:
            rows.append(_result(run, opponent, *run.live))
        if "live" in run.records:
            server = run.live[0] if run.live else run.setting("live.url") or "the embedded server"
            servers.add(f"against {opponent} on {server}")
    head = "closing results", "against", "won-drawn-lost", "win rate", "kill share", "where"
    closing = table(head, rows) if rows else ""
    if not servers:
        return _absent("There was no live play.") + closing
    return f"""<p>Live play was {text("; ".join(sorted(servers)))}. The faint line is the win rate
against the same opponent in the training matches. Intervals are at 95%.</p>
{embedded(figures.live_and_simulated(runs), "live")}{closing}"""


def _result(run: History, opponent: str, where: str, s: Summary) -> list[str]:
    shares = (s.win_rate, s.win_rate_interval), (s.kill_share, s.kill_share_interval)
    cells = [
        f"{share:.0%} ({bounds[0]:.0%} to {bounds[1]:.0%})" if share is not None and bounds else ""
        for share, bounds in shares
    ]
    return [run.name, opponent, f"{s.wins}-{s.draws}-{s.losses}", *cells, where]


def _shown(figure: go.Figure | None, name: str, otherwise: str) -> str:
    return _absent(otherwise) if figure is None else embedded(figure, name)


def _under(title: str, figure: go.Figure | None, name: str) -> str:
    return "" if figure is None else f"<h3>{text(title)}</h3>{embedded(figure, name)}"


def _absent(words: str) -> str:
    return f"<p><i>{words}</i></p>"
