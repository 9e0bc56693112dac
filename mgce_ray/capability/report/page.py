"""The report on strategies."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.analysis.statistics import aggregate_scores
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.report import findings
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.reporting import charts
from mgce_ray.reporting.page import Section, render
from mgce_ray.tables.score_tables import BASE

MOST_PANELS, MOST_AXES = 8, 12
SCALE = (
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
        said, sections = _strategies(model, aggregates)
    else:
        said, sections = findings.head_to_head(cells[cells["environment"] == base]), []
    effects = {}
    for group, own in (findings.by_group(cells, model) if model else {"": cells}).items():
        for shift in own["environment"].unique():
            if shift != base and len(effect := findings.shift_effects(own, base, shift, dataset)):
                effects[shift + group] = effect
                hit = findings.hardest_hit(own, shift, dataset) if dataset else ""
                said.append(findings.shift_finding(shift + group, effect, list(own["strategy"].unique())) + hit)
    said += findings.certainty_findings(cells, dataset, results.verification)
    said += caveats(model) if model else [results.note or "No model was fitted."]
    said += results.play_notes
    if results.failures is not None and len(results.failures):
        said.insert(0, f"{len(results.failures):,} cell(s) failed, and have no score, measured or predicted.")
        sections.insert(0, Section("Failed cells", [], [], results.failures, folded=False))
    sections += _by_model(model.dataset, results, effects, order) if model else _by_scenario(results.predictions)
    if isinstance(model, Mgce):
        text = (
            "Difficulty is the capability that a scenario asks for, discrimination how sharply it separates "
            "strategies, and floor what a helpless one scores."
        )
        traits = model.scenario_traits()
        sections.append(
            Section("Scenarios", [text], [charts.scenario_map(traits, model.dataset.about["family"])], traits)
        )
    if results.replays:
        text = "Each game's leading strategy, seen from above: a median episode, and the worst of its worst scenario."
        sections.append(Section("Replays", [text], replays=results.replays))
    return render(f"Strategy evaluation: {title}", sections, said)


def _strategies(model: CapabilityModel, aggregates: pd.DataFrame) -> tuple[list[str], list[Section]]:
    marks = {"predicted": lambda own: own["measured"] < 0.9} if (aggregates["measured"] < 0.9).any() else {}
    groups = aggregates.groupby("group") if "group" in aggregates else [(None, aggregates)]
    figures = [
        charts.intervals(
            f"group {n}" if n else "", own.assign(**marks), ("iqm", "iqm_low", "iqm_high"), "interquartile mean"
        )
        for n, own in groups
    ]
    text = [f"{SCALE} Bars are 90% intervals, from redrawing the {aggregates['resampled'].iloc[0]}."]
    text += ["A strategy with over a tenth of its scenarios unmeasured is marked as predicted."] * bool(marks)
    said, sections = (
        findings.overall_findings(aggregates),
        [Section("Overall", text, figures[:MOST_PANELS], aggregates)],
    )
    if isinstance(model, Mgce) and len(model.dataset.capabilities) > 1:
        profile = capability_profile(model)
        said += findings.capability_findings(profile)
        sections.append(_capabilities(profile, list(aggregates["strategy"])))
    return said, sections


def _capabilities(profile: pd.DataFrame, order: list[str]) -> Section:
    known = profile[profile["scenarios"] > 0]
    theta = known.pivot(index="strategy", columns="capability", values="theta").reindex(order)
    widest = profile.groupby("capability")["scenarios"].max().sort_values(ascending=False, kind="stable").index
    leaders_first = list(dict.fromkeys([order[0], *theta[widest[:MOST_AXES]].idxmax(), *order]))
    figures = [charts.radar(theta.loc[leaders_first, widest[:MOST_AXES]])] if len(widest) > 2 else []
    figures += [charts.heatmap("θ of every capability", theta)] if len(widest) > MOST_PANELS else []
    panels = [
        charts.intervals(name, known[known["capability"] == name], ("theta", "low", "high"), "θ")
        for name in widest[:MOST_PANELS]
    ]
    text = "θ runs from 0 to 1. It compares strategies within a capability, not one capability with another."
    return Section("Capabilities", [text], figures, profile, panels=panels)


def _by_model(
    dataset: ScoreDataset, results: Results, effects: dict[str, pd.DataFrame], order: list[str]
) -> list[Section]:
    cells, sections = results.predictions, []
    if effects:
        text = "Each strategy's mean score after the shift, beside its base score. A bar is its cells' mean interval."
        panels = []
        for name, own in effects.items():
            panels.append(charts.intervals(name, own.reset_index(), ("after", "low", "high"), "score"))
        sections.append(Section("Shifts", [text], [], pd.concat(effects, names=["shift"]).reset_index(), panels=panels))
    if results.verification is not None and len(results.verification):
        text = "The predicted cells, played afterwards on fresh episodes. Scores are in their own units."
        figure = charts.agreement(results.verification, "measured", "environment")
        sections.append(Section("Predicted against measured", [text], [figure], results.verification))
    j = cells["scenario"].map(dataset.scenario_numbers).to_numpy()
    scaled = cells.assign(score=dataset.normalised(cells["score"], j), predicted=cells["source"] != "measured")
    figures = []
    for environment, own in scaled.groupby("environment", sort=False):
        values, predicted = (
            own.pivot(index="strategy", columns="scenario", values=v).reindex(order) for v in ("score", "predicted")
        )
        figures.append(charts.heatmap(str(environment), values, predicted.eq(True)))
    return [*sections, Section("Scores", ["The table has the scores in their own units."], figures, cells)]


def _by_scenario(cells: pd.DataFrame) -> list[Section]:
    """Without a model there is no common scale, so each scenario has its own figure."""
    named = cells.assign(strategy=cells["strategy"] + ", " + cells["environment"])
    panels = [
        charts.intervals(str(name), own, ("score", "low", "high"), "score")
        for name, own in list(named.groupby("scenario", sort=False))[: 3 * MOST_PANELS]
    ]
    rest = f" The first {len(panels)} scenarios are drawn." * (len(panels) < cells["scenario"].nunique())
    return [Section("Scores", [f"Bars are 90% intervals.{rest}"], [], cells, panels=panels)]
