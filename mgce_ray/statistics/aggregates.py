"""The aggregates of Agarwal et al. (2021), with intervals as in `means.py`, and which strategies are tied."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mgce_ray.common.errors import listing
from mgce_ray.common.intervals import discoveries
from mgce_ray.statistics.means import PREDICTIONS_CORRELATION, GroupedMeans, Variance
from mgce_ray.statistics.run_matrix import RunMatrix, run_matrices
from mgce_ray.statistics.run_scores import RunScores

STATISTICS = ("iqm", "mean", "median", "optimality_gap")
MIN_DRAWS, MAX_DRAWS = 100, 2000
MAX_DRAWN_VALUES = 4_000_000  # fewer draws for a large table, whose intervals are narrow anyway
EQUAL = 1e-9  # a share of the larger score, below which a difference is rounding
DECIMALS = 12  # of a normalised figure; any further ones are rounding, and would turn a 0 into 1e-16


class _Estimate(NamedTuple):
    values: np.ndarray  # [statistic]
    variance: Variance  # [statistic]: of its own runs and episodes
    redrawn: np.ndarray  # [draw, statistic]: deviations when scenarios are redrawn, which strategies share


def aggregate_scores(scores: RunScores, environment: str | None = None) -> pd.DataFrame:
    """A row per strategy, best first, as `mgce_ray.stats` describes it."""
    rows = scores.normalised(scores.comparable_rows(environment))
    draws = int(np.clip(MAX_DRAWN_VALUES / max(len(rows), 1), MIN_DRAWS, MAX_DRAWS))
    tables = [_group_table(scores, group, draws).assign(group=n + 1) for n, group in rows.groupby("group")]
    if not tables:
        return pd.DataFrame(columns=["strategy", "measured", *STATISTICS])
    table = pd.concat(tables, ignore_index=True)
    table.insert(1, "group", table.pop("group"))
    return table if len(tables) > 1 else table.drop(columns="group")


def _group_table(scores: RunScores, rows: pd.DataFrame, draws: int) -> pd.DataFrame:
    matrices = run_matrices(rows)
    estimates = [_estimate(matrix, draws) for matrix in matrices.values()]
    values, names = np.array([estimate.values for estimate in estimates]), np.array(list(matrices), object)
    variance = Variance(*np.array([estimate.variance for estimate in estimates]).swapaxes(0, 1))
    redrawn, scenarios = np.array([estimate.redrawn for estimate in estimates]), rows["scenario"].nunique()
    margins = variance.plus(Variance.of(np.square(redrawn).mean(1), scenarios - 1)).margin(scores.confidence)
    table = pd.DataFrame({"strategy": names, "measured": [1 - m.predicted.mean() for m in matrices.values()]})
    for name, value, margin in zip(STATISTICS, values.T, margins.T, strict=True):
        limits = (0, np.inf if scores.is_raw else 1 - scores.limits[0]) if name == "optimality_gap" else scores.limits
        figures = np.array([value, *np.clip([value - margin, value + margin], *limits)])
        if name == "optimality_gap" and scores.sign < 0:  # a shortfall from 1 means nothing for a raw cost
            figures *= np.nan
        table[[name, f"{name}_low", f"{name}_high"]] = figures.T if scores.is_raw else figures.T.round(DECIMALS) + 0.0
    merit = scores.sign * table["iqm"].to_numpy()
    lead = np.where(np.isclose(merit[:, None], merit, EQUAL, 0), 0, merit[:, None] - merit)
    is_tied = ~_differ(
        lead, Variance(*(part[:, 0] for part in variance)), redrawn[..., 0], scenarios, scores.confidence
    )
    order = np.argsort(-merit, kind="stable")

    def named(is_named: np.ndarray) -> list[str]:
        return [listing(names[order][row[order]]) for row in is_named & ~np.eye(len(names), dtype=bool)]

    table = table.assign(
        resampled=[matrix.unit for matrix in matrices.values()],
        runs=[matrix.present.sum(1).max() for matrix in matrices.values()],
        rank=1 + (lead < 0).sum(1),
        tied_with=named(is_tied),
    )
    if not (scores.is_scale_given or scores.is_raw):
        is_upset = (lead > 0) & _is_worse_somewhere(rows, names, scores.confidence)
        table["depends_on_scale"] = named((is_upset | is_upset.T) & ~is_tied)
    return table.iloc[order]


def _differ(lead: np.ndarray, own: Variance, redrawn: np.ndarray, scenarios: int, confidence: float) -> np.ndarray:
    """[strategy, strategy]: Welch's tests, with Benjamini and Hochberg's correction at half the intervals' level."""
    products = redrawn @ redrawn.T / redrawn.shape[1]
    paired = np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, 0)
    variance = own.plus(Variance(*(part[:, None] for part in own))).plus(Variance.of(paired, scenarios - 1))
    p_values = np.nan_to_num(2 * stdtr(variance.freedom, -np.abs(lead) / (np.sqrt(variance.value) + 1e-300)), nan=1)
    differs, pairs = np.zeros(lead.shape, bool), np.triu_indices(len(lead), 1)
    differs[pairs] = discoveries(p_values[pairs], (1 - confidence) / 2)
    return differs | differs.T


