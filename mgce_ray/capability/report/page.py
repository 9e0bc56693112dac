"""The sections of a report that need a capability model."""

import pandas as pd

from mgce_ray.capability.ability_protocols import methods_for
from mgce_ray.capability.analysis.model_scores import model_scores
from mgce_ray.capability.analysis.profiles import capability_profile, caveats
from mgce_ray.capability.model import Ability, CapabilityModel
from mgce_ray.capability.report.findings import capability_findings
from mgce_ray.reporting import charts
from mgce_ray.reporting.page import Section
from mgce_ray.statistics.report.sections import Report, score_report

MAX_PANELS, MAX_RADAR_AXES = 8, 12  # more are not legible; the tables hold the rest
MIN_MAPPED_SCENARIOS = 4


def model_report(model: CapabilityModel) -> Report:
    report = score_report(model_scores(model))
    add_model_sections(report, model)
    return report


def add_model_sections(report: Report, model: CapabilityModel) -> None:
    """Add the capabilities after the overall ranking, and the scenarios' traits at the end."""
    report.notes += caveats(model)
    if not model.can(Ability.PROFILES):
        return
    if len(model.dataset.capabilities) > 1:
        profile = capability_profile(model)
        report.findings[report.overall : report.overall] = capability_findings(profile)
        order = [name for name in report.order if name in set(model.dataset.strategies)]
        report.sections.insert(1, _capabilities_section(profile, order))
    # A scenario's floor is what a strategy far worse than any here would score, which no score has shown.
    traits = methods_for(model, Ability.PROFILES).scenario_traits().drop(columns="floor")
    if traits["informative"].sum() >= MIN_MAPPED_SCENARIOS:
        text = "Difficulty is how capable a strategy must be to do well, and discrimination how sharply that shows."
        figure = charts.scenario_map(traits, model.dataset.scenario_info["family"])
        report.sections.append(Section("Scenarios", [text], [figure], traits))


def _capabilities_section(profile: pd.DataFrame, order: list[str]) -> Section:
    known = profile[profile["scenarios"] > 0]
    theta = known.pivot(index="strategy", columns="capability", values="theta").reindex(order)
    by_size = profile.groupby("capability")["scenarios"].max().sort_values(ascending=False, kind="stable").index
    leaders_first = list(dict.fromkeys([order[0], *theta[by_size[:MAX_RADAR_AXES]].idxmax(), *order]))
    has_radar = len(by_size) > 2 and _have_own_strengths(
        known[known["strategy"].isin(leaders_first[: charts.RADAR_IN_LEGEND])]
    )
    figures = [charts.radar(theta.loc[leaders_first, by_size[:MAX_RADAR_AXES]])] if has_radar else []
    figures += [charts.heatmap("θ of every capability", theta, theta)] if len(by_size) > MAX_PANELS else []
    panels = [
        charts.intervals(name, known[known["capability"] == name], ("theta", "low", "high"), "θ")
        for name in by_size[:MAX_PANELS]
    ]
    text = (
        "θ is a strategy's level in the scenarios that test a capability, from 0 to 1, with its 90% interval. It "
        "compares strategies within a capability, not one capability with another."
    )
    return Section("Capabilities", [text], figures, profile, panels=panels)


def _have_own_strengths(profile: pd.DataFrame) -> bool:
    """Whether of some two strategies each is clearly better at something. Otherwise a radar shows only nested rings."""
    low, high = (
        profile.pivot(index="strategy", columns="capability", values=end).to_numpy() for end in ("low", "high")
    )
    is_better_somewhere = (low[:, None] > high).any(axis=2)
    return bool((is_better_somewhere & is_better_somewhere.T).any())
