"""Means over scenarios and runs, with intervals that rest on the runs.

A run may be good or bad in all scenarios at once, so the jackknife leaves out one whole run at a time. Noise that the
runs do not show is added, and Welch and Satterthwaite's degrees of freedom give Student's interval. Scores with neither
runs nor standard errors get their interval from how the scenarios differ.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

PREDICTIONS_CORRELATION = 0.25  # predicted cells rest on the same few measured ones, so they err together
_TINY = 1e-300


class Variance(NamedTuple):
    """Of an estimate, or an array of them. Those of independent errors add up."""

    value: np.ndarray
    own_variance: np.ndarray  # half the variance of `value`, which is its square over its degrees of freedom

    @classmethod
    def of(cls, value: np.ndarray | float, freedom: np.ndarray | float) -> "Variance":
        return cls(np.asarray(value, float), np.square(value) / np.maximum(freedom, _TINY))

    def plus(self, other: "Variance") -> "Variance":
        return Variance(self.value + other.value, self.own_variance + other.own_variance)

    @property
    def freedom(self) -> np.ndarray:
        return np.clip(np.square(self.value) / np.maximum(self.own_variance, _TINY), 1, 1e6)

    def margin(self, confidence: float) -> np.ndarray:
        """Half the width of the interval."""
        return stdtrit(self.freedom, (1 + confidence) / 2) * np.sqrt(self.value)


class GroupedMeans:
    """For each value of the `keys` in `rows`: the mean over its scenarios of the mean over their runs."""

    def __init__(self, rows: pd.DataFrame, keys: list[str]) -> None:
        self._rows, self._group = rows, _numbers(rows[keys])
        self.keys = rows[keys].iloc[np.unique(self._group, return_index=True)[1]].reset_index(drop=True)
        self._cell, self._run = (_numbers(rows[[name]].assign(group=self._group)) for name in ("scenario", "run"))
        self._runs = np.bincount(self._cell)[self._cell]
        self._weight = 1 / np.bincount(self._group, 1 / self._runs)[self._group]  # of the row's cell
        self._run_group = self._group[np.unique(self._run, return_index=True)[1]]
        is_replicated = self._runs > 1
        shares = np.bincount(self._run, 1 - 1 / self._runs) / np.maximum(np.bincount(self._run, is_replicated), 1)
        self._jackknife, self._has_runs = shares, self._by_group(is_replicated) > 0

    def estimate(
        self, scores: np.ndarray | None = None, errors: np.ndarray | None = None
    ) -> tuple[np.ndarray, Variance]:
        """The means and their variances. `scores` and `errors` stand in for the rows' own."""
        scores = self._rows["score"].to_numpy(float) if scores is None else scores
        errors = self._rows["error"].to_numpy(float) if errors is None else errors
        residuals = scores - np.bincount(self._cell, scores / self._runs)[self._cell]
        influence = np.bincount(self._run, self._weight * residuals / np.maximum(self._runs - 1, 1))
        of_runs = (np.bincount(self._run_group, self._jackknife * part) for part in (influence**2, 1))
        errors = self._weight * np.where(self._has_runs[self._group], np.nan_to_num(errors), errors)
        correlation = PREDICTIONS_CORRELATION * self._rows["predicted"].to_numpy()
        common = self._by_group(np.sqrt(correlation) * errors / self._runs) ** 2
        own = (1 - correlation) * errors**2
        noise = Variance(
            common + self._by_group(own / self._runs), self._by_group(own**2 / self._rows["freedom"] / self._runs)
        )
        mean, variance = self._by_group(self._weight * scores / self._runs), Variance.of(*of_runs).plus(noise)
        if (is_unknown := np.isnan(variance.value)).any():
            of_scenarios = self._variance_over_scenarios(scores - mean[self._group])
            variance = Variance(*np.where(is_unknown, of_scenarios, variance))
        return mean, variance

    def _variance_over_scenarios(self, residuals: np.ndarray) -> Variance:
        """For groups whose scenarios have one row each. It is NaN for a single scenario."""
        count = np.bincount(self._group)
        pairs = np.where(count > 1, count * (count - 1), np.nan)
        return Variance.of(self._by_group(residuals**2) / pairs, count - 1)

    def table(
        self, confidence: float, scores: np.ndarray | None = None, errors: np.ndarray | None = None
    ) -> pd.DataFrame:
        """The `keys`, `score`, `low`, `high`, the most `runs` of a cell, and whether any cell is `predicted`."""
        mean, variance = self.estimate(scores, errors)
        margin, runs = variance.margin(confidence), np.zeros(len(mean), int)
        np.maximum.at(runs, self._group, self._runs)
        is_predicted = self._by_group(self._rows["predicted"]) > 0
        return self.keys.assign(score=mean, low=mean - margin, high=mean + margin, runs=runs, predicted=is_predicted)

    def _by_group(self, values: np.ndarray | pd.Series) -> np.ndarray:
        return np.bincount(self._group, np.asarray(values, float), len(self.keys))


def mean_table(rows: pd.DataFrame, keys: list[str], confidence: float) -> pd.DataFrame:
    return GroupedMeans(rows, keys).table(confidence)


def clipped(table: pd.DataFrame, low: float | pd.Series, high: float | pd.Series) -> pd.DataFrame:
    """With intervals that stay within these limits."""
    return table.assign(low=table["low"].clip(low, high), high=table["high"].clip(low, high))


def wilson_interval(rate: Any, count: Any, confidence: float) -> tuple[Any, Any]:
    """For a share of `count` trials, or for arrays of them. It is not empty when the share is 0 or 1."""
    prior = ndtri((1 + confidence) / 2) ** 2 / count
    centre, margin = rate + prior / 2, np.sqrt(prior * np.abs(rate * (1 - rate)) + prior**2 / 4)
    return (centre - margin) / (1 + prior), (centre + margin) / (1 + prior)


def paired_changes(before: pd.DataFrame, after: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows of `after`, less those of `before` with the same `keys` and run.

    A cell that is given as a whole, such as a predicted one, is compared with the mean of its runs.
    """
    both = after.merge(before[[*keys, "run", "score", "error"]], on=[*keys, "run"], suffixes=("", "_before"))
    whole = after.merge(both[keys].drop_duplicates(), how="left_anti", on=keys)
    if len(whole):
        cells = GroupedMeans(before, keys)
        mean, variance = cells.estimate()
        both = pd.concat(
            [both, whole.merge(cells.keys.assign(score_before=mean, error_before=np.sqrt(variance.value)))]
        )
    return both.assign(score=both["score"] - both["score_before"], error=np.hypot(both["error"], both["error_before"]))


def _numbers(keys: pd.DataFrame) -> np.ndarray:
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
