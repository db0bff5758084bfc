"""The figures of the dashboard. A series has the same colour in all of them."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from sparring.agents.ratings import Rating, Tally
from sparring.agents.registry import KEPT, PROMOTED, ROLLED_BACK
from sparring.analysis.page import styled, text
from sparring.analysis.run_history import WIN_RATE, History, MetricCurve, RunSeries
from sparring.analysis.series import band_of
from sparring.evaluation.results import wilson

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4fa3", "#1b1f24")
GREY = "#7b8794"
SYMBOLS = {PROMOTED: "circle", KEPT: "circle-open", ROLLED_BACK: "x-thin-open"}
SHARE_AXIS = {"range": (-0.04, 1.04), "tickformat": ".0%", "hoverformat": ".1%"}
COLUMNS = 3
FEW_POINTS = 12  # a curve of no more is drawn with its points
NAMES_WIDTH = 180  # pixels, beside the win matrix
MAX_LABEL = 28  # characters of a name on a plot
LEGEND_CHARACTERS, MAX_LEGEND_LABEL = 140, 44  # of a row on a desktop, and of one on a phone
SEED = "seed"  # marks the line of a single seed, which shows only on request


class Panel(NamedTuple):
    title: str
    metric: str
    is_share: bool = False
    is_noisy: bool = False  # a report may be of a single match, so it is shown smoothed


class Rated(NamedTuple):
    """A generation on the chart of ratings."""

    number: int
    name: str
    verdict: str
    rating: Rating
    is_best: bool = False


def curves(runs: Sequence[History], stage: str, panels: Sequence[Panel]) -> go.Figure | None:
    """A small plot for each of the `panels` that any run has logged."""
    logged = [run.curves.get(stage, {}) for run in runs]
    panels = [panel for panel in panels if any(panel.metric in each for each in logged)]
    if not panels:
        return None
    columns = 2 if len(panels) in (2, 4) else min(COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    titles = [text(panel.title) for panel in panels]
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.3 / rows)
    for index, panel in enumerate(panels):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        seeds: dict[RunSeries, dict[str, MetricCurve]] = {}
        for run, each in zip(runs, logged, strict=True):
            if not (curve := each.get(panel.metric)):
                continue
            if panel.is_noisy and len(runs) == 1:  # several would bury each other's lines
                faint = {"mode": "lines", "opacity": 0.2, "hoverinfo": "skip", "line_width": 1}
                figure.add_trace(_line(run.series, curve).update(faint), **place)
            seeds.setdefault(run.series, {})[run.label] = (
                curve.smoothed() if panel.is_noisy else curve
            )
        for series, by_label in seeds.items():
            for trace in _over_seeds(series, by_label, panel.is_share):
                figure.add_trace(trace, **place)
        figure.update_yaxes(SHARE_AXIS if panel.is_share else {"hoverformat": ".4~g"}, **place)
    figure.update_xaxes(matches="x", hoverformat=".3~s")
    return _with_legend(figure, runs, 230 * rows, {}).update_layout(hovermode="x")


def ratings(
    runs: Sequence[History], rated: Mapping[int, Sequence[Rated]], levels: Mapping[str, Rating]
) -> go.Figure:
    """`rated` is by the run's place in `runs`."""
    figure, everyone = go.Figure(), [each for line in rated.values() for each in line]
    for place, (number, line) in enumerate(rated.items()):
        aside = (place - (len(rated) - 1) / 2) * min(0.12, 0.6 / len(rated))  # or bars would hide
        x, y = [each.number + aside for each in line], [each.rating.elo for each in line]
        promoted = [at for at, each in enumerate(line) if each.verdict == PROMOTED]
        path = MetricCurve(np.take(x, promoted), np.take(y, promoted))
        figure.add_trace(_line(runs[number].series, path).update(mode="lines", hoverinfo="skip"))
        notes = [f"{each.name}, {_words(each.verdict)}: {each.rating}" for each in line]
        bounds = [(each.rating.low, each.rating.high) for each in line]
        symbols = [SYMBOLS[each.verdict] for each in line]
        figure.add_trace(_points(runs[number], x, y, bounds, notes, symbols))
        for across, each in zip(x, line, strict=True):
            if each.is_best:
                mark = {"text": "<b>best</b>", "yanchor": "bottom", "showarrow": False}
                figure.add_annotation(x=across, y=each.rating.high, bgcolor="white", **mark)

    lowest = min(each.rating.low for each in everyone)
    # The weakest levels lie so far down that they would flatten the rest.
    below = [level.elo for level in levels.values() if level.elo <= lowest]
    low = max(below, default=lowest)
    high = max([each.rating.high for each in everyone] + [each.elo for each in levels.values()])
    room, last = 0.06 * max(high - low, 1), max(each.number for each in everyone)
    label_y = math.inf
    for name, level in sorted(levels.items(), key=lambda item: -item[1].elo):
        label_y = min(level.elo, label_y - room)  # close levels must not overprint
        look = {"color": GREY, "width": 1, "dash": "solid" if level.low == level.high else "dot"}
        figure.add_hline(level.elo, line=look, layer="below", opacity=1)
        label = {"text": f"{text(name)} {level.elo:.0f}", "font_color": "#47515c"}
        figure.add_annotation(
            x=1, xref="paper", xanchor="left", y=label_y, showarrow=False, **label
        )
    figure.update_yaxes(
        title="Elo", range=(low - room, high + 1.5 * room), showgrid=False, zeroline=False
    )
    figure.update_xaxes(
        title="generation of the run",
        range=(-0.5, last + 0.5),
        dtick=1 + last // 8,
        zeroline=False,
    )
    key = {_words(verdict): symbol for verdict, symbol in SYMBOLS.items()}
    return _with_legend(figure, runs, 400, key).update_layout(margin_r=140)


