"""Rolls a world model forward on recorded windows, and reports on it in one HTML file.

Shapes: W windows, T predicted decisions, S seats.
"""

import math
from dataclasses import replace
from html import escape

import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor

from sparring.analysis.page import embedded, page, styled, table
from sparring.core.progress import Progress, Stage
from sparring.core.source import EnvFactory, Maps, Scenery
from sparring.core.vec_env import SimulatorConfig
from sparring.evaluation.closed_loop import (
    COASTING,
    MODEL,
    STILL,
    WHOLE,
    Rollouts,
    RolloutScore,
    roll_out,
    score,
)
from sparring.games.interface import Game, GameSpec
from sparring.model.networks.world_model import WorldModel
from sparring.training.collect.collection import SkillConfig
from sparring.training.collect.recording import record_windows
from sparring.training.imagination.forecasts import MEAN

SEAT_ROWS_AT_ONCE = 140_000
TRUTH = "truth"
COLOURS = {
    TRUTH: "#1b1f24",
    MODEL: "#d55e00",
    STILL: "#7b8794",
    COASTING: "#0072b2",
    MEAN: "#009e73",
}
DASHES = {TRUTH: "solid", MODEL: "solid", STILL: "dash", COASTING: "dot", MEAN: "dashdot"}
SHOWN_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)  # of the model's error; not only its best
FEATURE_COLUMNS, MAP_COLUMNS = 5, 2
STYLE = "tbody tr:last-child * { font-weight: 600 }"


