"""The sections of a report on scores, each with its findings."""

from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd

from mgce_ray.core.training_runs import natural_order
from mgce_ray.reporting import charts, curve_charts
from mgce_ray.reporting.page import Section, render
from mgce_ray.statistics.aggregates import aggregate_scores
from mgce_ray.statistics.comparisons import differences, improvement
from mgce_ray.statistics.curves import OVERALL, cell_scores, learning_curves, performance_profiles, shift_changes
from mgce_ray.statistics.means import clipped, mean_table
from mgce_ray.statistics.parameters import axis_name, parameter_curves, scenario_names, sweeps
from mgce_ray.statistics.report import findings
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.statistics.tail_risk import tail_risk

MAX_PANELS, MAX_SURFACES, MAX_PARAMETER_FINDINGS = 12, 4, 4  # more are not legible; the tables hold the rest
MOSTLY_MEASURED = 0.9  # a strategy with a smaller share of its scenarios measured is marked as predicted
_INTERVAL = ("score", "low", "high")


@dataclass
class Report:
    """Findings and sections, in order. `order` has the strategies, best first."""

    order: list[str]
    findings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # findings that come after all others
    overall: int = 0  # how many findings are on the overall ranking

    def page(self, title: str) -> str:
        return render(f"Strategy evaluation: {title}", self.sections, self.findings + self.notes)


def score_report(scores: RunScores, threshold: float | None = None, environment: str | None = None) -> Report:
    """All that scores say by themselves, with `threshold` as in `tail_risk`; or all of one `environment` alone."""
    if environment not in (None, scores.base):
        scores = replace(scores, rows=scores.rows_in(environment), base=str(environment))
    aggregates, names = aggregate_scores(scores), scenario_names(scores)
    report = Report(list(dict.fromkeys([*aggregates["strategy"], *scores.strategies])))
    if len(aggregates):
        _add_overall(report, scores, aggregates)
        report.overall = len(report.findings)
        _add_learning(report, scores)
    _add_parameters(report, scores)
    _add_shifts(report, scores, names)
    _add_cells(report, scores, names)
    _add_comparisons(report, scores, names)
    _add_tails(report, scores, names, threshold)
    report.notes += scores.caveats()
    if predicted := int(scores.rows["predicted"].sum()):
        measured = len(scores.rows.drop_duplicates(["strategy", "scenario", "environment"])) - predicted
        report.notes.append(
            f"Of the scores of a strategy in a scenario, {measured:,} were measured and {predicted:,} predicted."
        )
    return report


def _add_overall(report: Report, scores: RunScores, aggregates: pd.DataFrame) -> None:
    report.findings += findings.overall_findings(scores, aggregates)
    report.notes.append(note := findings.interval_note(scores, aggregates))
    panels, text, is_predicted = [], [note], aggregates["measured"] < MOSTLY_MEASURED
    if scores.has_common_units and not scores.is_raw and "group" not in aggregates:
        raw = scores.in_common_units()
        means = clipped(mean_table(raw.comparable_rows(None), ["strategy"], scores.confidence), *raw.limits)
        means = means.sort_values("score", ascending=raw.sign < 0).drop(columns="predicted")
        report.findings.append(findings.means_finding(scores, means))
        panels.append(charts.intervals(f"Mean {scores.name}", means, _INTERVAL, scores.name))
    marked = aggregates.assign(predicted=is_predicted) if is_predicted.any() else aggregates
    for group, rows in islice(marked.groupby("group") if "group" in marked else [(None, marked)], MAX_PANELS):
        title = "Interquartile mean" + (f", group {group}" if group else "")
        panels.append(charts.intervals(title, rows, ("iqm", "iqm_low", "iqm_high"), scores.units))
    if len(scores.scale) > 1:
        profiles, word = performance_profiles(scores), "above" if scores.sign > 0 else "below"
        axes = scores.units, f"share of scores {word}"
        panels.append(curve_charts.bands("Performance profile", profiles, ("threshold", "share"), axes, report.order))
    text.append(
        "The interquartile mean is that of the middle half of a strategy's scores, over all runs and scenarios."
    )
    if not scores.is_raw:
        ends = (
            "bounds or reference" if scores.is_scale_given else "bounds, or else the worst and the best strategy's mean"
        )
        text.append(f"A normalised score runs from 0 to 1 between a scenario's {ends}.")
    text += ["A strategy with over a tenth of its scenarios unmeasured is marked as predicted."] * bool(
        is_predicted.any()
    )
    table = aggregates.drop(columns=aggregates.filter(like="optimality").columns) if scores.is_raw else aggregates
    report.sections.append(Section("Overall", text, table=table, panels=panels))


