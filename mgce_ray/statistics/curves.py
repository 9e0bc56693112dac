"""Performance profiles, learning curves, and what each shift changes."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mgce_ray.statistics.means import GroupedMeans, clipped, mean_table, paired_changes
from mgce_ray.statistics.run_scores import RunScores

THRESHOLDS, MAX_STEPS = 41, 60  # points of a profile, and of a learning curve
OVERALL = "overall"


def cell_scores(scores: RunScores, environment: str | None = None) -> pd.DataFrame:
    """Each cell's mean and interval in its own units; by default in every environment."""
    rows = scores.rows if environment is None else scores.rows_in(environment)
    return within_bounds(scores, mean_table(rows, ["strategy", "scenario", "environment"], scores.confidence))


def within_bounds(scores: RunScores, table: pd.DataFrame) -> pd.DataFrame:
    """A `table` by scenario, with intervals that keep to the declared bounds."""
    bounds = scores.scale[["low", "high"]].where(scores.scale["declared"], axis=0)
    return clipped(table, *(table["scenario"].map(bounds[end]) for end in bounds))


def performance_profiles(scores: RunScores, environment: str | None = None) -> pd.DataFrame:
    """The share of runs and scenarios whose normalised score is better than each threshold."""
    rows = scores.normalised(scores.comparable_rows(environment))
    if rows.empty:
        return rows
    values, errors, means = rows["score"].to_numpy(), rows["error"].to_numpy(), GroupedMeans(rows, ["strategy"])
    low, high = scores.limits
    if np.isinf(high):  # one far outlier would leave no points for the rest
        low, high = np.quantile(values, [0, 0.98 if len(rows) > 100 else 1])
    tables = []
    for threshold in np.unique(np.linspace(low, high, THRESHOLDS).round(12)):
        chance, is_better = ndtr((values - threshold) / (errors + 1e-300)), scores.sign * (values - threshold) > 0
        noise = np.sqrt(chance * (1 - chance)) * (errors != 0)
        tables.append(means.table(scores.confidence, is_better * 1.0, noise).assign(threshold=threshold))
    table = clipped(pd.concat(tables), 0, 1).assign(share=lambda table: table["score"].clip(0, 1))
    return table.sort_values(["strategy", "threshold"], ignore_index=True)[
        ["strategy", "threshold", "share", "low", "high"]
    ]


def learning_curves(scores: RunScores, environment: str | None = None) -> pd.DataFrame:
    """The mean score at each step, over all scenarios and over each capability's."""
    columns = ["strategy", "capability", "step", "score", "low", "high", "runs"]
    if (history := scores.history) is None:
        return pd.DataFrame(columns=columns)
    scores = scores.in_common_units()
    rows = history.merge(scores.comparable_rows(environment)[["strategy", "scenario", "environment"]].drop_duplicates())
    parts = [_on_common_steps(of_strategy) for _, of_strategy in rows.dropna(subset="step").groupby("strategy")]
    if not (parts := [part for part in parts if part["step"].nunique() > 1]):
        return pd.DataFrame(columns=columns)
    rows = scores.normalised(pd.concat(parts))
    groups = [rows.assign(capability=OVERALL)]
    if scores.tags is not None and scores.tags["capability"].nunique() > 1:
        groups.append(rows.merge(scores.tags[scores.tags["capability"] != OVERALL]))
    table = mean_table(pd.concat(groups), columns[:3], scores.confidence)
    return clipped(table, *scores.limits)[columns]


def _on_common_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """One strategy's rows, interpolated to the same steps in all runs and scenarios, and only as far as all go.

    A run that stopped early would otherwise bend the curve by leaving it.
    """
    curves = rows.sort_values("step").groupby(["scenario", "run"])
    steps = np.unique(rows["step"][rows["step"].between(curves["step"].min().max(), curves["step"].max().min())])
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, min(len(steps), MAX_STEPS)).round().astype(int))]
    known, wanted = rows[["step", "score", "error"]].to_numpy(float), []
    for places in curves.groups.values():
        step, *figures = known[rows.index.get_indexer(places)].T
        wanted.append([np.interp(steps, step, values) for values in figures])
    score, error = np.array(wanted).swapaxes(0, 1).reshape(2, -1)
    last = curves.last().reset_index()
    return last.loc[last.index.repeat(len(steps))].assign(step=np.tile(steps, len(last)), score=score, error=error)


def shift_changes(scores: RunScores, environment: str | None = None, by_scenario: bool = False) -> pd.DataFrame:
    """Each strategy's mean score `before` and `after` each shift, and the `change` of the same runs, with intervals.

    An `environment` that is a shift is the only one. Changes `by_scenario` are in each scenario's own units.
    """
    keys = ["environment", "strategy", "scenario"] if by_scenario else ["environment", "strategy"]
    scores = scores.in_common_units()
    rows = scores.rows if by_scenario else scores.normalised(scores.rows)
    is_base = rows["environment"] == scores.base
    shifted = rows[~is_base if environment in (None, scores.base) else rows["environment"] == environment]
    both = paired_changes(rows[is_base], shifted, ["strategy", "scenario"]) if len(shifted) else shifted
    columns = [*keys, "before", "after", "after_low", "after_high", "change", "low", "high", "scenarios", "predicted"]
    if both.empty:
        return pd.DataFrame(columns=columns)
    means = GroupedMeans(both, keys)
    after_errors = np.sqrt(np.maximum(both["error"] ** 2 - both["error_before"] ** 2, 0))
    table = means.table(scores.confidence).rename(columns={"score": "change"})
    after = means.table(scores.confidence, (both["score"] + both["score_before"]).to_numpy(), after_errors.to_numpy())
    after = within_bounds(scores, after) if by_scenario else clipped(after, *scores.limits)
    counts = both.groupby(keys, sort=False)["scenario"].nunique().to_numpy()
    table = table.assign(after=after["score"], after_low=after["low"], after_high=after["high"], scenarios=counts)
    return table.assign(before=table["after"] - table["change"])[columns]
