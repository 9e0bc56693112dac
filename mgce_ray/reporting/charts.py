"""Plotly figures for reports on strategies. Traces differ in symbol or dash as well as in colour."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from mgce_ray.reporting.page import COLOURS, label
from mgce_ray.tables.numbers_as_text import rounded

SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon", "cross"]
DASHES = ["solid", "dash", "dot", "dashdot"]
RADAR_VISIBLE, RADAR_IN_LEGEND = 4, 24  # strategies; more than a few outlines hide each other
MAX_ROWS, LAST_ROWS = 30, 5  # of an interval plot, which must fit a screen; a longer one keeps its two ends
MAX_MARKERS = 6000  # in a figure, beyond which a browser draws slowly
MAX_LABELS = 80  # on a heatmap's x axis, beyond which they overlap
BLUE, ORANGE = COLOURS[:2]
MAX_WRITTEN_COLUMNS, MAX_WRITTEN_CELLS = 24, 600  # of a heatmap whose cells show their values
Figure = go.Figure


def blank_figure(title: str, height: int) -> go.Figure:
    margin = {"t": 40, "b": 50, "l": 10, "r": 10}
    return go.Figure(layout={"title": {"text": label(title), "font_size": 15}, "height": height, "margin": margin})


def radar(theta: pd.DataFrame) -> go.Figure:
    """A radar chart of `theta`, which is strategy × capability. Later rows stay hidden until picked in the legend."""
    figure = go.Figure(layout={"height": 580, "margin": {"t": 30, "b": 130, "l": 90, "r": 90}})
    axes = [label(name) for name in theta.columns]
    for n, (strategy, values) in enumerate(theta.head(RADAR_IN_LEGEND).iterrows()):
        figure.add_scatterpolar(
            r=[*values, values.iloc[0]], theta=[*axes, axes[0]], name=label(str(strategy)), mode="lines+markers",
            marker={"symbol": SYMBOLS[n % len(SYMBOLS)], "size": 8}, line_dash=DASHES[n % len(DASHES)],
            visible=n < RADAR_VISIBLE or "legendonly",
        )  # fmt: skip
    return figure.update_layout(
        polar={"radialaxis": {"range": [0, 1], "angle": 45, "tickangle": 45}, "angularaxis": {"type": "category"}}
    )


def intervals(
    title: str,
    rows: pd.DataFrame,
    columns: tuple[str, str, str],
    axis: str,
    neutral: float | None = None,
    ascending: bool = False,
) -> go.Figure:
    """A dot and an error bar for each `strategy` of `rows`. `columns` name the value and its low and high ends.

    `rows` may also have `predicted`, which changes the dot's symbol. A dotted line marks the `neutral` value.
    The highest comes first, unless they are `ascending`, as costs are.
    """
    rows = rows.sort_values(columns[0], ascending=ascending)
    if (count := len(rows)) > MAX_ROWS:
        title += f": first {MAX_ROWS - LAST_ROWS} and last {LAST_ROWS} of {count}"
        rows = pd.concat([rows[: MAX_ROWS - LAST_ROWS], rows[-LAST_ROWS:]])
    names = list(rows["strategy"].map(label))
    value, low, high = rows[list(columns)].to_numpy(float).T
    figure = blank_figure(title, 150 + 19 * len(rows))
    if neutral is not None:
        figure.add_shape(
            x0=neutral,
            x1=neutral,
            y0=0,
            y1=1,
            yref="paper",
            type="line",
            line={"dash": "dot", "color": "gray", "width": 1},
        )
    predicted = rows["predicted"].to_numpy() if "predicted" in rows else np.zeros(len(rows), bool)
    for chosen, name, symbol, colour in (
        (~predicted, "measured", "circle", BLUE),
        (predicted, "predicted", "diamond-open", ORANGE),
    ):
        if chosen.any():
            above, below = (high - value)[chosen], (value - low)[chosen]
            bars = {"array": above, "arrayminus": below, "width": 0, "thickness": 1.5}
            marker = {"symbol": symbol, "color": colour, "size": 8}
            strategies = np.array(names)[chosen].tolist()
            figure.add_scatter(x=value[chosen], y=strategies, error_x=bars, mode="markers", marker=marker, name=name)
    figure.update_yaxes(type="category", categoryorder="array", categoryarray=names[::-1], dtick=1, ticklabelstandoff=4)
    return figure.update_layout(
        xaxis_title=label(axis), showlegend=bool(predicted.any()), margin_b=50 + 30 * predicted.any()
    )


def heatmap(
    title: str,
    values: pd.DataFrame,
    shades: pd.DataFrame,
    predicted: pd.DataFrame | None = None,
    colours: str = "Viridis",
    ends: tuple[str, str] = ("worse", "better"),
) -> go.Figure:
    """A heatmap of `values`, coloured by `shades` from 0 for bad to 1 for good, which the colour bar calls `ends`.

    `predicted` cells are marked.
    """
    x, y = [label(name) for name in values.columns], [label(name) for name in values.index]
    is_written = len(x) <= MAX_WRITTEN_COLUMNS and values.size <= MAX_WRITTEN_CELLS
    cells = go.Heatmap(
        z=shades.to_numpy(np.float32), x=x, y=y, colorscale=colours, zmin=0, zmax=1,
        customdata=values.to_numpy(np.float32), hovertemplate="%{y}<br>%{x}<br>%{customdata:.4~r}<extra></extra>",
        hoverongaps=False, showscale=not is_written,
        colorbar={"thickness": 10, "tickvals": [0, 1], "ticktext": list(ends)},
    )  # fmt: skip
    if is_written:
        marks = np.where(False if predicted is None else predicted, "~", "")
        cells.update(text=(marks + values.map(rounded).to_numpy(str)).tolist(), texttemplate="%{text}")
    figure = go.Figure(cells)
    if predicted is not None and (count := int(predicted.sum(axis=None))):
        dotted = count <= MAX_MARKERS and not is_written
        title += f": {count / predicted.size:.0%} predicted" + " (dots)" * dotted + " (~)" * is_written
        i, j = np.nonzero(predicted.to_numpy() & dotted)
        dot = {
            "color": "white",
            "size": min(4, 500 / len(x)),
            "line": {"color": "black", "width": 0.6 if len(x) < 125 else 0},
        }
        figure.add_scatter(
            x=np.array(x)[j].tolist(), y=np.array(y)[i].tolist(), mode="markers", marker=dot, hoverinfo="skip"
        )
    figure.update_xaxes(type="category", range=[-0.5, len(x) - 0.5], tickangle=-60, showgrid=False)
    named, longest = len(x) <= MAX_LABELS, max(map(len, x))
    figure.update_xaxes(showticklabels=named, title=None if named else f"{len(x):,} columns; point at one for its name")
    figure.update_yaxes(type="category", range=[len(y) - 0.5, -0.5], showgrid=False)
    return figure.update_layout(
        title={"text": label(title), "font_size": 15},
        height=min(130 + 22 * len(y), 850) + (min(6 * longest, 240) if named else 0),
        margin={"t": 40, "l": 10, "r": 10},
    )


def scenario_map(traits: pd.DataFrame, groups: pd.Series) -> go.Figure:
    """Each scenario's discrimination against its difficulty, with a symbol per group if there are few groups."""
    figure = go.Figure(layout={"height": 440, "xaxis_title": "difficulty", "yaxis_title": "discrimination"})
    few = groups.nunique() <= len(SYMBOLS)
    for n, (name, rows) in enumerate(traits.groupby(groups.to_numpy() if few else np.zeros(len(groups)))):
        figure.add_scatter(
            x=rows["difficulty"], y=rows["discrimination"], text=list(rows["scenario"].map(label)), mode="markers",
            marker={"symbol": SYMBOLS[n], "size": 9 if few else 5}, name=label(str(name)) if few else "scenario",
        )  # fmt: skip
    return figure.update_layout(margin={"t": 20, "l": 10, "r": 10})


def agreement(points: pd.DataFrame, truth: str, by: str, shown: int = len(SYMBOLS)) -> go.Figure:
    """Each point's predicted `score` against its `truth`, with a trace for each value of the column `by`."""
    figure = go.Figure(layout={"height": 520, "xaxis_title": "measured", "yaxis_title": "predicted"})
    ends = [points[truth].min(), points[truth].max()]
    figure.add_scatter(x=ends, y=ends, mode="lines", name="ideal", line={"dash": "dot", "color": "gray"})
    for n, (name, rows) in enumerate(points.groupby(by, sort=False)):
        rows = rows.sample(min(len(rows), MAX_MARKERS // 4), random_state=0)
        figure.add_scatter(
            x=rows[truth], y=rows["score"], text=list((rows["strategy"] + " in " + rows["scenario"]).map(label)),
            mode="markers", name=label(str(name)), visible=n < shown or "legendonly",
            marker={"size": 6, "symbol": f"{SYMBOLS[n % len(SYMBOLS)]}-open"},
        )  # fmt: skip
    return figure.update_layout(margin={"t": 20, "l": 10, "r": 10})