def _add_learning(report: Report, scores: RunScores) -> None:
    if (curves := learning_curves(scores)).empty:
        return
    report.findings.append(findings.learning_finding(scores, curves, report.order))
    axes = "training step", scores.in_common_units().units
    panels = [
        curve_charts.bands(
            "All scenarios" if name == OVERALL else str(name), rows, ("step", "score"), axes, report.order
        )
        for name, rows in islice(curves.groupby("capability", sort=False), MAX_PANELS)
    ]
    text = "The mean score at each checkpoint, with a band for its interval. A curve goes as far as all of its runs do."
    report.sections.append(Section("Learning curves", [text], table=curves, panels=panels))


def _add_parameters(report: Report, scores: RunScores) -> None:
    panels, surfaces, sentences = list[charts.Figure](), list[charts.Figure](), list[str]()
    for sweep in sweeps(scores):
        title, is_base = (
            sweep.family + f", under {sweep.environment}" * (sweep.environment != scores.base),
            sweep.environment == scores.base,
        )
        name = scores.name_in(sweep.rows["scenario"].iloc[0])
        for parameter in sweep.values.columns[: MAX_PANELS - len(panels)]:
            columns, axes = (f"at {parameter}", "score"), (axis_name(parameter), name)
            panels.append(
                curve_charts.bands(title, sweep.means(scores, parameter), columns, axes, report.order, sweep.has_curves)
            )
            if is_base and sweep.is_controlled and len(sentences) < MAX_PARAMETER_FINDINGS:
                sentences.append(findings.parameter_finding(scores, sweep, parameter, report.order))
        if is_base and sweep.has_curves and len(sweep.values.columns) == 2 and len(surfaces) < MAX_PANELS:
            means, (x, y) = sweep.means(scores, *sweep.values), sweep.values.columns
            ends, grids = means["score"].agg(["min", "max"]).tolist(), dict(iter(means.groupby("strategy")))
            for strategy in [name for name in report.order if name in grids][:MAX_SURFACES]:
                grid = grids[strategy].pivot(index=f"at {y}", columns=f"at {x}", values="score")
                grid = grid.rename_axis(index=axis_name(y), columns=axis_name(x))
                surfaces.append(curve_charts.surface(f"{title}: {strategy}", grid, ends, name))
    if panels:
        report.findings += sentences
        text = (
            "The measured score against each parameter that varies, with its interval. Where several vary, a curve is "
            "the mean over the others, with drawn values in bins; but a few such variants are only shown as points."
        )
        report.sections.append(Section("Parameters", [text], table=parameter_curves(scores), panels=panels + surfaces))


