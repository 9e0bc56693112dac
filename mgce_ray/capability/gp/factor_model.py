"""Bayesian factor analysis of a table with gaps: a low-rank covariance between its columns, learnt from its rows.

    y[r, c] = μ[c] + a[r] + w[c] · z[r] + ε,    z ~ N(0, I),    ε ~ N(0, ψ[c] + noise[r, c])

The columns' μ and w share a Gaussian prior that is learnt too, so a factor that the table does not support shrinks
away. The fit is variational EM (Ilin and Raiko, 2010).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mgce_ray.common.svd import main_axes

RANK, STEPS = 12, 15  # on the development tables, twice as many of either gain under 1%
PRIOR_CELLS = 4.0  # a column's ψ is shrunk towards the table's, which counts as this many cells
FIRST_PSI = 0.1  # where EM starts; three times as much gives the same errors
FIXED, FREE = 1e-8, 10.0  # the prior variances of a coefficient that is a constant, and of one that is unknown


class Gaussians(NamedTuple):
    mean: np.ndarray  # [line, coefficient]
    covariance: np.ndarray  # [line, coefficient, coefficient]

    @property
    def moments(self) -> np.ndarray:
        """Each line's E[x xᵀ], flattened."""
        return (self.covariance + self.mean[:, :, None] * self.mean[:, None]).reshape(len(self.mean), -1)


@dataclass(frozen=True)
class FactorModel:
    y: np.ndarray  # 0 in the gaps
    seen: np.ndarray
    noise: np.ndarray
    rows: Gaussians  # 1, a, z
    columns: Gaussians  # μ, 1, w
    psi: np.ndarray

    @classmethod
    def fit(cls, table: np.ndarray, noise: np.ndarray, free_levels: bool) -> "FactorModel":
        """`table` has NaN in its gaps, and a variance of about 1. Without `free_levels`, a is 0."""
        seen, y = ~np.isnan(table), np.nan_to_num(table)
        count = seen.sum(0)
        mu = y.sum(0) / np.maximum(count, 1)
        _, strength, axes = main_axes(seen * (y - mu), RANK)
        start = np.column_stack([mu, np.ones_like(mu), axes.T * strength / np.sqrt(len(y))])
        size = start.shape[1]
        columns, psi = Gaussians(start, np.zeros((len(mu), size, size))), np.full(len(mu), FIRST_PSI)
        row_prior = np.eye(size)[0], np.array([FIXED, FREE if free_levels else FIXED, *np.ones(size - 2)])
        precision = seen / (psi + noise)
        rows = _regressions(y, precision, columns, *row_prior)
        for _ in range(STEPS):
            spread = columns.mean.var(0) + columns.covariance.mean(0).diagonal() + FIXED
            columns = _regressions(y.T, precision.T, rows, columns.mean.mean(0), spread)
            squares = y * (y - 2 * rows.mean @ columns.mean.T) + rows.moments @ columns.moments.T
            # EM's update for the part of ε that is not the measurement's noise.
            share = precision * psi
            own = (share**2 * squares + seen * (1 - share) * psi).sum(0)
            psi = (own + PRIOR_CELLS * own.sum() / max(count.sum(), 1)) / (count + PRIOR_CELLS) + FIXED
            precision = seen / (psi + noise)
            rows = _regressions(y, precision, columns, *row_prior)
        return cls(y, seen, noise, rows, columns, psi)

    def without(self, c: int, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the rows `r` from all their cells but column `c`'s, and that cell's variance then."""
        w, mean = self.columns.mean[c], self.rows.mean[r]
        precision = self.seen[r, c] / (self.psi[c] + self.noise[r, c])
        towards = self.rows.covariance[r] @ w
        kept = np.maximum(1 - precision * (towards @ w), FIXED)
        mean = mean - towards * (precision * (self.y[r, c] - mean @ w) / kept)[:, None]
        return mean, towards @ w / kept + (mean @ self.columns.covariance[c] * mean).sum(1) + self.psi[c]

    def correlations(self, c: int) -> np.ndarray:
        """Of column `c` with each column, over the rows."""
        w = self.columns.mean
        across = w @ self._row_covariance
        variance = (across * w).sum(1) + self.psi
        return across @ w[c] / np.sqrt(variance * variance[c])

    @cached_property
    def _row_covariance(self) -> np.ndarray:
        return np.cov(self.rows.mean.T, bias=True) + self.rows.covariance.mean(0)


def _regressions(
    y: np.ndarray, precision: np.ndarray, inputs: Gaussians, prior_mean: np.ndarray, prior_variance: np.ndarray
) -> Gaussians:
    """A Bayesian linear regression of each row of `y` on the same uncertain inputs."""
    size = len(prior_mean)
    covariance = np.linalg.inv((precision @ inputs.moments).reshape(-1, size, size) + np.diag(1 / prior_variance))
    evidence = (precision * y) @ inputs.mean + prior_mean / prior_variance
    return Gaussians(np.einsum("lab,lb->la", covariance, evidence), covariance)
