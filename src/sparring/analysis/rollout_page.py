"""The rollout report: one HTML file that loads nothing from outside."""

from html import escape

from sparring.analysis import rollout_figures as figures
from sparring.analysis.page import embedded, page, table
from sparring.core.source import Maps
from sparring.evaluation.closed_loop import MODEL, WHOLE, Rollouts, RolloutScore, score
from sparring.games.interface import GameSpec

STYLE = "tbody tr:last-child * { font-weight: 600 }"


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
{_table(result)}
<h2>Error by step</h2>
<p>Distances are taken across the wrap. Constant velocity includes any gravity that the game
declares.</p>
{embedded(figures.error_by_step(result), "steps")}
<h2>Error by feature</h2>
<p>The mean absolute error of each field of a player, in its own units, by decisions predicted.</p>
{embedded(figures.error_by_feature(rollouts, spec), "features")}
<h2>Paths</h2>
<p>Of the windows that count to their end, ranked by the model's error. A dot ends each path.
Click a name in the legend to hide its paths.</p>
{embedded(figures.paths(rollouts, maps), "paths")}
"""
    return page(f"World model rollouts: {spec.name}", body, STYLE)


def _table(result: RolloutScore) -> str:
    rows = [
        [figures.label(name), *(f"{errors[span]:.1f}" for span in result.spans)]
        for name, errors in result.errors.items()
    ]
    ratios = [
        f"{error / result.baseline(span):.2f}" if result.baseline(span) else ""
        for span, error in result.errors[MODEL].items()
    ]
    rows.append(["model over the better baseline", *ratios])
    return table(["mean distance, px", *result.spans], rows)
