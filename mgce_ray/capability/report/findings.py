"""The findings at the top of a report: plain sentences, each worked out from the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.capability.model import CapabilityModel
from mgce_ray.capability.score_dataset import ScoreDataset
from mgce_ray.common.errors import listing
from mgce_ray.tables.score_tables import more_is_better

MAX_CAPABILITIES = 8  # that get a sentence
NEGLIGIBLE_LOSS = 0.005  # it would be printed as 0.00
NOTABLE_FALL = 0.03  # beyond the mean fall of the capabilities, in normalised scores
WELL_MEASURED = 0.5  # of the scenarios that the best-measured strategy has


def oriented(predictions: pd.DataFrame, lower_is_better: pd.Series) -> pd.DataFrame:
    """With `merit`, `worst` and `best`: the score and its interval's ends, signed so that more is better."""
    flipped, score = predictions["scenario"].map(lower_is_better), predictions["score"]
    ends = predictions[["low", "high"]].apply(lambda end: more_is_better(end.fillna(score), flipped))
    return predictions.assign(merit=more_is_better(score, flipped), worst=ends.min(axis=1), best=ends.max(axis=1))


def overall_findings(aggregates: pd.DataFrame) -> list[str]:
    sentences = []
    for group, rows in aggregates.groupby("group") if "group" in aggregates else [(None, aggregates)]:
        well_measured = rows[rows["measured"] >= WELL_MEASURED * rows["measured"].max()]
        best, rest = well_measured.iloc[0], rows.drop(well_measured.index[0])
        rivals = rest["strategy"][~(rest["iqm_high"] < best["iqm_low"])]
        sentences.append(
            f"{'Overall' if group is None else f'Within group {group}'}, {best['strategy']} scores highest, with an "
            f"interquartile mean of {best['iqm']:.2f} in normalised scores. "
            + (f"Its lead over {listing(rivals, 4)} is not certain." if len(rivals) else "Its lead is clear.")
        )
        if barely_measured := list(rows["strategy"].drop(well_measured.index)):
            sentences[-1] += f" Too few scenarios were measured to rank {listing(barely_measured, 4)}."
    return sentences


def capability_findings(profile: pd.DataFrame) -> list[str]:
    """Who leads in each of the capabilities that have the most scenarios."""
    largest, sentences = profile.groupby("capability")["scenarios"].max().nlargest(MAX_CAPABILITIES), []
    for capability in sorted(largest.index):
        rows = profile[(profile["capability"] == capability) & (profile["scenarios"] > 0)]
        for row in rows[rows["rank"] == 1].itertuples():
            higher = rows["strategy"][(rows["expected_low"] > row.expected_high) & (rows["scenarios"] >= row.scenarios)]
            text = f"leads, but cannot be told from {row.tied_with}." if row.tied_with else "is clearly best."
            if len(higher) and "group" not in row.note:
                text = f"has the highest θ, but the mean score there is higher for {listing(higher, 4)}."
            elif row.scenarios < WELL_MEASURED * largest[capability] and "group" not in row.note:
                text = f"leads, on only {row.scenarios} of its scenarios."
            note = f" Note: {row.note}." if row.note else ""
            sentences.append(f"At {capability}, {row.strategy} {text}{note}")
    return sentences


def by_group(cells: pd.DataFrame, model: CapabilityModel) -> dict[str, pd.DataFrame]:
    """The cells of each group of linked strategies, in that group's scenarios, by a suffix for headings."""
    dataset, groups = model.dataset, model.dataset.groups
    return {
        (f", group {n + 1}" if groups.any() else ""): cells[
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
    """By strategy: in how many scenarios it is clearly `worse` and `better`, and whether any is `predicted`.

    With a dataset, also its mean normalised score `before` and `after`, the mean `low` and `high` of the shifted
    cells, and `reach`, the half-width of the interval of `after`.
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
        # The errors of predicted cells are taken to be fully correlated, and those of measured ones independent.
        reach, measured = (means["high"] - means["low"]) / 2, both["source"] == "measured"
        independent, correlated = (
            part.groupby(both["strategy"]).sum() for part in (reach**2 * measured, reach * ~measured)
        )
        table["reach"] = np.sqrt(independent + correlated**2) / table["scenarios"]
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
    loser, rest = change.idxmin(), effects.drop(best.name)
    loss = effects.loc[loser]
    rivals = rest.index[~(best["after"] - rest["after"] > np.hypot(best["reach"], rest["reach"]))]
    caveat = f", though not clearly above {listing(rivals, 4)}" if len(rivals) else ""
    text = lead + f"the mean score moves by {change.mean():+.2f}, and {best.name} scores highest{caveat}. "
    if change[loser] > -NEGLIGIBLE_LOSS:
        return text + "No strategy loses on average."
    clear = (
        f"and is clearly worse in {loss['worse']} of {loss['scenarios']} scenarios"
        if loss["worse"]
        else "though in no scenario clearly"
    )
    return text + f"{loser} loses most, from {loss['before']:.2f} to {loss['after']:.2f}, {clear}."


def hardest_hit(cells: pd.DataFrame, shift: str, dataset: ScoreDataset) -> str:
    """The capability whose scenarios fall furthest, which a mean over all of them can hide."""
    wide = cells.pivot(index=["strategy", "scenario"], columns="environment", values="merit")
    change = (wide[shift] - wide[dataset.base]).groupby("scenario").mean().reindex(dataset.scenarios)
    tags = dataset.tags & change.notna().to_numpy()[:, None]
    falls = (change.fillna(0).to_numpy() / np.abs(dataset.span(slice(None)))) @ tags / np.maximum(tags.sum(0), 1)
    if len(falls) > 1 and falls.min() < min(falls[tags.any(0)].mean(), 0) - NOTABLE_FALL:
        return f" The {dataset.capabilities[falls.argmin()]} scenarios fall furthest, by {-falls.min():.2f}."
    return ""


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
