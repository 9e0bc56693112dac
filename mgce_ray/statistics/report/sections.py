"""The sections of a report on scores, each with its findings."""

from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd

from mgce_ray.core.training_runs import natural_order
from mgce_ray.reporting import charts, curve_charts
from mgce_ray.reporting.page import Section, render
from mgce_ray.statistics.aggregates import aggregate_scores
from mgce_ray.statistics.comparisons import MAX_FOR_ALL_PAIRS, differences, improvement
from mgce_ray.statistics.curves import OVERALL, cell_scores, learning_curves, performance_profiles, shift_changes
from mgce_ray.statistics.means import clipped, mean_table
from mgce_ray.statistics.parameters import Sweep, axis_name, parameter_curves, scenario_names, sweeps, value_text
from mgce_ray.statistics.report import findings
from mgce_ray.statistics.run_scores import RunScores
from mgce_ray.statistics.tail_risk import tail_risk
from mgce_ray.tables.numbers_as_text import rounded
from mgce_ray.tables.score_tables import CELL

MAX_PANELS, MAX_SURFACES, MAX_PARAMETER_FINDINGS = 12, 4, 4  # more are not legible; the tables hold the rest
MOSTLY_MEASURED = 0.9  # a strategy with a smaller share of its scenarios measured is marked as predicted
_INTERVAL, _IQM = ("score", "low", "high"), ("iqm", "iqm_low", "iqm_high")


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
    opening = []
    if environment not in (None, scores.base):
        scores = replace(scores, rows=scores.rows_in(environment), base=str(environment))
        opening = [f"All of this report is about the environment {environment}."]
    aggregates, names = aggregate_scores(scores), scenario_names(scores)
    report = Report(list(dict.fromkeys([*aggregates["strategy"], *scores.strategies])), opening)
    if len(aggregates):
        _add_overall(report, scores, aggregates)
    report.findings += scores.caveats(names=names)  # they qualify the ranking, so they follow it at once
    report.overall = len(report.findings)
    _add_learning(report, scores)
    _add_parameters(report, scores)
    _add_shifts(report, scores, names)
    _add_cells(report, scores, names)
    _add_comparisons(report, scores, names)
    _add_tails(report, scores, names, threshold)
    if predicted := int(scores.rows["predicted"].sum()):
        measured = len(scores.rows.drop_duplicates(CELL)) - predicted
        report.notes.append(
            f"Of the scores of a strategy in a scenario, {measured:,} were measured and {predicted:,} predicted."
        )
    return report


def _add_overall(report: Report, scores: RunScores, aggregates: pd.DataFrame) -> None:
    report.findings += findings.overall_findings(scores, aggregates)
    report.notes.append(note := findings.interval_note(scores, aggregates))
    text = [
        note,
        "The interquartile mean is that of the middle half of a strategy's scores, in all runs and scenarios.",
    ]
    if scores.is_scale_given and not scores.is_raw:
        text.append("A normalised score runs from 0 to 1 between a scenario's bounds or reference scores.")
    elif not scores.is_raw:
        text.append(
            "A normalised score runs from 0 to 1 between a scenario's bounds, or else from the worst strategy's mean "
            "to the best's."
        )
    panels, marked = [], aggregates
    if scores.has_common_units and "group" not in aggregates:
        raw = scores.in_common_units()
        means = clipped(mean_table(raw.comparable_rows(None), ["strategy"], scores.confidence), *raw.limits)
        means = means.sort_values("score", ascending=raw.sign < 0).drop(columns="predicted")
        report.findings.append(findings.means_finding(scores, means))
        panels.append(charts.intervals(f"Mean {scores.name}", means, _INTERVAL, scores.name, ascending=raw.sign < 0))
    if (is_predicted := aggregates["measured"] < MOSTLY_MEASURED).any():
        marked = aggregates.assign(predicted=is_predicted)
        text.append("A strategy with over a tenth of its scenarios unmeasured is marked as predicted.")
    for group, rows in findings.by_group(marked)[:MAX_PANELS]:
        title = "Interquartile mean" if group is None else f"Interquartile mean, group {group}"
        panels.append(charts.intervals(title, rows, _IQM, scores.units, ascending=scores.sign < 0))
    if len(scores.scale) > 1:
        axes = scores.units, f"share of scores {'above' if scores.sign > 0 else 'below'}"
        profiles = performance_profiles(scores)
        panels.append(curve_charts.bands("Performance profile", profiles, ("threshold", "share"), axes, report.order))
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
        is_base = sweep.environment == scores.base
        title = sweep.family if is_base else f"{sweep.family}, under {sweep.environment}"
        name = scores.name_in(sweep.rows["scenario"].iloc[0])
        for parameter in sweep.values.columns[: MAX_PANELS - len(panels)]:
            means, columns, axes = (
                sweep.means(scores, parameter),
                (f"at {parameter}", "score"),
                (axis_name(parameter), name),
            )
            if means.empty:  # no strategy has all the variants of any value
                continue
            panels.append(curve_charts.bands(title, means, columns, axes, report.order, sweep.has_curves))
            if is_base and sweep.is_controlled and len(sentences) < MAX_PARAMETER_FINDINGS:
                sentences += findings.parameter_finding(scores, sweep, parameter, report.order)
        if is_base and sweep.has_curves and len(sweep.values.columns) == 2 and len(surfaces) < MAX_PANELS:
            surfaces += _surfaces(scores, sweep, name, report.order)
    if panels:
        report.findings += sentences
        text = (
            "The measured score against each parameter that varies, with its interval. Where several vary, a curve is "
            "the mean over the others, with drawn values in bins; but a few such variants are only shown as points."
        )
        report.sections.append(Section("Parameters", [text], table=parameter_curves(scores), panels=panels + surfaces))


