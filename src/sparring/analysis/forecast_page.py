"""The report on a predictor: its error by part and by horizon, beside simple baselines."""

import math
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from sparring.analysis.page import embedded, page, styled, table, text
from sparring.analysis.rollout_page import curve
from sparring.evaluation.closed_loop import MARKED_STEPS, MODEL, WHOLE
from sparring.training.imagination.forecasts import DRAWS, Forecasts

COLUMNS = 3
CEILING = 2.0  # of a plot: a baseline that runs away must not flatten the rest


def forecast_page(found: Forecasts, game: str, weights: str, player: str) -> str:
    body = f"""
<p><code>{text(weights)}</code></p>
<p>From {found.windows:,} states of new episodes, which <code>{text(player)}</code> played, the
model ran on its own predictions, given only the recorded actions. Its forecast is the mean of
{DRAWS} draws. An error is the root mean square, in standard deviations of each number, so guessing
the mean gives about 1. For integers it is the root of the share that is wrong. A window stops
counting where its episode ends.</p>
{table(*errors_table(found))}
<h2>Error by decisions predicted</h2>
<p>The model is to be trusted for as long as it stays well below every baseline. What is pure
chance cannot be forecast, and stays at 1.</p>
{embedded(_by_part(found), "parts")}
"""
    return page(f"World model forecasts: {game}", body)


def errors_table(found: Forecasts) -> tuple[list[str], list[list[str]]]:
    """The headings and the rows. Each cell has the model's error, and the best baseline's."""
    some = next(iter(found.squares.values()))[MODEL]
    spans: list[int | str] = [
        WHOLE,
        *(at for at in MARKED_STEPS if at <= len(some) and not math.isnan(some[at - 1])),
    ]
    rows = [
        [
            part,
            *(
                f"{found.error(part, MODEL, at):.2f} ({found.baseline(part, at)[0]:.2f})"
                for at in spans
            ),
            found.baseline(part)[1].replace("_", " "),
        ]
        for part in found.squares
    ]
    names = (at if isinstance(at, str) else f"step {at}" for at in spans)
    return ["model (best baseline)", *names, "best baseline"], rows


def report_fields(found: Forecasts) -> dict[str, Any]:
    """For JSON, in which a step that no window reached is null."""

    def known(error: float) -> float | None:
        return None if math.isnan(error) else error

    parts = {
        part: {
            "error": known(found.error(part, MODEL)),
            "baseline_error": known(found.baseline(part)[0]),
            "baseline": found.baseline(part)[1],
            "error_by_step": {n: list(map(known, found.by_step(part, n))) for n in predictors},
        }
        for part, predictors in found.squares.items()
    }
    return {"windows": found.windows, "parts": parts}


def _by_part(found: Forecasts) -> go.Figure:
    columns, named = min(COLUMNS, len(found.squares)), set[str]()
    rows = -(-len(found.squares) // columns)
    titles = list(map(text, found.squares))
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.3 / rows)
    for index, (part, predictors) in enumerate(found.squares.items()):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        lines = {name: found.by_step(part, name) for name in predictors}
        for name, errors in lines.items():
            figure.add_trace(curve(name, errors, name not in named), **place)
            named.add(name)
        top, own = (
            max((e for each in some for e in each if not math.isnan(e)), default=0)
            for some in (lines.values(), [lines[MODEL]])
        )
        figure.update_yaxes(range=(0, 1.05 * max(1, min(top, max(CEILING, own)))), **place)
    return styled(figure, 70 + 260 * rows).update_layout(hovermode="x")
