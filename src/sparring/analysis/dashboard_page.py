"""The dashboard: one page for one training run or several, of one game."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import plotly.graph_objects as go

from sparring.agents.ratings import ANCHOR, ANCHOR_ELO, Rating, head_to_head
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK, Conditions, Generation, Registry
from sparring.agents.standings import anchor_of, best_of, fit, outcome_of, ratings_of
from sparring.analysis import dashboard_figures as figures
from sparring.analysis.dashboard_figures import Panel, Rated
from sparring.analysis.page import embedded, page, table, text
from sparring.analysis.run_history import EXPLOITABILITY, WIN_RATE, History, RunSeries, read_history
from sparring.analysis.series import assign_series
from sparring.core.spaces import EnvSpec
from sparring.evaluation.results import Summary, point_word
from sparring.runs.comparison import RETURN, Comparison, filled_columns, shown
from sparring.runs.settings import POLICY_TYPE

POINTS, POINTS_OF_ALL_RUNS = 400, 2000  # the most in a curve, and in a plot
MATRIX_ROWS = 24  # the newest generations
STYLE = """
table { font-size: 14px; white-space: nowrap } th, td { padding: 0.3em 0.55em; text-align: left }
h3 { margin: 1.2em 0 0; font-size: 1em } .problem { color: #a63d00; overflow-wrap: anywhere }
#runs td:nth-last-child(-n+2), .series thead th { white-space: normal }
.series tbody th::before { content: "● "; color: var(--series) } p { overflow-wrap: anywhere }
"""
SEEDS_ON_REQUEST = f"""<p>A line is the mean over seeds, and its band the 95% interval of that mean.
<label><input type="checkbox" id="seeds" autocomplete="off"> Show each seed</label></p>
<script>document.getElementById("seeds").onchange = ({{ target }}) => {{
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {{
    const seeds = [...plot.data.keys()].filter((at) => plot.data[at].meta === "{figures.SEED}");
    if (seeds.length) Plotly.restyle(plot, {{ visible: target.checked }}, seeds);
  }}
}};</script>"""
EPISODES = (
    Panel("return of an episode", "episode_return", is_noisy=True),
    Panel("length of an episode", "episode_length", is_noisy=True),
)
OPTIMIZATION = (
    Panel("policy loss", "policy_loss"),
    Panel("value loss", "value_loss"),
    Panel("KL of an update", "approx_kl"),
)
EXPLOITED = (Panel("an exploiter's share of the decided matches", EXPLOITABILITY, True),)
SURPRISE = (
    Panel("next observation", "observation_surprise", is_noisy=True),
    Panel("reward", "reward_surprise", is_noisy=True),
    Panel("ending", "ending_surprise", is_noisy=True),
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


class Dashboard:
    def __init__(self, out: Path, folders: Sequence[Path], spec: EnvSpec) -> None:
        """`folders` are oldest first. Of `spec`, only its stamp and its players are read."""
        points = min(POINTS, POINTS_OF_ALL_RUNS // len(folders) // 2 * 2)
        self.runs = [read_history(folder, points) for folder in folders]
        self.comparison = Comparison(each.run for each in self.runs)
        assign_series(self.runs, self.comparison)
        self._spec, self._registry = spec, Registry(out, spec)
        self._places = {run.name: place for place, run in enumerate(self.runs)}
        self._generations: dict[Conditions, list[Generation]] = {}  # of these runs
        for generation in self._registry.generations():  # which warns of its own damaged records
            if generation.run in self._places:
                self._generations.setdefault(generation.conditions, []).append(generation)
        registered = {g.run for group in self._generations.values() for g in group}
        self._unregistered = [run for run in self.runs if run.name not in registered]
        self.problems = [problem for run in self.runs for problem in run.problems]
        self.problems += self._registry.damaged.values()
        self._has_winner = not any(
            run.returns or EPISODES[0].metric in run.curves.get("ppo", ()) for run in self.runs
        )

    def html(self) -> str:
        runs, results = self.runs, "Win rates" if self._has_winner else "Returns"
        entropies = [Panel(f"entropy of {n}", f"entropy_{n}") for n in _logged(runs, "entropy_")]
        learning = figures.curves(runs, "ppo", learning_panels(runs, self._spec))
        matches = "matches" if self._has_winner else "episodes"
        body = f"""
{self._overview()}{"".join(f'<p class="problem">{text(each)}</p>' for each in self.problems)}
{self._settings() if len(runs) > 1 else ""}
<h2>Learning curves</h2>
<p>In the training {matches}, by PPO step. A long curve shows the means of neighbouring reports.
{results} are smoothed, since few {matches} end between two reports.</p>
{SEEDS_ON_REQUEST if any(run.series.seeds > 1 for run in runs) else ""}
{_shown(learning, "learning", "PPO has logged nothing.")}
{_imagination(runs)}
{_under("Optimization", figures.curves(runs, "ppo", OPTIMIZATION), "optimization")}
{_under("Pretraining", figures.curves(runs, "pretrain", PRETRAINING), "pretraining")}
{self._matches() if self._has_winner else _live_scores(self.runs)}
{_under("Exploitability", figures.curves(runs, "league", EXPLOITED), "exploitability")}
<h2>Behaviour</h2>
<p>Of a learning seat in the training {matches}, by PPO step. Entropy is in nats, and falls as the
policy grows sure of its choices.</p>
{_shown(figures.curves(runs, "ppo", [*BEHAVIOUR, *entropies]), "behaviour", "None was logged.")}
{_under("Weighted rewards", figures.curves(runs, "ppo", _rewards(runs)), "rewards")}
"""
        return page(f"Training: {self._spec.name}", body, STYLE)

    def _overview(self) -> str:
        generations, best = self._registry.generations(), best_of(self._registry)
        ratings = ratings_of(self._registry)
        rows = [["run", "name", "group", "state", "policy", "seed", "players", "PPO steps"]]
        rows[0] += ["generations", "result", "Elo", "mean return"]
        for each in self.runs:
            run, returns, result, elo = each.run, each.returns, "", ""
            count = sum(g.run == run.id for g in generations) or len(each.records.get("league", ()))
            if outcome := outcome_of(run.id, generations):
                step = "" if each.league_result_step is None else f", step {each.result_step:,}"
                result = outcome.id + " (best)" * (outcome == best) + step
                elo = str(ratings.get(outcome.id, "unrated")) * self._has_winner
            mean = shown(RETURN, returns.mean_return, returns.return_interval) if returns else ""
            players = each.setting("environment.max_ships")
            settings = each.setting(POLICY_TYPE), each.setting("seed"), players * (players != "1")
            cells = [run.id, run.name or "", run.group or "", each.state, *settings]
            rows.append([*cells, f"{each.steps:,}", str(count), result, elo, mean])
        return _series_table("runs", filled_columns(rows), [run.series for run in self.runs])

    def _settings(self) -> str:
        sets = self.comparison.sets
        series = [self.runs[self._places[each.counted[0].id]].series for each in sets]
        same = "" if self.comparison.keys else " No setting but the seed differs."
        return f"""<h2>Settings and results</h2>
<p>A row is the runs that differ only by seed, with the mean of their closing results and its 95%
interval.{same}</p>{_series_table("settings", self.comparison.rows(), series)}"""

    def _matches(self) -> str:
        anchors = dict.fromkeys(anchor_of(self._registry, each) for each in self._generations)
        return f"""<h2>Ratings by generation</h2>
<p>Elo with its 95% interval, where {text(" or ".join(anchors) or ANCHOR)} is {ANCHOR_ELO:.0f}.
A line joins the promoted generations, and the horizontal lines are the scripted players.</p>
{"".join(self._ratings()) or _absent("No generation has been rated.")}
<h2>Win matrix</h2>
<p>The row's win rate against the column, in the simulator. The colour counts a draw as half a win:
blue is ahead, orange behind. A blank pair has not met.</p>
{"".join(self._matrices()) or _absent("No matches have been recorded.")}
<h2>Live beside simulated</h2>
{_live(self.runs, self._spec)}"""

    def _ratings(self) -> Iterator[str]:
        runs, scripted, best = self.runs, self._spec.scripted, best_of(self._registry)
        for index, (conditions, group) in enumerate(self._generations.items()):
            ratings = fit(self._registry, conditions)
            rated: dict[int, list[Rated]] = {}
            for g in (g for g in group if g.id in ratings):
                point = Rated(g.number, g.id, g.verdict, ratings[g.id], g == best)
                rated.setdefault(self._places[g.run], []).append(point)
            if rated:
                levels = {name: ratings[name] for name in scripted if name in ratings}
                figure = figures.ratings(runs, rated, levels)
                yield _under(str(conditions), figure, f"ratings-{index}")
        anchor = {ANCHOR: Rating(*[ANCHOR_ELO] * 3)} if ANCHOR in scripted else {}
        for run in self._unregistered:
            if line := list(_logged_ratings(run)):
                figure = figures.ratings(runs, {(place := self._places[run.name]): line}, anchor)
                title = f"{run.label}, which is not in the registry, as it rated itself"
                yield _under(title, figure, f"logged-ratings-{place}")

    def _matrices(self) -> Iterator[str]:
        tables = [
            (str(conditions), [g.id for g in group], self._registry.tallies(conditions))
            for conditions, group in self._generations.items()
        ]
        others, scripted = [run for run in self._unregistered if run.simulated], self._spec.scripted
        closing = [s.tally(run.name, name) for run in others for name, s in run.simulated.items()]
        tables.append(("Runs that are not in the registry", [run.name for run in others], closing))
        for index, (title, names, tallies) in enumerate(tables):
            pairs, rows = head_to_head(tallies), names[-MATRIX_ROWS:]
            met = {second for first, second in pairs if first in rows}
            earlier = sorted(met.difference(scripted, rows))[-MATRIX_ROWS // 4 :]
            columns = [name for name in (*scripted, *earlier, *rows) if name in met]
            if len(rows) < len(names):
                title += f": the newest {len(rows)} of {len(names)}"
            if columns:
                yield _under(title, figures.win_matrix(rows, columns, pairs), f"matrix-{index}")


def learning_panels(runs: Sequence[History], spec: EnvSpec) -> list[Panel]:
    """The strongest opponents first. The reward is shown too: it moves before any match is won."""
    levels = spec.scripted[::-1]
    rewarded = [name for name in levels if name in _logged(runs, "reward_vs_")][:2]
    return [
        *EPISODES,
        *(
            Panel(f"win rate against {figures.shortened(name)}", WIN_RATE + name, True, True)
            for name in dict.fromkeys((*levels, *sorted(_logged(runs, WIN_RATE))))
        ),
        *(Panel(f"reward a minute against {name}", f"reward_vs_{name}") for name in rewarded),
    ]


def _logged(runs: Sequence[History], prefix: str) -> list[str]:
    """What follows `prefix` in the names of PPO's metrics."""
    metrics = dict.fromkeys(metric for run in runs for metric in run.curves.get("ppo", ()))
    return [metric.removeprefix(prefix) for metric in metrics if metric.startswith(prefix)]


def _imagination(runs: Sequence[History]) -> str:
    if not (figure := figures.imagined_and_real(runs)):
        return ""
    surprise = figures.curves(runs, "ppo", SURPRISE)
    return f"""<h2>Imagined and real</h2>
<p>The return of whole episodes inside the world model, and in the game, by real step. Real episodes
end later, so they trail while the bot improves. A gap that lasts is an error of the model that the
bot exploits.</p>{embedded(figure, "imagined")}
{_under("The model's surprise at new steps, in nats", surprise, "surprise")}"""


def _rewards(runs: Sequence[History]) -> list[Panel]:
    terms = [n for n in _logged(runs, "reward_") if n != "game" and not n.startswith("vs_")]
    if not terms and not _logged(runs, WIN_RATE):  # the return says it all
        return []
    panels = [Panel(name.replace("_", " "), f"reward_{name}") for name in terms]
    return [Panel("the game's own", "reward_game"), *panels, Panel("shaping left", "shaping", True)]


def _series_table(name: str, rows: Sequence[Sequence[str]], series: Sequence[RunSeries]) -> str:
    """Each row but the headings has its series' colour."""
    colours = "".join(
        f"#{name} tbody tr:nth-child({row}) {{ --series: {figures.colour_of(each)} }}"
        for row, each in enumerate(series, 1)
    )
    html = table(rows[0], rows[1:])
    return f'<style>{colours}</style><div id="{name}" class="series">{html}</div>'


def _logged_ratings(run: History) -> Iterator[Rated]:
    for r in run.records.get("league", ()):
        if {"generation", "elo", "elo_low", "elo_high"} <= r.keys():
            verdict = (
                PROMOTED if r.get("promoted") else ROLLED_BACK if r.get("rolled_back") else KEPT
            )
            number, rating = int(r["generation"]), Rating(r["elo"], r["elo_low"], r["elo_high"])
            yield Rated(number, f"generation {number}", verdict, rating)


def _live(runs: Sequence[History], spec: EnvSpec) -> str:
    share = f"{point_word(spec) or 'point'} share"
    rows, servers = [], set()
    for run in runs:
        opponent = run.setting("train.validation.opponent")
        rows += [_result(run, name, "simulator", each) for name, each in run.simulated.items()]
        if run.live:
            rows.append(_result(run, opponent, *run.live))
        if "live" in run.records:
            server = run.live[0] if run.live else run.setting("live.url") or "the embedded server"
            servers.add(f"against {opponent} on {server}")
    head = "closing results", "against", "won-drawn-lost", "win rate", share, "where"
    closing = table(head, rows) if rows else ""
    if not servers:
        return _absent("There was no live play.") + closing
    return f"""<p>Live play was {text("; ".join(sorted(servers)))}. The faint line is the win rate
against the same opponent in the training matches. Intervals are at 95%.</p>
{embedded(figures.live_and_simulated(runs, share), "live")}{closing}"""


def _live_scores(runs: Sequence[History]) -> str:
    """Of a game with no winner."""
    rows = [
        [run.label, f"{each['step']:,.0f}", f"{each['mean_score']:.4g}"]
        for run in runs
        for each in run.records.get("live", ())
        if "mean_score" in each
    ]
    return f"<h2>Live play</h2>{table(('run', 'PPO steps', 'mean score'), rows)}" if rows else ""


def _result(run: History, opponent: str, where: str, s: Summary) -> list[str]:
    shares = (s.win_rate, s.win_rate_interval), (s.kill_share, s.kill_share_interval)
    cells = [
        f"{share:.0%} ({bounds[0]:.0%} to {bounds[1]:.0%})" if share is not None and bounds else ""
        for share, bounds in shares
    ]
    return [run.label, opponent, f"{s.wins}-{s.draws}-{s.losses}", *cells, where]


def _shown(figure: go.Figure | None, name: str, otherwise: str) -> str:
    return _absent(otherwise) if figure is None else embedded(figure, name)


def _under(title: str, figure: go.Figure | None, name: str) -> str:
    return "" if figure is None else f"<h3>{text(title)}</h3>{embedded(figure, name)}"


def _absent(words: str) -> str:
    return f"<p><i>{words}</i></p>"
