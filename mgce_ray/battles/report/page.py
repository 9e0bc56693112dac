"""The HTML pages of a battle model's report and of an explanation."""

from collections.abc import Mapping
from contextlib import suppress

import pandas as pd
import plotly.graph_objects as go

from mgce_ray.battles.analysis.balance import BUDGET_SHARE, balance_table
from mgce_ray.battles.analysis.explanations import explain_model
from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.analysis.unit_costs import unit_costs
from mgce_ray.battles.explanation import Explanation, as_matrix
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.models.massne import CURVES
from mgce_ray.battles.report.findings import battle_findings, patch_finding
from mgce_ray.common.errors import UserError
from mgce_ray.reporting.charts import DASHES
from mgce_ray.reporting.page import COLOURS, Section, label, render

FULL_COLOUR = 2  # log odds, which turn an even battle into an 88% one
GREY = "#d9d9d9"
MAX_CHARTED_UNITS = 120  # the best and the worst; the table has the rest


def battle_page(title: str, model: BattleModel, shifts: Mapping[str, BattleModel] | None = None) -> str:
    """`shifts` are the models that were adapted from this one, by the patch's name."""
    explanation, balance = explain_model(model, Setting()), None
    patches = {f"The patch {name}": adapted for name, adapted in (shifts or {}).items()}
    sections = [_patch_section(*patch) for patch in [*[("The patch", model)] * bool(model.changes), *patches.items()]]
    with suppress(UserError):  # squads without costs cannot be judged
        balance = balance_table(model, unit_costs(model) if model.odds.has_squads else None, Setting())
        sections.append(_balance_section(model, balance))
    sections += [*_explanation_sections(model, explanation), _accuracy_section(model)]
    findings = battle_findings(model, explanation, balance) + [patch_finding(*patch) for patch in patches.items()]
    return render(f"Battle model: {title}", sections, findings)


def explanation_page(model: BattleModel, explanation: Explanation, size: int | None) -> str:
    return render("Why armies win", _explanation_sections(model, explanation, size), explanation.caveats)


def _accuracy_section(model: BattleModel) -> Section:
    text = (
        f"The {model.name} model, on battles that it did not learn from. On the diagonal, a predicted chance is the "
        "share of such battles that are won."
    )
    chart = _reliability_chart(pd.DataFrame(model.reliability))
    return Section("Accuracy", [text], [chart], pd.DataFrame([model.validation]), folded=False)


def _balance_section(model: BattleModel, balance: pd.DataFrame) -> Section:
    title, text = "Tier list", "A typical team swaps one pick for the unit, and meets the enemy that it met in the log."
    if model.odds.has_squads:
        title = "Balance"
        text = (
            f"A typical army moves {BUDGET_SHARE:.0%} of its budget to the unit, and fights the unchanged army. At the "
            "fair cost it would win half the time."
        )
    chart = _interval_chart(balance, "win_rate", 0.5, ("strong", "weak"))
    return Section(title, [text, "Lines are 90% intervals. Grey units are neither strong nor weak."], [chart], balance)


def _patch_section(title: str, model: BattleModel) -> Section:
    changes = pd.DataFrame(model.changes).astype(dict.fromkeys(["before", "change", "low", "high"], float))
    text = (
        "The change in the win rate of a typical army that takes the unit, with its 90% interval. Grey changes could "
        "be noise. A new unit is only in the table."
    )
    return Section(title, [text], [_interval_chart(changes, "change", 0, ("gains", "loses"))], changes)