def roll_out_windows(
    model: WorldModel,
    envs: EnvFactory,
    config: SimulatorConfig,
    skill: SkillConfig,
    context: int,
    steps: int,
) -> Stage[Rollouts]:
    """One window from each of `config.matches`."""
    game, windows, length, parts = envs.source, config.matches, context + 1 + steps, []
    assert isinstance(game, Game)
    at_once = max(1, SEAT_ROWS_AT_ONCE // (length * envs.seats))
    for first in range(0, windows, at_once):
        yield Progress(first, windows)
        part = replace(config, matches=min(at_once, windows - first), first_match=first)
        rows = record_windows(game, envs.environment, envs.maps, part, skill, length)
        parts.append(roll_out(model, game, envs.maps, rows, context))
    yield Progress(windows, windows)
    return Rollouts.join(parts)


def rollout_page(
    rollouts: Rollouts, spec: GameSpec, maps: Maps, weights: str, which_maps: str, context: int
) -> str:
    result, steps = score(rollouts), rollouts.counted.shape[1]
    body = f"""
<p><code>{escape(weights)}</code></p>
<p>After {context} decisions of context, the model ran {steps} decisions
({steps * spec.decision_seconds:.3g} s) on its own predictions, given only the recorded actions and
the map. The model's players were <b>{result.errors[MODEL][WHOLE]:.1f} px</b> from the true ones, on
average, and the better baseline's were <b>{result.baseline(WHOLE):.1f} px</b>. That is over
{result.rows:,} rows of {result.windows:,} windows, on {escape(which_maps)}. A window stops counting
at a respawn or at the end of its match.</p>
{table(*distances(result))}
<h2>Error by step</h2>
<p>Distances are taken across the wrap. Constant velocity includes any gravity that the game
declares.</p>
{embedded(_error_by_step(result), "steps")}
<h2>Error by feature</h2>
<p>The mean absolute error of each field of a player, in its own units, by decisions predicted.</p>
{embedded(_error_by_feature(rollouts, spec), "features")}
<h2>Paths</h2>
<p>Of the windows that count to their end, ranked by the model's error. A dot ends each path.
Click a name in the legend to hide its paths.</p>
{embedded(_paths(rollouts, maps), "paths")}
"""
    return page(f"World model rollouts: {spec.name}", body, STYLE)


def distances(result: RolloutScore) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows of a table."""
    rows = [
        [_label(name), *(f"{errors[span]:.1f}" for span in result.spans)]
        for name, errors in result.errors.items()
    ]
    ratios = [
        f"{error / result.baseline(span):.2f}" if result.baseline(span) else ""
        for span, error in result.errors[MODEL].items()
    ]
    rows.append(["model over the better baseline", *ratios])
    return ["mean distance, px", *result.spans], rows


def _label(predictor: str) -> str:
    return predictor.replace("_", " ")


def _error_by_step(score: RolloutScore) -> go.Figure:
    figure = go.Figure([curve(name, errors, True) for name, errors in score.by_step.items()])
    figure.update_xaxes(title="decisions predicted")
    figure.update_yaxes(title="mean distance, px", rangemode="tozero")
    return styled(figure, 400).update_layout(hovermode="x unified")


def _error_by_feature(rollouts: Rollouts, spec: GameSpec) -> go.Figure:
    rows = -(-len(spec.player_fields) // FEATURE_COLUMNS)
    figure = make_subplots(
        rows, FEATURE_COLUMNS, subplot_titles=spec.player_fields, vertical_spacing=0.36 / rows
    )
    for name, errors_WTSF in rollouts.errors.items():
        for index, errors_WT in enumerate(errors_WTSF.abs().mean(dim=2).unbind(2)):
            row, column = divmod(index, FEATURE_COLUMNS)
            trace = curve(name, rollouts.by_step(errors_WT), index == 0)
            figure.add_trace(trace, row + 1, column + 1)
    return styled(figure.update_yaxes(rangemode="tozero"), 70 + 210 * rows)


def _paths(rollouts: Rollouts, maps: Maps) -> go.Figure:
    windows, titles = _examples(rollouts)
    rows = -(-len(windows) // MAP_COLUMNS)
    figure = make_subplots(
        rows,
        MAP_COLUMNS,
        subplot_titles=titles,
        horizontal_spacing=0.02,
        vertical_spacing=0.1 / rows,
    )
    for index, window in enumerate(windows):
        scenery, steps = maps.scenery(int(rollouts.map_ids[window])), rollouts.counted[window].sum()
        truth_TS2 = rollouts.truth[window, : steps + 1, :, :2]
        traces = [_walls(scenery)]
        for name in (COASTING, TRUTH, MODEL):
            path_TS2 = truth_TS2.clone()
            if name != TRUTH:
                path_TS2[1:] += rollouts.errors[name][window, :steps, :, :2]
            traces += [
                _path(name, path_T2, scenery, legend=index == seat == 0)
                for seat, path_T2 in enumerate(path_TS2.unbind(1))
            ]
        traces.append(_starts(truth_TS2[0], legend=index == 0))
        place = {"row": index // MAP_COLUMNS + 1, "col": index % MAP_COLUMNS + 1}
        for trace in traces:
            figure.add_trace(trace, **place)
        left, top, width, height = scenery.world
        figure.update_xaxes(range=(left, left + width), **place)
        figure.update_yaxes(range=(top + height, top), scaleanchor=f"x{index + 1}", **place)
    hidden = {"visible": False, "constrain": "domain"}
    figure.update_xaxes(**hidden).update_yaxes(**hidden)
    return styled(figure, 70 + 430 * rows).update_layout(plot_bgcolor="#f4f6f8")


def _examples(rollouts: Rollouts) -> tuple[list[int], list[str]]:
    """Windows from the best to the worst, of those that run to the end with somebody moving."""
    steps_W = rollouts.counted.sum(dim=1)
    longest_W = steps_W == steps_W.max()
    moving_W = longest_W & (rollouts.distances(STILL)[:, : steps_W.max()].amax(dim=1) > 0)
    candidates = (moving_W if moving_W.any() else longest_W).nonzero()[:, 0]
    errors, order = rollouts.distances(MODEL)[candidates, : steps_W.max()].mean(dim=1).sort()
    ranks = {round(share * (len(order) - 1)): share for share in SHOWN_QUANTILES}
    titles = [f"percentile {100 * q:.0f}: {errors[rank]:.0f} px off" for rank, q in ranks.items()]
    return [int(candidates[order[rank]]) for rank in ranks], titles


def curve(name: str, values: list[float], legend: bool) -> go.Scatter:
    return _line(name, list(range(1, len(values) + 1)), values, legend, yhoverformat=".3~f")


def _line(name: str, x: list[float], y: list[float], legend: bool, **more: object) -> go.Scatter:
    line = {"color": COLOURS[name], "dash": DASHES[name], "width": 1.2 if name == COASTING else 2}
    style = {"mode": "lines", "line": line, "showlegend": legend, "legendgroup": name}
    return go.Scatter(x=x, y=y, name=_label(name), **style | more)


def _path(name: str, path_T2: Tensor, scenery: Scenery, legend: bool) -> go.Scatter:
    """Broken where it wraps, with a dot at its end."""
    corner_2, size_2 = torch.tensor(scenery.world).split(2)
    path_T2 = (path_T2 - corner_2) % size_2 + corner_2
    jumps = (path_T2.diff(dim=0, prepend=path_T2[:1]).abs() > size_2 / 2).any(dim=1).tolist()
    points: list[tuple[float, float, str]] = []
    for step, ((x, y), jump) in enumerate(zip(path_T2.tolist(), jumps, strict=True)):
        points += [(math.nan, math.nan, "")] * jump + [(round(x, 1), round(y, 1), f"step {step}")]
    xs, ys, texts = map(list, zip(*points, strict=True))
    marker = {"size": [0] * (len(xs) - 1) + [9], "opacity": 1, "line": {"width": 0}}
    return _line(name, xs, ys, legend, mode="lines+markers", marker=marker, text=texts)


def _starts(starts_S2: Tensor, legend: bool) -> go.Scatter:
    x, y = starts_S2.t().tolist()
    marker = {"symbol": "circle-open", "size": 17, "color": COLOURS[STILL], "line": {"width": 2}}
    name = f"start ({_label(STILL)})"
    return go.Scatter(
        x=x, y=y, mode="markers", marker=marker, name=name, legendgroup=STILL, showlegend=legend
    )


def _walls(scenery: Scenery) -> go.Scatter:
    x: list[float | None] = []
    y: list[float | None] = []
    for left, top, width, height in scenery.walls:
        x += [left, left + width, left + width, left, left, None]
        y += [top, top, top + height, top + height, top, None]
    look = {"fill": "toself", "fillcolor": "#c5ccd3", "line": {"width": 0}, "mode": "lines"}
    return go.Scatter(x=x, y=y, hoverinfo="skip", showlegend=False, **look)
