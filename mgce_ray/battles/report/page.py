"""The HTML pages of a battle model's report and of an explanation."""

from contextlib import suppress

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.battles.analysis.balance import BUDGET_SHARE, balance_table
from mgce_ray.battles.analysis.explanations import Explanation, explain_model
from mgce_ray.battles.analysis.unit_costs import unit_costs
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.massne import CURVES
from mgce_ray.battles.report.findings import battle_findings
from mgce_ray.common.errors import UserError
from mgce_ray.reporting.charts import DASHES
from mgce_ray.reporting.page import COLOURS, Section, label, render


def battle_page(title: str, model: BattleModel) -> str:
    text = (
        f"The {model.name} model, on battles that it did not learn from. On the diagonal, a predicted chance is the "
        "share of such battles that are won."
    )
    accuracy = pd.DataFrame([model.validation])
    sections = [
        Section("Accuracy", [text], [_reliability_chart(pd.DataFrame(model.reliability))], accuracy, folded=False)
    ]
    explanation, balance = explain_model(model), None
    with suppress(UserError):  # without costs there is nothing to balance
        balance = balance_table(model, unit_costs(model, None))
        text = (
            f"A typical army moves {BUDGET_SHARE:.0%} of its budget to the unit, and fights the unchanged army. At the "
            "fair cost it would win half the time."
        )
        sections.append(Section("Balance", [text], [_balance_chart(balance)], balance))
    findings = battle_findings(model, balance)
    return render(f"Battle model: {title}", _explanation_sections(explanation) + sections, findings)


def explanation_page(explanation: Explanation, size: int | None) -> str:
    return render("Why armies win", _explanation_sections(explanation, size))


def _explanation_sections(explanation: Explanation, size: int | None = None) -> list[Section]:
    sections = []
    if explanation.contributions is not None:
        text = "Each side's chance of winning, with and without each of its squads."
        sections.append(Section("This battle", [text], [], explanation.contributions, folded=False))
    squads = f"squads of up to {size}" if size else "squads worth half an army"
    beyond = f"In log odds, for {squads}, beyond what each is worth alone."
    sections += [
        Section(
            "Suppression",
            [f"Blue: the row's unit counters the column's. {beyond}"],
            [_heatmap(explanation.suppression)],
        ),
        Section("Cooperation", [f"Blue: the two do better together. {beyond}"], [_heatmap(explanation.cooperation)]),
        Section(
            "Utility curves",
            ["The log odds that a squad adds to a typical battle. Pick units in the legend."],
            [_curves(explanation.utility, "utility")],
            explanation.utility,
        ),
    ]
    if learned := explanation.learned:
        figures = [_heatmap(learned[name]).update_layout(title=name) for name in ("suppression", "cooperation")]
        figures += [_curves(learned["curves"], curve) for curve in CURVES]
        sections.append(
            Section("MassNE's learned terms", [f"Its pair terms for {squads}, and its four curves."], figures)
        )
    return sections


def _reliability_chart(bins: pd.DataFrame) -> go.Figure:
    figure = go.Figure(layout={"height": 360, "xaxis_title": "predicted", "yaxis_title": "won", "margin": {"t": 20}})
    figure.add_scatter(x=[0, 1], y=[0, 1], mode="lines", name="ideal", line={"dash": "dot", "color": "gray"})
    return figure.add_scatter(x=list(bins["predicted"]), y=list(bins["won"]), mode="markers", name="held out")


def _balance_chart(balance: pd.DataFrame) -> go.Figure:
    rows = balance.sort_values("win_rate")
    bars = go.Bar(x=list(rows["win_rate"] - 0.5), base=0.5, y=list(rows["unit"].map(label)), orientation="h")
    figure = go.Figure(bars)
    figure.update_xaxes(title="win rate", tickformat=".0%").update_yaxes(type="category", dtick=1)
    return figure.update_layout(height=120 + 19 * len(rows), margin={"t": 20, "l": 10, "r": 10})


def _heatmap(table: pd.DataFrame) -> go.Figure:
    names = [label(name) for name in table.index]
    figure = go.Figure(
        go.Heatmap(
            z=table.to_numpy().round(3).tolist(), x=names, y=names, colorscale="RdBu", zmid=0, colorbar_thickness=10
        )
    )
    figure.update_xaxes(type="category", title=table.columns.name)
    figure.update_yaxes(type="category", autorange="reversed", dtick=1)
    return figure.update_layout(height=260 + 18 * len(names), margin={"t": 40, "l": 10, "r": 10})


def _curves(curves: pd.DataFrame, column: str) -> go.Figure:
    figure = go.Figure(
        layout={"height": 560, "xaxis": {"title": "units in the squad", "type": "log"}, "yaxis_title": column}
    )
    for number, (unit, curve) in enumerate(curves.groupby("unit")):
        visible = True if number < len(COLOURS) else "legendonly"
        figure.add_scatter(
            x=list(curve["count"]),
            y=list(curve[column]),
            name=label(str(unit)),
            mode="lines",
            visible=visible,
            line_dash=DASHES[number % len(DASHES)],
        )
    return figure.update_layout(margin={"t": 20})
