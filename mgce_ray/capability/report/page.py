"""The HTML report on a capability model or a run."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mgce_ray.capability.ability_protocols import methods_for
from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.analysis.statistics import aggregate_scores
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.capability.report import findings
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.reporting import charts
from mgce_ray.reporting.page import Section, render
from mgce_ray.tables.score_tables import BASE

MAX_PANELS, MAX_RADAR_AXES = 8, 12  # more are not legible; the tables hold the rest
MOSTLY_MEASURED = 0.9  # a strategy with a smaller share of its scenarios measured is marked as predicted
SCALE_NOTE = (
    "A normalised score is 0 at a scenario's worse bound and 1 at its better: its declared bounds, or else the range "
    "of the strategies' means, which a single run may exceed."
)


@dataclass(frozen=True)
class Results:
    """All that a report draws on. A run has more than a model does."""

    model: CapabilityModel | None
    predictions: pd.DataFrame
    lower_is_better: pd.Series  # by scenario
    note: str | None = None
    failures: pd.DataFrame | None = None
    verification: pd.DataFrame | None = None
    replays: list[dict[str, Any]] = field(default_factory=list)
    play_notes: list[str] = field(default_factory=list)  # what a reader should know about how it was played


def capability_page(title: str, results: Results) -> str:
    model, cells = results.model, findings.oriented(results.predictions, results.lower_is_better)
    dataset = model.dataset if model else None
    base = dataset.base if dataset else BASE
    if model:
        aggregates = aggregate_scores(model)
        order = list(aggregates["strategy"])
        summary, sections = _ranking_sections(model, aggregates)
    else:
        summary, sections = findings.head_to_head(cells[cells["environment"] == base]), []
    effects = {}
    for group, rows in (findings.by_group(cells, model) if model else {"": cells}).items():
        for shift in rows["environment"].unique():
            if shift != base and len(effect := findings.shift_effects(rows, base, shift, dataset)):
                effects[shift + group] = effect
                hit = findings.hardest_hit(rows, shift, dataset) if dataset else ""
                summary.append(findings.shift_finding(shift + group, effect, list(rows["strategy"].unique())) + hit)
    summary += findings.certainty_findings(cells, dataset, results.verification)
    summary += caveats(model) if model else [results.note or "No model was fitted."]
    summary += results.play_notes
    if results.failures is not None and len(results.failures):
        summary.insert(0, f"{len(results.failures):,} cell(s) failed, and have no score, measured or predicted.")
        sections.insert(0, Section("Failed cells", [], [], results.failures, folded=False))
    sections += (
        _score_sections(model.dataset, results, effects, order) if model else _unscaled_sections(results.predictions)
    )
    if model and model.can(Ability.PROFILES):
        text = (
            "Difficulty is the capability that a scenario asks for, discrimination how sharply it separates "
            "strategies, and floor what a helpless one scores."
        )
        traits = methods_for(model, Ability.PROFILES).scenario_traits()
        sections.append(
            Section("Scenarios", [text], [charts.scenario_map(traits, model.dataset.scenario_info["family"])], traits)
        )
    if results.replays:
        text = "Each game's leading strategy, seen from above: a median episode, and the worst of its worst scenario."
        sections.append(Section("Replays", [text], replays=results.replays))
    return render(f"Strategy evaluation: {title}", sections, summary)


def _ranking_sections(model: CapabilityModel, aggregates: pd.DataFrame) -> tuple[list[str], list[Section]]:
    marks = (
        {"predicted": lambda table: table["measured"] < MOSTLY_MEASURED}
        if (aggregates["measured"] < MOSTLY_MEASURED).any()
        else {}
    )
    groups = aggregates.groupby("group") if "group" in aggregates else [(None, aggregates)]
    figures = [
        charts.intervals(
            f"group {n}" if n else "", group.assign(**marks), ("iqm", "iqm_low", "iqm_high"), "interquartile mean"
        )
        for n, group in groups
    ]
    text = [f"{SCALE_NOTE} Bars are 90% intervals, from redrawing the {aggregates['resampled'].iloc[0]}."]
    if marks:
        text.append("A strategy with over a tenth of its scenarios unmeasured is marked as predicted.")
    summary = findings.overall_findings(aggregates)
    sections = [Section("Overall", text, figures[:MAX_PANELS], aggregates)]
    if model.can(Ability.PROFILES) and len(model.dataset.capabilities) > 1:
        profile = capability_profile(model)
        summary += findings.capability_findings(profile)
        sections.append(_capabilities_section(profile, list(aggregates["strategy"])))
    return summary, sections


def _capabilities_section(profile: pd.DataFrame, order: list[str]) -> Section:
    known = profile[profile["scenarios"] > 0]
    theta = known.pivot(index="strategy", columns="capability", values="theta").reindex(order)
    by_size = profile.groupby("capability")["scenarios"].max().sort_values(ascending=False, kind="stable").index
    leaders_first = list(dict.fromkeys([order[0], *theta[by_size[:MAX_RADAR_AXES]].idxmax(), *order]))
    figures = [charts.radar(theta.loc[leaders_first, by_size[:MAX_RADAR_AXES]])] if len(by_size) > 2 else []
    figures += [charts.heatmap("θ of every capability", theta)] if len(by_size) > MAX_PANELS else []
    panels = [
        charts.intervals(name, known[known["capability"] == name], ("theta", "low", "high"), "θ")
        for name in by_size[:MAX_PANELS]
    ]
    text = "θ runs from 0 to 1. It compares strategies within a capability, not one capability with another."
    return Section("Capabilities", [text], figures, profile, panels=panels)


def _score_sections(
    dataset: ScoreDataset, results: Results, effects: dict[str, pd.DataFrame], order: list[str]
) -> list[Section]:
    cells, sections = results.predictions, []
    if effects:
        text = "Each strategy's mean score after the shift, beside its base score. A bar is its cells' mean interval."
        panels = []
        for name, effect in effects.items():
            panels.append(charts.intervals(name, effect.reset_index(), ("after", "low", "high"), "score"))
        sections.append(Section("Shifts", [text], [], pd.concat(effects, names=["shift"]).reset_index(), panels=panels))
    if results.verification is not None and len(results.verification):
        text = "The predicted cells, played afterwards on fresh episodes. Scores are in their own units."
        figure = charts.agreement(results.verification, "measured", "environment")
        sections.append(Section("Predicted against measured", [text], [figure], results.verification))
    j = cells["scenario"].map(dataset.scenario_numbers).to_numpy()
    scaled = cells.assign(score=dataset.normalised(cells["score"], j), predicted=cells["source"] != "measured")
    figures = []
    for environment, rows in scaled.groupby("environment", sort=False):
        values, predicted = (
            rows.pivot(index="strategy", columns="scenario", values=v).reindex(order) for v in ("score", "predicted")
        )
        figures.append(charts.heatmap(str(environment), values, predicted.eq(True)))
    return [*sections, Section("Scores", ["The table has the scores in their own units."], figures, cells)]


def _unscaled_sections(cells: pd.DataFrame) -> list[Section]:
    """Without a model there is no common scale, so each scenario has its own figure."""
    named = cells.assign(strategy=cells["strategy"] + ", " + cells["environment"])
    panels = [
        charts.intervals(str(name), rows, ("score", "low", "high"), "score")
        for name, rows in list(named.groupby("scenario", sort=False))[: 3 * MAX_PANELS]
    ]
    rest = f" The first {len(panels)} scenarios are drawn." if len(panels) < cells["scenario"].nunique() else ""
    return [Section("Scores", [f"Bars are 90% intervals.{rest}"], [], cells, panels=panels)]