def _is_worse_somewhere(rows: pd.DataFrame, names: np.ndarray, confidence: float) -> np.ndarray:
    """[strategy, strategy]: whether the first is worse in some scenario. Enough weight on that would make it lose."""
    cells = GroupedMeans(rows, ["strategy", "scenario"])
    mean, variance = cells.estimate()
    wide = cells.keys.assign(mean=mean, margin=np.nan_to_num(variance.margin(confidence)))
    wide = wide.pivot(index="strategy", columns="scenario").loc[names]
    means, squares = wide["mean"].to_numpy(), np.square(wide["margin"].to_numpy())
    return np.array(
        [(means - own > np.sqrt(squares + square) + EQUAL).any(1) for own, square in zip(means, squares, strict=True)]
    )


def _estimate(matrix: RunMatrix, draws: int) -> _Estimate:
    present, scenarios = matrix.present, len(matrix.scenarios)
    scores, cut = np.nan_to_num(matrix.scores)[None], present.sum() // 4 / present.sum()
    shares, evenly = matrix.shares[None], np.full((1, scenarios), 1 / scenarios)
    values, redrawn = _statistics(scores, shares, evenly, cut)[0], np.zeros((draws, len(STATISTICS)))
    variance, rng = Variance.of(0 * values, 1), np.random.default_rng(0)
    if matrix.unit == "scenarios":
        weights = _redrawn_weights(scenarios, draws)
        bessel = np.sqrt(scenarios / (scenarios - 1)) if scenarios > 1 else np.nan
        return _Estimate(values, variance, bessel * (_statistics(scores, shares, weights, cut) - values))
    if matrix.unit == "runs":
        left_out, factors = matrix.jackknife()
        variance = Variance.of(factors @ np.square(_statistics(scores, left_out, evenly, cut) - values), factors.sum())
    if matrix.errors.any():
        correlation = PREDICTIONS_CORRELATION * matrix.predicted
        noise = np.sqrt(1 - correlation) * rng.standard_normal((draws, scenarios))
        noise += np.sqrt(correlation) * rng.standard_normal((draws, 1))
        noisy = _statistics(scores + (noise * matrix.errors)[..., None], shares, evenly, cut)
        cells = Variance.of(matrix.errors**2, matrix.freedom)
        freedom = Variance(cells.value.sum(), cells.own_variance.sum()).freedom
        variance = variance.plus(Variance.of(noisy.var(0), freedom))
    return _Estimate(values, variance, redrawn)


@lru_cache(maxsize=1)
def _redrawn_weights(scenarios: int, draws: int) -> np.ndarray:
    """[draw, scenario]: a bootstrap of the scenarios, which is the same for all strategies."""
    return np.random.default_rng(0).multinomial(scenarios, np.full(scenarios, 1 / scenarios), draws) / scenarios


def _statistics(scores: np.ndarray, shares: np.ndarray, weights: np.ndarray, cut: float) -> np.ndarray:
    """[copy, statistic], from [copy, scenario, run] `scores` and `shares`, and [copy, scenario] `weights`.

    The interquartile mean drops the share `cut` at each end, which is whole scores as in scipy's `trim_mean`.
    """
    flat, flat_weights = (array.reshape(len(array), -1) for array in (scores, shares * weights[..., None]))
    means = (scores * shares).sum(2)
    figures = (
        _trimmed_mean(flat, flat_weights, cut),
        (means * weights).sum(1),
        _trimmed_mean(means, weights, 0.5 - 1e-7),
        np.maximum(1 - flat, 0)[:, None] @ flat_weights[..., None],
    )
    return np.column_stack([figure.ravel() for figure in figures])


def _trimmed_mean(values: np.ndarray, weights: np.ndarray, cut: float) -> np.ndarray:
    order = values.argsort(1)
    edges = np.take_along_axis(weights, order, 1).cumsum(1).clip(cut, 1 - cut)
    kept = np.diff(edges, prepend=cut)
    return (kept * np.take_along_axis(values, order, 1)).sum(1) / kept.sum(1)
