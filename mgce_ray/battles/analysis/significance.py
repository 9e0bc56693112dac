"""Intervals for estimates, and which of many estimates are more than noise."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from mgce_ray.battles.models.log_odds import standard_deviation
from mgce_ray.battles.models.sparse_regression import DRAWS
from mgce_ray.common.intervals import Z, discoveries

FALSE_VERDICTS = 0.05  # the chance of any among a table's units; for pairs, their expected share of those marked


def interval(estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 90% interval's ends."""
    margin = Z * standard_deviation(estimate)
    return estimate[..., 0] - margin, estimate[..., 0] + margin


def sample_mean(estimates: np.ndarray) -> np.ndarray:
    """The mean of [..., army, 1 + deviation] estimates, with one more deviation: the armies stand for all the log's."""
    sampling_error = estimates[..., :1].std(axis=-2) / np.sqrt(estimates.shape[-2])
    return np.concatenate([estimates.mean(axis=-2), sampling_error], axis=-1)


def differs_from_zero(estimate: np.ndarray, named: np.ndarray | Sequence[int] = ()) -> np.ndarray:
    """[figure]: Bonferroni's test of the figures that are not NaN. One without deviations is taken at its word.

    Figures that were `named` before any data was seen share half of the allowed error, and the others the rest.
    """
    group = np.isin(np.arange(len(estimate)), named).astype(int)
    sizes = np.bincount(group, np.isfinite(estimate[:, 0]))
    tests = np.maximum(sizes[group] * np.count_nonzero(sizes), 1)
    margin = stdtrit(DRAWS, 1 - FALSE_VERDICTS / 2 / tests) * np.nan_to_num(standard_deviation(estimate))
    return np.abs(estimate[:, 0]) > margin


def stand_out(estimate: np.ndarray) -> np.ndarray:
    """[...]: the figures that differ from 0, with Benjamini and Hochberg's control of false discoveries."""
    size = np.abs(estimate[..., 0]) / (np.nan_to_num(standard_deviation(estimate)) + 1e-9)
    return discoveries(2 * stdtr(DRAWS, -size), FALSE_VERDICTS)
