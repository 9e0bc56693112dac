"""Learning curves."""

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.reporting.charts import DASHES
from mgce_ray.reporting.page import COLOURS, Section, label, render


def learning_page(curves: pd.DataFrame) -> str:
    text = ["The mean return of the episodes played while exploring, smoothed."]
    return render("Learning curves", [Section(str(game), text, [_figure(own)]) for game, own in curves.groupby("game")])


def _figure(curves: pd.DataFrame) -> go.Figure:
    figure = go.Figure(layout={"height": 440, "xaxis_title": "steps", "yaxis_title": "return", "margin": {"t": 20}})
    for number, (strategy, own) in enumerate(curves.groupby("strategy")):
        smooth = own["return"].rolling(max(len(own) // 20, 1), min_periods=1).mean()
        dash = DASHES[number // len(COLOURS) % len(DASHES)]
        figure.add_scatter(
            x=list(own["steps"]), y=list(smooth), name=label(str(strategy)), mode="lines", line_dash=dash
        )
    return figure
