"""What a report leads with: plain sentences, each worked out from the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.errors import listing
from mgce_ray.tables.score_tables import more_is_better

MOST_CAPABILITIES = 8
WELL_MEASURED = 0.5  # of the scenarios that the best-measured strategy has


def oriented(predictions: pd.DataFrame, lower_is_better: pd.Series) -> pd.DataFrame:
    """With `worst` and `best`: the interval's ends, signed so that more is better."""
    flipped, score = predictions["scenario"].map(lower_is_better), predictions["score"]
    ends = predictions[["low", "high"]].apply(lambda end: more_is_better(end.fillna(score), flipped))
    return predictions.assign(merit=more_is_better(score, flipped), worst=ends.min(axis=1), best=ends.max(axis=1))


def overall_findings(aggregates: pd.DataFrame) -> list[str]:
    found = []
    for group, own in aggregates.groupby("group") if "group" in aggregates else [(None, aggregates)]:
        well = own[own["measured"] >= WELL_MEASURED * own["measured"].max()]
        best, rest = well.iloc[0], own.drop(well.index[0])
        rivals = rest["strategy"][~(rest["iqm_high"] < best["iqm_low"])]
        found.append(
            f"{'Overall' if group is None else f'Within group {group}'}, {best['strategy']} scores highest, with an "
            f"interquartile mean of {best['iqm']:.2f} in normalised scores. "
            + (f"Its lead over {listing(rivals, 4)} is not certain." if len(rivals) else "Its lead is clear.")
        )
        if thin := list(own["strategy"].drop(well.index)):
            found[-1] += f" Too few scenarios were measured to rank {listing(thin, 4)}."
    return found


def capability_findings(profile: pd.DataFrame) -> list[str]:
    """The capabilities with the most scenarios."""
    most, found = profile.groupby("capability")["scenarios"].max().nlargest(MOST_CAPABILITIES), []
    for capability in sorted(most.index):
        own = profile[(profile["capability"] == capability) & (profile["scenarios"] > 0)]
        for row in own[own["rank"] == 1].itertuples():
            higher = own["strategy"][(own["expected_low"] > row.expected_high) & (own["scenarios"] >= row.scenarios)]
            text = f"leads, but cannot be told from {row.tied_with}." if row.tied_with else "is clearly best."
            if len(higher) and "group" not in row.note:
                text = f"has the highest θ, but the mean score there is higher for {listing(higher, 4)}."
            elif row.scenarios < WELL_MEASURED * most[capability] and "group" not in row.note:
                text = f"leads, on only {row.scenarios} of its scenarios."
            found.append(f"At {capability}, {row.strategy} {text}" + f" Note: {row.note}." * bool(row.note))
    return found


def by_group(cells: pd.DataFrame, model: CapabilityModel) -> dict[str, pd.DataFrame]:
    """Strategies that no shared scenario links are told of apart, each group in its own scenarios."""
    dataset, groups = model.dataset, model.dataset.groups
    return {
        f", group {n + 1}" * bool(groups.any()): cells[
            cells["strategy"].isin(pd.Index(dataset.strategies)[groups == n])
            & cells["scenario"].isin(dataset.scale.index[model.measured[groups == n].any(0)])
        ]
        for n in np.unique(groups)
    }


def head_to_head(cells: pd.DataFrame) -> list[str]:
    """For a run with too few strategies for a model. `cells` are oriented, and of one environment."""
    names = list(cells["strategy"].unique())
    if len(names) != 2:
        return []
    both = cells[cells["strategy"] == names[0]].merge(cells[cells["strategy"] == names[1]], on="scenario")
    wins = (both["worst_x"] > both["best_y"]).sum(), (both["worst_y"] > both["best_x"]).sum()
    return [f"Of {len(both)} scenario(s), {names[0]} is clearly better in {wins[0]}, and {names[1]} in {wins[1]}."]


