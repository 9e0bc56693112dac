"""Predicted against true scores, for each model."""

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.reporting.page import Section, label, render

MOST_POINTS = 1500


def comparison_page(table: pd.DataFrame, answers: pd.DataFrame) -> str:
    text = ["Each point is a cell that the model did not see. Pick models in the legend."]
    sections = [
        Section(str(name), text, [_scatter(own)], table[table["environment"] == name], folded=False)
        for name, own in answers.groupby("environment")
    ]
    return render("Predicted against true", sections)


def _scatter(answers: pd.DataFrame) -> go.Figure:
    figure = go.Figure(layout={"height": 520, "xaxis_title": "true", "yaxis_title": "predicted", "margin": {"t": 20}})
    ends = [answers["truth"].min(), answers["truth"].max()]
    figure.add_scatter(x=ends, y=ends, mode="lines", name="ideal", line={"dash": "dot", "color": "gray"})
    errors = (answers["score"] - answers["truth"]).abs().groupby(answers["model"]).mean().sort_values()
    for number, name in enumerate(errors.index):
        own = answers[answers["model"] == name]
        own = own.sample(min(len(own), MOST_POINTS), random_state=0)
        names = own["strategy"] + " in " + own["scenario"]
        figure.add_scatter(
            x=list(own["truth"]), y=list(own["score"]), text=list(names.map(label)),
            mode="markers", name=name, marker={"size": 5, "symbol": number}, visible=number < 2 or "legendonly",
        )  # fmt: skip
    return figure
