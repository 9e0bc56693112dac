"""The HTML page of learning curves."""

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.reporting.charts import DASHES
from mgce_ray.reporting.page import COLOURS, Section, label, render

SMOOTHING_WINDOWS = 20  # the moving average spans one in this many of a curve's rounds


def learning_page(curves: pd.DataFrame) -> str:
    text = ["The mean return of the episodes played while exploring, smoothed. Each seed has a line."]
    return render(
        "Learning curves", [Section(str(game), text, [_figure(of_game)]) for game, of_game in curves.groupby("game")]
    )


def _figure(curves: pd.DataFrame) -> go.Figure:
    figure = go.Figure(layout={"height": 440, "xaxis_title": "steps", "yaxis_title": "return", "margin": {"t": 20}})
    for number, (strategy, runs) in enumerate(curves.groupby("strategy")):
        line = {"color": COLOURS[number % len(COLOURS)], "dash": DASHES[number // len(COLOURS) % len(DASHES)]}
        for place, (_, curve) in enumerate(runs.groupby("run" if "run" in runs else "strategy")):
            smooth = curve["return"].rolling(max(len(curve) // SMOOTHING_WINDOWS, 1), min_periods=1).mean()
            legend = {"name": label(str(strategy)), "legendgroup": str(number), "showlegend": not place}
            figure.add_scatter(x=list(curve["steps"]), y=list(smooth), mode="lines", line=line, **legend)
    return figure
