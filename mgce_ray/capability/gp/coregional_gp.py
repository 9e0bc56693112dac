"""Fills a table whose rows are described, by one Gaussian process over its cells: a linear model of coregionalisation.

The kernel has a term for each product of a kernel between rows (a description, or the identity) and a covariance
between columns from `TERM_PRIORS`. So a family's other variants and a scenario's other strategies are used jointly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mgce_ray.capability.gp.column_gp import BLOCK_CELLS, SAMPLE_BLOCK_CELLS, Residuals, learn_weights, split_blocks
from mgce_ray.capability.gp.factor_model import FactorModel
from mgce_ray.capability.gp.kernels import Factor

# Each term's median weight, under the same log-normal prior as in `column_gp`.
TERM_PRIORS = {
    "level": 0.1,  # 1: all columns move together
    "contrast": 0.1,  # μ[c] μ[c']: the columns' usual differences grow or shrink
    "factors": 0.3,  # w[c] · w[c'], from the factor model
    "column": 0.3,  # ψ[c] where c = c'
}


@dataclass
class CoregionalGp:
    """The terms' `weights` are learnt from the first table that it fills."""

    standardised_rows: bool
    descriptions: Sequence[Factor]  # kernels between rows
    order: np.ndarray  # each row's place, with like ones together
    weights: np.ndarray | None = None

    def fill(self, table: np.ndarray, noise: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """As `ColumnGp.fill`."""
        model, filled = FactorModel.fit(table, noise, self.standardised_rows), np.zeros((2, table.size))
        if self.weights is None:
            self.weights = learn_weights(self._blocks(model, np.zeros_like(wanted), SAMPLE_BLOCK_CELLS))
        for block in self._blocks(model, wanted, BLOCK_CELLS):
            filled[:, block.places[len(block.y) :]] = block.posterior(self.weights)
        return filled.reshape(2, *table.shape)

    def _blocks(self, model: FactorModel, wanted: np.ndarray, size: int) -> Iterator[Residuals]:
        """Runs of like rows with about `size` measured cells, in a random order."""
        mu, w, ranked = model.columns.mean[:, 0], model.columns.mean[:, 2:], np.argsort(self.order)
        for known, some in split_blocks(np.flatnonzero(model.seen[ranked]), np.flatnonzero(wanted[ranked]), size, 0):
            place, c = np.divmod(np.append(known, some), len(mu))
            rows, r = np.unique(ranked[place], return_inverse=True)
            by_column = {
                "level": 1.0,
                "contrast": np.outer(mu[c], mu[c]),
                "factors": w[c] @ w[c].T,
                "column": (c[:, None] == c) * model.psi[c],
            }
            by_row = [k.compare(k.values[rows], k.values[rows]) for k in self.descriptions] + [np.eye(len(rows))]
            by_row = [kernel[r][:, r] for kernel in by_row]
            parts = [prior * by_column[name] * kernel for kernel in by_row for name, prior in TERM_PRIORS.items()]
            measured = rows[r[: len(known)]], c[: len(known)]
            y = model.y[measured] - mu[measured[1]]
            yield Residuals(rows[r] * len(mu) + c, mu[c], 1.0, np.stack(parts), y, model.noise[measured])
