"""What the HTML reports share. Each is one file that loads nothing from outside."""

from collections.abc import Iterable, Sequence
from html import escape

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
"""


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
    figure.update_annotations(font_size=13)
    return figure.update_layout(
        template="plotly_white", height=height, legend=legend, margin=margin
    )


def embedded(figure: go.Figure, name: str) -> str:
    config = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
    html: str = figure.to_html(config, include_plotlyjs=False, full_html=False, div_id=name)
    return html
