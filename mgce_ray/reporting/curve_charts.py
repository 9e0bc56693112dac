"""Plotly figures of a score along one axis or two."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from mgce_ray.reporting.charts import DASHES, SYMBOLS, blank_figure
from mgce_ray.reporting.page import COLOURS, label

MAX_CURVES, MAX_MARKED_POINTS = len(COLOURS), 15
MAX_SHORT_NAME, LEGEND_LINE = 16, 20  # letters, and pixels: a longer name takes a line of the legend to itself
LOG_RANGE = 20  # an axis whose ends differ by this factor is logarithmic, if its values are spaced that way


def bands(
    title: str,
    rows: pd.DataFrame,
    columns: tuple[str, str],
    axes: tuple[str, str],
    order: list[str],
    joined: bool = True,
) -> go.Figure:
    """A line for each `strategy` of `rows`, in a band from `low` to `high`. Its style follows its place in `order`.

    Points that are not `joined`, and categories, get error bars instead.
    """
    (x, y), curves = columns, dict(iter(rows.groupby("strategy")))
    shown = [name for name in order if name in curves][:MAX_CURVES]
    if len(curves) > len(shown):
        title += f": the best {len(shown)} of {len(curves)}"
    has_long_names = max(map(len, shown), default=0) > MAX_SHORT_NAME
    legend_height = LEGEND_LINE * len(shown) if has_long_names else 0
    figure = blank_figure(title, 380 + legend_height)
    is_numeric = pd.api.types.is_numeric_dtype(rows[x])
    joined &= is_numeric
    for name in shown:
        curve, n = curves[name].sort_values(x), order.index(name)
        colour, along = COLOURS[n % len(COLOURS)], (curve[x] if is_numeric else curve[x].map(label)).tolist()
        line = {
            "x": along, "y": curve[y].tolist(), "name": label(name), "legendgroup": str(n),
            "line": {"color": colour, "dash": DASHES[n % len(DASHES)]}, "marker": {"symbol": SYMBOLS[n % len(SYMBOLS)]},
            "mode": ("lines+markers" if len(curve) <= MAX_MARKED_POINTS else "lines") if joined else "markers",
        }  # fmt: skip
        if not joined:
            above, below = curve["high"] - curve[y], curve[y] - curve["low"]
            line |= {
                "error_y": {"array": above.tolist(), "arrayminus": below.tolist(), "width": 0},
                "offsetgroup": str(n),
            }
        elif curve["low"].notna().any():
            figure.add_scatter(
                x=along + along[::-1], y=[*curve["high"].fillna(curve[y]), *curve["low"].fillna(curve[y])[::-1]],
                fill="toself", fillcolor=f"rgba{(*hex_to_rgb(colour), 0.14)}", mode="none", legendgroup=str(n),
                showlegend=False, hoverinfo="skip",
            )  # fmt: skip
        figure.add_scatter(**line)
    kind = "category" if not is_numeric else "log" if _is_logarithmic(np.unique(rows[x])) else "linear"
    figure.update_layout(xaxis={"title": label(axes[0]), "type": kind}, yaxis_title=label(axes[1]))
    if kind == "log" and rows[x].nunique() <= MAX_MARKED_POINTS:
        figure.update_xaxes(tickvals=np.unique(rows[x]).tolist(), tickformat=".3~g")
    mode = "overlay" if is_numeric else "group"
    return figure.update_layout(showlegend=True, scattermode=mode, margin_b=100 + legend_height)


def surface(title: str, grid: pd.DataFrame, ends: list[float], name: str) -> go.Figure:
    """A heatmap of the score `name` over two parameters, which are the `grid`'s axes, as text. Colours span `ends`."""
    x, y = ([label(value) for value in axis] for axis in (grid.columns, grid.index))
    figure = blank_figure(title, 380).add_heatmap(
        z=grid.to_numpy(float).tolist(), x=x, y=y, zmin=ends[0], zmax=ends[1], colorscale="Viridis",
        texttemplate="%{z:.3~r}" if grid.size <= 100 else None, colorbar={"thickness": 10, "title": label(name)},
    )  # fmt: skip
    figure.update_xaxes(type="category", title=label(str(grid.columns.name)), showgrid=False)
    return figure.update_yaxes(type="category", title=label(str(grid.index.name)), showgrid=False)


def _is_logarithmic(values: np.ndarray) -> bool:
    return bool(values[0] > 0 and values[-1] >= LOG_RANGE * values[0] and np.median(values) < values[-1] / 4)