def _surfaces(scores: RunScores, sweep: Sweep, name: str, order: list[str]) -> list[charts.Figure]:
    """For each leading strategy, a heatmap of the score `name` over the sweep's two parameters."""
    x, y = sweep.values.columns
    means, figures = sweep.means(scores, x, y), []
    ends, of_strategy = means["score"].agg(["min", "max"]).tolist(), dict(iter(means.groupby("strategy")))
    for strategy in [strategy for strategy in order if strategy in of_strategy][:MAX_SURFACES]:
        grid = of_strategy[strategy].pivot(index=f"at {y}", columns=f"at {x}", values="score")
        grid = grid.rename(index=value_text, columns=value_text).rename_axis(index=axis_name(y), columns=axis_name(x))
        figures.append(curve_charts.surface(f"{sweep.family}: {strategy}", grid, ends, name))
    return figures


def _add_shifts(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    if (changes := shift_changes(scores)).empty:
        return
    panels, figures, units = [], [], scores.in_common_units().units
    by_scenario = dict(iter(shift_changes(scores, by_scenario=True).groupby("environment")))
    for shift, rows in islice(changes.groupby("environment", sort=False), MAX_PANELS):
        title = f"Change under {shift}"
        report.findings.append(findings.shift_finding(scores, str(shift), rows))
        panels.append(charts.intervals(title, rows, ("change", "low", "high"), units, neutral=0))
        if rows["scenarios"].max() > 1:
            figures.append(_change_heatmap(title, scores, by_scenario[shift], report.order, names))
    text = "How each strategy's mean score changes from the base environment. Each run is compared with itself."
    report.sections.append(Section("Shifts", [text], figures, changes, panels=panels))


def _add_cells(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    cells = cell_scores(scores)
    text, figures = ["Each strategy's mean score in each scenario, in its own units."], []
    if len(cells) > len(report.order) or not report.sections:  # or else the overall figure has shown them all
        for environment, rows in islice(cells.groupby("environment", sort=False), MAX_PANELS):
            figures.append(_score_heatmap(str(environment), scores, rows, cells, report.order, names))
    if figures and not scores.has_common_units:
        text.append("Colours run from a scenario's worst score to its best, in any environment.")
    report.sections.append(Section("Scores", text, figures, cells, folded=bool(figures)))


def _wide(cells: pd.DataFrame, column: str, order: list[str]) -> pd.DataFrame:
    """[strategy, scenario]"""
    wide = cells.pivot(index="strategy", columns="scenario", values=column)
    return wide.loc[[name for name in order if name in wide.index], sorted(wide.columns, key=natural_order)]


def _predicted(cells: pd.DataFrame, order: list[str]) -> pd.DataFrame | None:
    return _wide(cells, "predicted", order).eq(True) if "predicted" in cells else None


def _bar_ends(scores: RunScores, low: float, high: float) -> tuple[str, str]:
    """What a colour bar's bad and good ends are called: their values, if all scenarios have the same units."""
    if not scores.has_common_units:
        return "worse", "better"
    return (rounded(low), rounded(high)) if scores.signs.iloc[0] > 0 else (rounded(high), rounded(low))


def _score_heatmap(
    title: str, scores: RunScores, cells: pd.DataFrame, seen: pd.DataFrame, order: list[str], names: dict[str, str]
) -> charts.Figure:
    """Colours run from the worst `score` of the `seen` cells to the best: of all in common units, else by scenario."""
    values = _wide(cells, "score", order)
    extremes = seen["score"].min(), seen["score"].max()
    by_scenario = seen.groupby("scenario")["score"].agg(["min", "max"]).loc[values.columns]
    low, high = extremes if scores.has_common_units else (by_scenario["min"], by_scenario["max"])
    shades = 0.5 + scores.signs[values.columns] * (values - (low + high) / 2) / np.where(high > low, high - low, 1)
    ends = _bar_ends(scores, *extremes)
    return charts.heatmap(title, values.rename(columns=names), shades, _predicted(cells, order), ends=ends)


def _change_heatmap(
    title: str, scores: RunScores, cells: pd.DataFrame, order: list[str], names: dict[str, str]
) -> charts.Figure:
    """Losses are red and gains blue."""
    values = _wide(cells, "change", order)
    gains = values / (scores.signs if scores.has_common_units else scores.spans)[values.columns]
    greatest = gains.abs().max(axis=None) or 1
    shades, ends = 0.5 + gains / (2 * greatest), _bar_ends(scores, -greatest, greatest)
    return charts.heatmap(title, values.rename(columns=names), shades, _predicted(cells, order), "RdBu", ends)


def _add_comparisons(report: Report, scores: RunScores, names: dict[str, str]) -> None:
    played = set(scores.rows_in(None).query("not predicted")["strategy"].unique())
    if len(order := [name for name in report.order if name in played]) < 2:
        return
    leader, rival = order[:2]
    if (pairs := improvement(scores, against=leader if len(order) > MAX_FOR_ALL_PAIRS else None)).empty:
        return
    pairs = pairs.assign(strategy=pairs["strategy"] + " over " + pairs["against"])
    panels = [
        charts.intervals(
            "Probability of improvement", pairs, ("probability", "low", "high"), "probability", neutral=0.5
        )
    ]
    gaps = differences(scores, against=leader)
    if len(of_rival := gaps[gaps["strategy"] == rival]) > 1:
        report.findings.append(findings.rival_finding(scores, of_rival, leader, rival))
    if len(of_rival) and scores.has_common_units:
        rows, title = of_rival.assign(strategy=of_rival["scenario"].replace(names)), f"{rival} minus {leader}"
        panels.append(charts.intervals(title, rows, ("difference", "low", "high"), scores.name, neutral=0))
    text = (
        "The probability of improvement is the chance that a run of the first strategy beats a run of the second, in a "
        "scenario picked at random. The table has each strategy's difference from the leader."
    )
    report.sections.append(Section("Head to head", [text], table=gaps if len(gaps) else None, panels=panels))


def _add_tails(report: Report, scores: RunScores, names: dict[str, str], threshold: float | None) -> None:
    only = scores.base if len(scores.environments) == 1 else None  # a report on one shift still has all episodes
    if (tails := tail_risk(scores, only, threshold).dropna(axis=1, how="all")).empty:
        return
    report.findings += findings.tail_finding(scores, tails, report.order[0], names)
    base, figures = tails[tails["environment"] == scores.base], []
    if len(base):
        worst = base.assign(score=base["worst_tenth"])
        figures.append(_score_heatmap("Mean of the worst tenth", scores, worst, worst, report.order, names))
    if "failure_rate" in base and base["failure_rate"].notna().any():
        rates = _wide(base, "failure_rate", report.order)
        figures.append(charts.heatmap("Failure rate", rates.rename(columns=names), 1 - rates, ends=("1", "0")))
    text = [f"The mean of the worst tenth of each run's episodes, in the environment {scores.base}."]
    if "failure_rate" in tails:
        failing = "ends without success" if threshold is None else f"scores worse than {threshold:g}"
        text.append(f"An episode fails if it {failing}.")
    report.sections.append(Section("Bad episodes", text, figures, tails))
