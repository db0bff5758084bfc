"""What the HTML reports share. Each is one file that loads nothing from outside."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 1100px; margin: 2em auto;
  padding: 0 1em }
h2 { margin: 1.6em 0 0.2em } p { color: #47515c; margin-top: 0.3em }
code { overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
  overflow-x: auto }
th, td { padding: 0.3em 1em; text-align: right; border-bottom: 1px solid #dde2e7 }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal }
.figure { overflow-x: auto; overflow-y: hidden }
"""
# Plotly's grids do not wrap, so a figure of several plots has a second layout, for a narrow screen.
REFLOW = """{
const plot = document.getElementById("{plot_id}"), narrow = matchMedia("(max-width: 760px)");
const [grid, column] = LAYOUTS;
function reflow() {
  const { height, ...layout } = structuredClone(narrow.matches ? column : grid);
  plot.parentElement.style.height = plot.style.height = `${height}px`;
  Plotly.relayout(plot, { ...layout, width: null, height: null, autosize: true });
}
narrow.addEventListener("change", reflow);
if (narrow.matches) reflow();
}"""
STACKED_HEIGHT, STACKED_GAP = 170, 80  # pixels, of each plot in a column and between two
LEGEND_LINE = 20  # pixels; over a column, each name may need a line of its own


def text(name: str) -> str:
    """Safe between tags, and in Plotly's labels, which take some HTML but not &quot;."""
    return escape(name.encode(errors="replace").decode(), quote=False)


def page(title: str, body: str, style: str = "") -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{text(title)}</title>
<style>{STYLE}{style}</style><script>{get_plotlyjs()}</script></head><body>
<h1>{text(title)}</h1>{body}</body></html>
"""


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells[1:])
        return f"<tr><th>{text(cells[0])}</th>{rest}</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    return f"<table><thead>{row(head, 'th')}</thead><tbody>{body}</tbody></table>"


def styled(figure: go.Figure, height: int) -> go.Figure:
    legend = {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"}
    margin = {"l": 10, "r": 10, "t": 60, "b": 10}
    figure.update_annotations(font_size=13).update_yaxes(ticklabelstandoff=6)
    return figure.update_layout(
        template="plotly_white", height=height, legend=legend, margin=margin
    )


def embedded(figure: go.Figure, name: str) -> str:
    config = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
    layouts = _grid_and_column(figure)
    script = layouts and REFLOW.replace("LAYOUTS", json.dumps(layouts))
    html = figure.to_html(
        config, include_plotlyjs=False, post_script=script, full_html=False, div_id=name
    )
    return f'<div class="figure">{html}</div>'


def _grid_and_column(figure: go.Figure) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The changes that put its plots as they are, and one under another. Each has a title."""
    layout = figure.layout
    numbers = sorted({int(trace.xaxis[1:] or 1) for trace in figure.data if trace.xaxis})
    if len(numbers) < 2:
        return None
    pitch = STACKED_HEIGHT + STACKED_GAP
    inner = len(numbers) * pitch - STACKED_GAP
    names = [trace.name for trace in figure.data if trace.showlegend]
    margin = 30 + LEGEND_LINE * sum(1 + name.count("<br>") for name in names)
    column: dict[str, Any] = {"height": inner + margin + STACKED_GAP // 2, "margin.t": margin}
    for row, number in enumerate(numbers):
        suffix, top = number if number > 1 else "", 1 - row * pitch / inner
        column |= {
            f"xaxis{suffix}.domain": (0, 1),
            f"yaxis{suffix}.domain": (max(top - STACKED_HEIGHT / inner, 0), top),
            f"annotations[{number - 1}].x": 0.5,
            f"annotations[{number - 1}].y": top,
        }
    return {key: layout[key] for key in column}, column