def shortened(name: str) -> str:
    """A path differs from others at its end."""
    return name if len(name) <= MAX_LABEL else f"…{name[-MAX_LABEL:]}"


def win_matrix(
    rows: Sequence[str], columns: Sequence[str], pairs: Mapping[tuple[str, str], Tally]
) -> go.Figure:
    cells = [[pairs.get((row, column)) for column in columns] for row in rows]
    heat_map = go.Heatmap(
        z=[[t and (t.wins + t.draws / 2) / t.matches for t in row] for row in cells],
        text=[[f"{t.wins / t.matches:.0%}" if t else "" for t in row] for row in cells],
        hovertext=[[text(_describe(t)) if t else "" for t in row] for row in cells],
        texttemplate="%{text}",
        textfont_size=13 if len(columns) <= 20 else 10,
        hoverinfo="text",
        hoverongaps=False,
        colorscale=("#d55e00", "#f1f1f1", "#0072b2"),
        zmin=0,
        zmax=1,
        xgap=2,
        ygap=2,
        showscale=False,
    )
    figure = styled(go.Figure(heat_map), 140 + 32 * len(rows))
    for update, names in ((figure.update_xaxes, columns), (figure.update_yaxes, rows)):
        labels = [text(shortened(name)) for name in names]
        update(tickvals=list(range(len(names))), ticktext=labels, showgrid=False, zeroline=False)
    figure.update_xaxes(title="against", side="top")
    return figure.update_yaxes(autorange="reversed").update_layout(
        margin_t=100 if len(columns) > 8 else 60,
        width=NAMES_WIDTH + len(columns) * min(max(880 // len(columns), 34), 90),
    )


def live_and_simulated(runs: Sequence[History], share: str = "kill share") -> go.Figure:
    figure = make_subplots(1, 2, subplot_titles=("win rate", share))
    for run in runs:
        if not (rounds := _rounds(run)):
            continue
        opponent = run.setting("train.validation.opponent")
        if curve := run.curves.get("ppo", {}).get(WIN_RATE + opponent):
            figure.add_trace(_line(run.series, curve.smoothed()).update(opacity=0.45), 1, 1)
        kinds = [("live", "circle", rounds)]
        if closing := run.simulated.get(opponent):
            kinds += [("simulated", "diamond-open", [(run.result_step, closing.tally("", ""))])]
        for kind, symbol, results in kinds:
            wins = [(step, t.wins, t.matches) for step, t in results]
            kills = [(step, t.kills, t.kills + t.other_kills) for step, t in results]
            for column, counts in enumerate((wins, kills), 1):
                counts = [
                    (step, part, whole) for step, part, whole in counts if 0 <= part <= whole > 0
                ]
                x, y = [step for step, _, _ in counts], [part / whole for _, part, whole in counts]
                notes = [
                    f"{kind}, against {opponent}: {part} of {whole}" for _, part, whole in counts
                ]
                # Kills within a match are not independent, and a round does not record by how much.
                bounds = [wilson(p / whole, whole) for _, p, whole in counts if column == 1]
                figure.add_trace(_points(run, x, y, bounds, notes, symbol), 1, column)
    figure.update_yaxes(SHARE_AXIS).update_xaxes(title="PPO steps", matches="x", rangemode="tozero")
    return _with_legend(figure, runs, 320, {"live": "circle", "simulated": "diamond-open"})


def imagined_and_real(runs: Sequence[History]) -> go.Figure | None:
    figure, kinds = go.Figure(), {"real": "circle", "imagined": "diamond-open"}
    for run in runs:
        logged = run.curves.get("ppo", {})
        for kind, metric in (("real", "episode_return"), ("imagined", "imagined_return")):
            if "imagined_return" in logged and (curve := logged.get(metric)):
                look = {
                    "marker_symbol": kinds[kind],
                    "line_dash": "solid" if kind == "real" else "dot",
                }
                figure.add_trace(_line(run.series, curve).update(look, mode="lines+markers"))
    figure.update_xaxes(title="real steps", rangemode="tozero").update_yaxes(title="return")
    return _with_legend(figure, runs, 340, kinds) if figure.data else None


def _rounds(run: History) -> list[tuple[int, Tally]]:
    names = "wins", "draws", "losses", "kills", "other_kills"
    return [
        (int(record["step"]), Tally("", "", *(int(record.get(name, 0)) for name in names)))
        for record in run.records.get("live", ())
        if "mean_score" not in record
    ]


def colour_of(series: RunSeries) -> str:
    return COLOURS[series.number % len(COLOURS)]


def _over_seeds(
    series: RunSeries, seeds: Mapping[str, MetricCurve], is_share: bool
) -> Iterator[go.Scatter]:
    """Their mean in its interval, and each by itself, hidden. `seeds` are by label."""
    if len(seeds) == 1:
        yield _line(series, *seeds.values())
        return
    mean, low, high = band_of(list(seeds.values()))
    if is_share:
        low, high = low.clip(0, 1), high.clip(0, 1)
    if len(mean.steps) == 1:  # which has no area to fill
        yield _line(series, mean).update(error_y={"array": high - mean.values, "thickness": 1})
    else:
        outline = MetricCurve(np.append(mean.steps, mean.steps[::-1]), np.append(high, low[::-1]))
        area = {"mode": "none", "fill": "toself", "fillcolor": colour_of(series), "opacity": 0.16}
        yield _line(series, outline).update(area, hoverinfo="skip")
        yield _line(series, mean)
    for label, curve in seeds.items():
        thin = {"line_width": 0.9, "marker_size": 3, "opacity": 0.7}
        yield _line(series, curve).update(thin, name=text(label), meta=SEED, visible=False)


def _line(series: RunSeries, curve: MetricCurve) -> go.Scatter:
    return go.Scatter(
        x=curve.steps.astype(np.float32),
        y=curve.values.astype(np.float32),
        mode="lines" if len(curve.steps) > FEW_POINTS else "lines+markers",
        line={"color": colour_of(series), "width": 1.8},
        **_of_series(series),
    )


def _points(
    run: History,
    x: Sequence[float],
    y: Sequence[float],
    bounds: Sequence[tuple[float, float]],
    notes: Sequence[str],
    symbol: str | Sequence[str],
) -> go.Scatter:
    colour, crowded = colour_of(run.series), len(x) > 60
    bars = {
        "array": [high - value for value, (_, high) in zip(y, bounds, strict=False)],
        "arrayminus": [value - low for value, (low, _) in zip(y, bounds, strict=False)],
        **{"color": colour, "thickness": 0.4 if crowded else 1, "width": 0},
    }
    return go.Scatter(
        x=x,
        y=y,
        mode="markers",
        marker={"color": colour, "symbol": symbol, "size": 5 if crowded else 9},
        error_y=bars if bounds else None,
        hovertext=[text(f"{run.label}: {note}") for note in notes],
        hoverinfo="text",
        **_of_series(run.series),
    )


def _of_series(series: RunSeries) -> dict[str, object]:
    return {"name": text(series.label), "legendgroup": str(series.number), "showlegend": False}


def _with_legend(
    figure: go.Figure, runs: Sequence[History], height: int, symbols: Mapping[str, str]
) -> go.Figure:
    """Lists the series that are drawn, if the page has several runs, and what `symbols` mean."""
    numbers, blank = {int(trace.legendgroup) for trace in figure.data}, {"x": [None], "y": [None]}
    drawn = sorted({run.series for run in runs if run.series.number in numbers and len(runs) > 1})
    names = [textwrap.wrap(series.label, MAX_LEGEND_LABEL) or [""] for series in drawn]
    for series, lines in zip(drawn, names, strict=True):
        look = _of_series(series) | {"showlegend": True, "name": "<br>".join(map(text, lines))}
        figure.add_trace(go.Scatter(**blank, **look, mode="lines", line_color=colour_of(series)))
    for name, symbol in symbols.items():
        marker = {"color": GREY, "symbol": symbol, "size": 9}
        figure.add_trace(go.Scatter(**blank, name=name, mode="markers", marker=marker))
    widest = max((len(line) for lines in names for line in lines), default=0)
    rows = -(-(len(drawn) + len(symbols)) // (LEGEND_CHARACTERS // (max(widest, 12) + 10)))
    top = 36 + rows * (12 + 16 * max(map(len, names), default=1))
    if len(runs) == 1:
        figure.update_traces(hoverinfo="x+y", selector=lambda trace: trace.hoverinfo is None)
    return styled(figure, height + top).update_layout(
        margin_t=top, showlegend=True, legend_tracegroupgap=0, hoverlabel_namelength=-1
    )


def _words(verdict: str) -> str:
    return verdict.replace("_", " ")


def _describe(t: Tally) -> str:
    return f"{t.first} against {t.second}: {t.wins} wins, {t.draws} draws, {t.losses} losses"
