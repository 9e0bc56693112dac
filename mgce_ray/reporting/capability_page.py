"""The report on strategies: capabilities, and scores in each environment."""

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.analysis.profiles import capability_profile, caveats
from mgce_ray.models.capability import CapabilityModel
from mgce_ray.models.mgce import Mgce
from mgce_ray.reporting.page import COLOURS, Section, label, render

SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon"]


def capability_page(
    title: str,
    model: CapabilityModel | None,
    predictions: pd.DataFrame,
    note: str | None = None,
    failures: pd.DataFrame | None = None,
) -> str:
    sections = []
    if failures is not None and len(failures):
        sections.append(Section("Failed cells", ["These have no score, measured or predicted."], [], failures, False))
    if not isinstance(model, Mgce):
        sections.append(Section("Capabilities", [note or "This model has no profile."]))
    else:
        sections.append(_capabilities(model))
    order = list(model.evidence.strategies if model else predictions["strategy"].unique())
    sections += [
        _environment(str(name), cells, order) for name, cells in predictions.groupby("environment", sort=False)
    ]
    if isinstance(model, Mgce):
        text = (
            "Difficulty is the capability that a scenario asks for, discrimination how sharply it separates "
            "strategies, and floor what a helpless one scores."
        )
        sections.append(Section("Scenarios", [text], [], model.scenario_traits()))
    return render(f"Strategy evaluation: {title}", sections)


def _capabilities(model: Mgce) -> Section:
    profile = capability_profile(model)
    text = [
        "The chart shows θ, from 0 to 1. It compares strategies within a capability, not one capability with "
        "another. The table adds 90% intervals, and the expected normalised score on each capability's scenarios.",
        f"The most balanced strategy, the anchor, is {model.anchor()}.",
        *caveats(model),
    ]
    return Section("Capabilities", text, [_radar(profile, model.evidence.strategies)], profile)


def _style(number: int) -> dict[str, object]:
    """Later strategies start hidden, and the legend brings them in."""
    visible = True if number < len(COLOURS) else "legendonly"
    return {"marker_color": COLOURS[number % len(COLOURS)], "visible": visible}


def _radar(profile: pd.DataFrame, strategies: list[str]) -> go.Figure:
    """Bars where there are too few capabilities to span a polygon."""
    figure = go.Figure(layout={"height": 520, "margin": {"t": 40, "b": 40}})
    figure.update_layout(
        polar={"radialaxis": {"range": [0, 1]}, "angularaxis": {"type": "category"}}, xaxis_type="category"
    )
    for number, strategy in enumerate(strategies):
        own = profile[profile["strategy"] == strategy]
        axes, theta = list(own["capability"].map(label)), list(own["theta"])
        if len(axes) < 3:
            figure.add_bar(x=axes, y=theta, error_y=_error_bars(own, "theta"), name=label(strategy), **_style(number))
        else:
            closed = {"r": theta + theta[:1], "theta": axes + axes[:1], "marker_symbol": SYMBOLS[number % len(SYMBOLS)]}
            figure.add_scatterpolar(
                **closed, name=label(strategy), mode="lines+markers", marker_size=8, **_style(number)
            )
    return figure


def _environment(name: str, cells: pd.DataFrame, strategies: list[str]) -> Section:
    figure = go.Figure(layout={"height": 460, "scattermode": "group", "margin": {"t": 20}})
    figure.update_xaxes(
        type="category", categoryorder="array", categoryarray=[label(s) for s in cells["scenario"].unique()]
    )
    figure.update_yaxes(title="score")
    for number, strategy in enumerate(strategies):
        own = cells[cells["strategy"] == strategy]
        symbol = SYMBOLS[number % len(SYMBOLS)]
        figure.add_scatter(
            x=list(own["scenario"].map(label)),
            y=list(own["score"]),
            error_y=_error_bars(own, "score"),
            text=list(own["source"]),
            marker_symbol=[symbol if source == "measured" else f"{symbol}-open" for source in own["source"]],
            mode="markers",
            name=label(strategy),
            **_style(number),
        )
    predicted = int((cells["source"] == "predicted").sum())
    text = (
        f"{len(cells) - predicted:,} cells were measured (filled marks) and {predicted:,} predicted (open marks). "
        "Bars are 90% intervals."
    )
    return Section(f"Scores: {name}", [text], [figure], cells.drop(columns="environment"))


def _error_bars(rows: pd.DataFrame, middle: str) -> dict[str, object]:
    above, below = rows["high"] - rows[middle], rows[middle] - rows["low"]
    return {"array": list(above), "arrayminus": list(below), "thickness": 0.8, "width": 0}