def shift_effects(cells: pd.DataFrame, base: str, shift: str, dataset: ScoreDataset | None) -> pd.DataFrame:
    """By strategy: in how many scenarios it is clearly `worse` and `better`, and with dataset, its mean normalised
    score `before` and `after`, the mean `low` and `high` of the latter's cells, and the `reach` of its own interval.
    """
    after = cells[cells["environment"] == shift]
    both = after.merge(cells[cells["environment"] == base], on=["strategy", "scenario"], suffixes=("", "_base"))
    effects = {"worse": both["best"] < both["worst_base"], "better": both["worst"] > both["best_base"], "scenarios": 1}
    table = pd.DataFrame(effects).groupby(both["strategy"]).sum()
    if dataset:
        j = both["scenario"].map(dataset.scenario_numbers).to_numpy()
        means = {"before": dataset.normalised(both["score_base"], j), "after": dataset.normalised(both["score"], j)}
        for end, side in (("low", "worst"), ("high", "best")):
            means[end] = means["after"] + (both[side] - both["merit"]) / np.abs(dataset.span(j))
        table = table.join(pd.DataFrame(means).groupby(both["strategy"]).mean())
        # The errors of predicted cells are taken to go together, and those of measured ones not.
        reach, measured = (means["high"] - means["low"]) / 2, both["source"] == "measured"
        alone, together = (part.groupby(both["strategy"]).sum() for part in (reach**2 * measured, reach * ~measured))
        table["reach"] = np.sqrt(alone + together**2) / table["scenarios"]
    return table.join((both["source"] != "measured").groupby(both["strategy"]).any().rename("predicted"))


def shift_finding(shift: str, effects: pd.DataFrame, strategies: Sequence[str]) -> str:
    """Of the `strategies`, those with failed cells have fewer scenarios in `effects`, and cannot be ranked."""
    lead = f"Under {shift} ({'predicted' if effects['predicted'].any() else 'measured'}), "
    if "after" not in effects:
        counts = (
            f"{r.Index} is clearly worse in {r.worse} of {r.scenarios} and better in {r.better}"
            for r in effects.itertuples()
        )
        return lead + "; ".join(counts) + "."
    effects = effects[effects["scenarios"] == effects["scenarios"].max()]
    if lacking := [name for name in strategies if name not in effects.index]:
        lead += f"leaving out {listing(lacking, 4)}, with failed cells, "
    change, best = effects["after"] - effects["before"], effects.loc[effects["after"].idxmax()]
    hit, own, rest = change.idxmin(), effects.loc[change.idxmin()], effects.drop(best.name)
    rivals = rest.index[~(best["after"] - rest["after"] > np.hypot(best["reach"], rest["reach"]))]
    doubt = f", though not clearly above {listing(rivals, 4)}" * bool(len(rivals))
    text = lead + f"the mean score moves by {change.mean():+.2f}, and {best.name} scores highest{doubt}. "
    if change[hit] > -0.005:
        return text + "No strategy loses on average."
    clear = (
        f"and is clearly worse in {own['worse']} of {own['scenarios']} scenarios"
        if own["worse"]
        else "though in no scenario clearly"
    )
    return text + f"{hit} loses most, from {own['before']:.2f} to {own['after']:.2f}, {clear}."


def hardest_hit(cells: pd.DataFrame, shift: str, dataset: ScoreDataset) -> str:
    """The capability whose scenarios fall furthest, which a mean over all of them can hide."""
    wide = cells.pivot(index=["strategy", "scenario"], columns="environment", values="merit")
    change = (wide[shift] - wide[dataset.base]).groupby("scenario").mean().reindex(dataset.scenarios)
    tags = dataset.tags & change.notna().to_numpy()[:, None]
    falls = (change.fillna(0).to_numpy() / np.abs(dataset.span(slice(None)))) @ tags / np.maximum(tags.sum(0), 1)
    worst = dataset.capabilities[falls.argmin()]
    return f" The {worst} scenarios fall furthest, by {-falls.min():.2f}." * bool(
        len(falls) > 1 and falls.min() < min(falls[tags.any(0)].mean(), 0) - 0.03
    )


def certainty_findings(
    cells: pd.DataFrame, dataset: ScoreDataset | None, verification: pd.DataFrame | None
) -> list[str]:
    predicted = cells[cells["source"] != "measured"]
    text = f"{len(cells) - len(predicted):,} cells were measured and {len(predicted):,} predicted."
    if dataset and predicted["low"].notna().any():
        span = np.abs(dataset.span(predicted["scenario"].map(dataset.scenario_numbers).to_numpy()))
        reach = ((predicted["high"] - predicted["low"]) / 2 / span).median()
        text += f" A prediction's 90% interval typically reaches ±{reach:.2f}."
    if verification is not None and len(verification):
        text += f" Played afterwards, {verification['covered'].mean():.0%} of them held, allowing for noise."
    return [text]
