"""The rollout report: one HTML file that loads nothing from outside."""

from html import escape

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from sparring.analysis import rollout_figures as figures
from sparring.evaluation.closed_loop import MODEL, WHOLE, Rollouts, Score, score
from sparring.games.interface import GameSpec, Maps

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 1100px; margin: 2em auto;
  padding: 0 1em }
h2 { margin: 1.6em 0 0.2em } p { color: #47515c; margin-top: 0.3em }
code { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.3em 1em; text-align: right; border-bottom: 1px solid #dde2e7 }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal }
tbody tr:last-child * { font-weight: 600 }
"""


def rollout_page(
    rollouts: Rollouts, spec: GameSpec, maps: Maps, weights: str, which_maps: str, context: int
) -> str:
    result, steps = score(rollouts), rollouts.counted.shape[1]
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>World model rollouts: {escape(spec.name)}</title>
<style>{STYLE}</style><script>{get_plotlyjs()}</script></head><body>
<h1>World model rollouts: {escape(spec.name)}</h1>
<p><code>{escape(weights)}</code></p>
<p>After {context} decisions of context, the model ran {steps} decisions
({steps * spec.decision_seconds:.3g} s) on its own predictions, given only the recorded actions and
the map. The model's players were <b>{result.errors[MODEL][WHOLE]:.1f} px</b> from the true ones, on
average, and the better baseline's were <b>{result.baseline(WHOLE):.1f} px</b>. That is over
{result.rows:,} rows of {result.windows:,} windows, on {escape(which_maps)}. A window stops counting
at a respawn or at the end of its match.</p>
{_table(result)}
<h2>Error by step</h2>
<p>Distances are taken across the wrap. Constant velocity includes any gravity that the game
declares.</p>
{_embedded(figures.error_by_step(result), "steps")}
<h2>Error by feature</h2>
<p>The mean absolute error of each field of a player, in its own units, by decisions predicted.</p>
{_embedded(figures.error_by_feature(rollouts, spec), "features")}
<h2>Paths</h2>
<p>Of the windows that count to their end, ranked by the model's error. A dot ends each path.
Click a name in the legend to hide its paths.</p>
{_embedded(figures.paths(rollouts, maps), "paths")}
</body></html>
"""


def _table(result: Score) -> str:
    def row(name: str, cells: list[str], tag: str = "td") -> str:
        return f"<tr><th>{name}</th>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"

    body = [
        row(figures.label(name), [f"{errors[span]:.1f}" for span in result.spans])
        for name, errors in result.errors.items()
    ]
    ratios = [
        f"{error / result.baseline(span):.2f}" if result.baseline(span) else ""
        for span, error in result.errors[MODEL].items()
    ]
    body.append(row("model over the better baseline", ratios))
    head = row("mean distance, px", result.spans, "th")
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def _embedded(figure: go.Figure, name: str) -> str:
    config = {"displaylogo": False, "responsive": True}
    html: str = figure.to_html(config, include_plotlyjs=False, full_html=False, div_id=name)
    return html