def _add_shifts(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    if (changes := shift_changes(scores)).empty:
        return
    panels, figures, units = [], [], scores.in_common_units().units
    by_scenario = dict(iter(shift_changes(scores, ("scenario",)).groupby("environment")))
    for shift, rows in islice(changes.groupby("environment", sort=False), MAX_PANELS):
        report.findings.append(findings.shift_finding(scores, str(shift), rows))
        panels.append(charts.intervals(f"Change under {shift}", rows, ("change", "low", "high"), units, neutral=0))
        if rows["scenarios"].max() > 1:
            values = _wide(by_scenario[shift], "change", report.order)
            gains = (
                values * scores.signs[values.columns]
                if scores.has_common_units
                else values / scores.spans[values.columns]
            )
            shades = 0.5 + gains / (2 * gains.abs().max(axis=None) or 1)
            figures.append(_heatmap(f"Change under {shift}", by_scenario[shift], values, shades, names, "RdBu"))
    text = "How each strategy's mean score changes from the base environment. Each run is compared with itself."
    report.sections.append(Section("Shifts", [text], figures, changes, panels=panels))


def _add_cells(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    cells = cell_scores(scores)
    text, figures = ["Each strategy's mean score in each scenario, in its own units."], []
    is_shown = len(cells) <= len(report.order) and bool(report.sections)  # by the overall figure
    for environment, rows in islice(cells.groupby("environment", sort=False), 0 if is_shown else MAX_PANELS):
        values = _wide(rows, "score", report.order)
        figures.append(_heatmap(str(environment), rows, values, _score_shades(scores, values, cells), names, "Viridis"))
    if figures and not scores.has_common_units:
        text.append("Colours run from a scenario's worst score to its best, in any environment.")
    report.sections.append(Section("Scores", text, figures, cells, folded=bool(figures)))


def _wide(cells: pd.DataFrame, column: str, order: list[str]) -> pd.DataFrame:
    """[strategy, scenario]"""
    wide = cells.pivot(index="strategy", columns="scenario", values=column)
    return wide.loc[[name for name in order if name in wide.index], sorted(wide.columns, key=natural_order)]


def _score_shades(scores: RunScores, values: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    """From 0 for the worst `score` of the `seen` cells to 1 for the best: of all in common units, else by scenario."""
    ends = seen.groupby("scenario")["score"].agg(["min", "max"]).loc[values.columns]
    low, high = (seen["score"].min(), seen["score"].max()) if scores.has_common_units else (ends["min"], ends["max"])
    return 0.5 + scores.signs[values.columns] * (values - (low + high) / 2) / np.where(high > low, high - low, 1)


def _heatmap(
    title: str, cells: pd.DataFrame, values: pd.DataFrame, shades: pd.DataFrame, names: dict[str, str], colours: str
) -> charts.Figure:
    predicted = _wide(cells, "predicted", list(values.index)).eq(True) if "predicted" in cells else None
    return charts.heatmap(title, values.rename(columns=names), shades, predicted, colours)


def _add_comparisons(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    played = scores.rows_in(None).query("not predicted")["strategy"].unique()
    order = [name for name in report.order if name in set(played)]
    if len(order) < 2 or (pairs := improvement(scores)).empty:
        return
    labelled = pairs.assign(strategy=pairs["strategy"] + " over " + pairs["against"])
    chance = charts.intervals(
        "Probability of improvement", labelled, ("probability", "low", "high"), "probability", neutral=0.5
    )
    gaps, panels = differences(scores, against=order[0]), [chance]
    for name, rows in gaps[gaps["strategy"] == order[1]].groupby("strategy"):
        better, worse, tied, unknown = ((rows["verdict"] == word).sum() for word in ("worse", "better", "tied", ""))
        if not unknown:
            report.findings.append(
                f"Of {len(rows):,} scenario(s), {order[0]} is clearly better than {name} in {better:,}, clearly worse "
                f"in {worse:,}, and tied in {tied:,}."
            )
        if scores.has_common_units:
            by_scenario = rows.assign(strategy=rows["scenario"].replace(names))
            title = f"{name} less {order[0]}"
            panels.append(charts.intervals(title, by_scenario, ("difference", "low", "high"), scores.name, neutral=0))
    text = (
        "The probability of improvement is the chance that a run of the first strategy beats a run of the second, in a "
        "scenario picked at random. The table has each strategy's difference from the leader."
    )
    report.sections.append(Section("Head to head", [text], table=gaps, panels=panels))


def _add_tails(report: Report, scores: RunScores, names: dict[str, str], threshold: float | None) -> None:
    if (tails := tail_risk(scores, threshold=threshold).dropna(axis=1, how="all")).empty:
        return
    report.findings += findings.tail_finding(scores, tails, report.order[0], names)
    base, figures = tails[tails["environment"] == scores.base], []
    if len(base):
        worst = _wide(base, "worst_tenth", report.order)
        shades = _score_shades(scores, worst, base.assign(score=base["worst_tenth"]))
        figures.append(_heatmap("Mean of the worst tenth", base, worst, shades, names, "Viridis"))
    if "failure_rate" in base and base["failure_rate"].notna().any():
        rates = _wide(base, "failure_rate", report.order)
        figures.append(_heatmap("Failure rate", base, rates, 1 - rates, names, "Viridis"))
    failing = "ends without success" if threshold is None else f"scores worse than {threshold:g}"
    text = ["The mean of the worst tenth of each run's episodes, in the base environment."]
    text += [f"An episode fails if it {failing}."] * ("failure_rate" in tails)
    report.sections.append(Section("Bad episodes", text, figures, tails))
