"""Plotly figures of a score along one axis or two."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from mgce_ray.reporting.charts import DASHES, SYMBOLS, blank_figure
from mgce_ray.reporting.page import COLOURS, label
from mgce_ray.tables.numbers_as_text import rounded

MAX_CURVES, MAX_MARKED_POINTS = len(COLOURS), 15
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
    figure = blank_figure(title + f": the best {len(shown)} of {len(curves)}" * (len(curves) > len(shown)), 380)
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
    return figure.update_layout(showlegend=True, scattermode="overlay" if is_numeric else "group", margin_b=100)


def surface(title: str, grid: pd.DataFrame, ends: list[float], name: str) -> go.Figure:
    """A heatmap of the score `name` over two parameters, which are the `grid`'s axes. Colours span `ends`."""
    x, y = (
        [rounded(v) if isinstance(v, float) else label(str(v)) for v in axis] for axis in (grid.columns, grid.index)
    )
    figure = blank_figure(title, 380).add_heatmap(
        z=grid.to_numpy(float).tolist(), x=x, y=y, zmin=ends[0], zmax=ends[1], colorscale="Viridis",
        texttemplate="%{z:.3~r}" if grid.size <= 100 else None, colorbar={"thickness": 10, "title": label(name)},
    )  # fmt: skip
    figure.update_xaxes(type="category", title=label(str(grid.columns.name)), showgrid=False)
    return figure.update_yaxes(type="category", title=label(str(grid.index.name)), showgrid=False)


def _is_logarithmic(values: np.ndarray) -> bool:
    return bool(values[0] > 0 and values[-1] >= LOG_RANGE * values[0] and np.median(values) < values[-1] / 4)
