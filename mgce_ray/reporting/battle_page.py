"""The report on a battle model."""

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.models.battle_model import BattleModel
from mgce_ray.models.massne import Massne
from mgce_ray.models.massne_network import CURVES
from mgce_ray.reporting.page import COLOURS, Section, label, render


def battle_page(title: str, model: BattleModel) -> str:
    text = "Figures on battles that the model did not learn from."
    sections = [Section("Accuracy", [text], [], pd.DataFrame([model.validation]), folded=False)]
    if isinstance(model, Massne):
        curves = model.utility_curves().groupby(["unit", "count"], as_index=False)[list(CURVES)].mean()
        text = "What a squad is worth as it grows, averaged over the terrains. Pick units in the legend."
        sections.append(Section("Utility curves", [text], [_curve_figure(curves, curve) for curve in CURVES]))
    return render(f"Battle model: {title}", sections)


def _curve_figure(curves: pd.DataFrame, curve: str) -> go.Figure:
    figure = go.Figure(layout={"height": 360, "xaxis_title": "units in the squad", "yaxis_title": f"{curve} utility"})
    for number, (unit, own) in enumerate(curves.groupby("unit")):
        visible = True if number < len(COLOURS) else "legendonly"
        figure.add_scatter(
            x=list(own["count"]), y=list(own[curve]), name=label(str(unit)), mode="lines", visible=visible
        )
    return figure.update_layout(margin={"t": 20})
