"""Sections of text, figures and tables, as one page that opens offline."""

import html
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
import plotly.io
from plotly.offline import get_plotlyjs

from mgce_ray.common.tracking_events import emit

MAX_TABLE_ROWS = 2000  # beyond which a page opens slowly
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999999"]

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("mgce_ray.reporting", "."), autoescape=True)


@dataclass(frozen=True)
class Section:
    """A heading, and under it paragraphs, figures, replays and a table, in that order."""

    title: str
    text: list[str]
    figures: list[go.Figure] = field(default_factory=list)
    table: pd.DataFrame | None = None
    folded: bool = True  # whether the table starts closed
    panels: list[go.Figure] = field(default_factory=list)  # small figures, side by side
    replays: list[dict[str, Any]] = field(default_factory=list)


def label(name: str) -> str:
    """Plotly reads tags in its labels, so users' names are escaped."""
    return html.escape(name, quote=False)


def render(title: str, sections: list[Section], findings: list[str] | None = None) -> str:
    """The page's HTML, with `findings` as a list at the top. Its figures also go to the tracker, if there is one."""
    emit({f"figures/{s.title} {n}": figure for s in sections for n, figure in enumerate(s.figures + s.panels, 1)})
    return _TEMPLATES.get_template("page.html.j2").render(
        title=title,
        sections=sections,
        findings=findings,
        plotly=get_plotlyjs(),
        figure_html=_figure_html,
        table_html=_table_html,
        max_rows=MAX_TABLE_ROWS,
    )


def _figure_html(figure: go.Figure) -> str:
    figure.update_layout(colorway=COLOURS, font={"family": "system-ui, sans-serif"})
    # The legend goes under the plot, so that on a narrow screen the plot keeps the whole width.
    figure.update_layout(legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"})
    options = {"displayModeBar": False, "responsive": True}  # that bar has a button which uploads to Plotly's cloud
    plain, height = figure.to_dict(), figure.layout.height
    plain["layout"]["template"] = _theme()
    return plotly.io.to_html(
        plain, options, include_plotlyjs=False, full_html=False, default_height=height, validate=False
    )


@cache
def _theme() -> dict[str, Any]:
    """Plotly would validate all of it again for each figure, which is most of the time that a page takes."""
    return plotly.io.templates["plotly_white"].to_plotly_json()


def _table_html(table: pd.DataFrame) -> str:
    return table.head(MAX_TABLE_ROWS).to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format)