def _explanation_sections(model: BattleModel, explanation: Explanation, size: int | None = None) -> list[Section]:
    sections = []
    if explanation.contributions is not None:
        text = "Each side's chance of winning, with and without each of its squads."
        sections.append(Section("This battle", [text], [], explanation.contributions, folded=False))
    squads = (f"squads of up to {size}" if size else "squads worth half an army") if model.odds.has_squads else "picks"
    scale = f"In log odds, for {squads}. Full colour turns an even battle into an 88% one. Grey could be noise."
    for name, meaning in (
        ("suppression", "the row's unit counters the column's, beyond how each does against a typical one"),
        ("cooperation", "the two do better together than each does with a typical partner"),
    ):
        if (pairs := explanation.pairs[name])["log_odds"].notna().any():
            text = f"Blue: {meaning}. {scale}{'' if pairs['clear'].any() else ' No pair stands out from noise.'}"
            sections.append(Section(name.capitalize(), [text], [_pair_heatmap(pairs)]))
    if model.odds.has_squads:
        text = "The log odds that a squad adds to a typical battle, with 90% intervals. Pick units in the legend."
        sections.append(
            Section("Utility curves", [text], [_curves(explanation.utility, "utility")], explanation.utility)
        )
    if (learned := explanation.learned) and model.has_signal:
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


def _interval_chart(table: pd.DataFrame, column: str, neutral: float, verdicts: tuple[str, str]) -> go.Figure:
    """Each unit's `column` with its interval. The `verdicts` are those that get the good and the bad colour."""
    rows = table.dropna(subset=column).sort_values(column)
    if len(rows) > MAX_CHARTED_UNITS:
        rows = pd.concat([rows.head(MAX_CHARTED_UNITS // 2), rows.tail(MAX_CHARTED_UNITS // 2)])
    colours = rows["verdict"].map(dict(zip(verdicts, (COLOURS[0], COLOURS[4]), strict=True))).fillna(COLOURS[-1])
    points = go.Scatter(
        x=list(rows[column]),
        y=list(rows["unit"].map(label)),
        mode="markers",
        marker={"color": list(colours), "size": 9},
        error_x=_error_bars(rows, column) | {"color": COLOURS[-1]},
    )
    figure = go.Figure(points).add_vline(neutral, line_dash="dot", line_color="gray")
    figure.update_xaxes(title=column.replace("_", " "), tickformat=".0%")
    figure.update_yaxes(type="category", dtick=1, range=[-1, len(rows)])
    return figure.update_layout(height=120 + 19 * len(rows), margin={"t": 20, "l": 10, "r": 10})


def _error_bars(rows: pd.DataFrame, column: str) -> dict[str, object]:
    above, below = rows["high"] - rows[column], rows[column] - rows["low"]
    return {"array": list(above), "arrayminus": list(below), "width": 0, "thickness": 1}


def _pair_heatmap(pairs: pd.DataFrame) -> go.Figure:
    """Pairs that could be noise are grey, and still show their figures under the pointer."""
    values, is_clear = as_matrix(pairs, "log_odds"), as_matrix(pairs, "clear")
    ends = pairs[["low", "high"]].to_numpy().reshape(*values.shape, 2).round(2).tolist()
    figure = _heatmap(values.where(is_clear))
    figure.add_trace(_heatmap(values.mask(is_clear)).data[0].update(colorscale=[GREY, GREY], showscale=False))
    hover = "%{y}, %{x}: %{z:.2f} (%{customdata[0]} to %{customdata[1]})<extra></extra>"
    return figure.update_traces(customdata=ends, hovertemplate=hover, hoverongaps=False)


def _heatmap(table: pd.DataFrame) -> go.Figure:
    names, scale = [label(name) for name in table.index], {"zmin": -FULL_COLOUR, "zmax": FULL_COLOUR}
    values = table.to_numpy(float).round(3).tolist()
    figure = go.Figure(go.Heatmap(z=values, x=names, y=names, colorscale="RdBu", colorbar_thickness=10, **scale))
    figure.update_xaxes(type="category", title=table.columns.name, showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", dtick=1, showgrid=False)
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
            error_y=_error_bars(curve, column) if "low" in curve else None,
            visible=visible,
            line_dash=DASHES[number % len(DASHES)],
        )
    return figure.update_layout(margin={"t": 20})
