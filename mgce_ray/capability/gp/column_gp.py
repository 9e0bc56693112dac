"""Fills a table column by column: a factor model, plus a Gaussian process over the rows for what that leaves.

In column c, the residual of row r is y[r, c] less what the factor model expects from the row's other cells. The
residuals' covariance is a weighted sum of the terms in `TERM_PRIORS`, and all columns share the weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mgce_ray.capability.gp.factor_model import FactorModel
from mgce_ray.capability.gp.inference import Sample, fit_hyperparameters
from mgce_ray.capability.gp.kernels import Factor

# Each term's median share of the residuals' variance, under a log-normal prior with the deviation `PRIOR_SD`.
TERM_PRIORS = {
    "linear": 0.3,  # the product of two rows' profiles: their scores in the other columns
    "profile": 0.3,  # Matérn ½ in the distance between two rows' profiles
    "description": 0.1,  # one term for each kernel that describes the rows: family, game, tags, embedding
    "cell": 0.5,  # independent, in proportion to the variance that the factor model leaves
}
PRIOR_SD = 1.5
# These bound the cost, so that it grows with the number of cells and no faster.
PROFILE_COLUMNS = 24  # the most correlated ones
BLOCK_CELLS = 400  # the measurements that one cell is conditioned on
SAMPLE_BLOCK_CELLS, SAMPLE_CELLS = 200, 800  # those that the weights are learnt from
JITTER = 1e-6


@dataclass(frozen=True)
class Residuals:
    """Of a block of like cells, from what is `expected`, in a common `unit`. The measured cells come first."""

    places: np.ndarray  # where the cells are in the table
    expected: np.ndarray  # by the factor model
    unit: float
    terms: np.ndarray  # [term, cell, cell], at their prior medians
    y: np.ndarray  # of the measured cells
    noise: np.ndarray

    def posterior(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the cells that are not measured, in the table's units."""
        n, kernel = len(self.y), np.tensordot(weights, self.terms, 1)
        slopes = np.linalg.solve(kernel[:n, :n] + np.diag(self.noise + JITTER), kernel[:n, n:])
        mean, explained = self.y @ slopes, (kernel[:n, n:] * slopes).sum(0)
        return self.expected[n:] + self.unit * mean, self.unit**2 * np.maximum(kernel.diagonal()[n:] - explained, 0)


@dataclass
class ColumnGp:
    """The terms' `weights` are learnt from the first table that it fills."""

    # If a row was standardised by its own cells, the others betray each measured cell, and no missing one.
    # So its level is left free, and the kernel has no term of the profile.
    standardised_rows: bool
    descriptions: Sequence[Factor] = ()  # kernels between rows
    order: np.ndarray | None = None  # each row's place, with like ones together; by default its expected score
    weights: np.ndarray | None = None

    def fill(self, table: np.ndarray, noise: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[mean and variance, row, column] in the `wanted` gaps. `table` has a variance of about 1, and NaN in gaps."""
        model, filled = FactorModel.fit(table, noise, self.standardised_rows), np.zeros((2, *table.shape))
        if self.weights is None:
            columns = np.random.default_rng(0).permutation(np.flatnonzero(model.seen.any(0))).tolist()
            self.weights = learn_weights(
                next(self._blocks(model, c, np.flatnonzero(model.seen[:, c]), SAMPLE_BLOCK_CELLS)) for c in columns
            )
        for c in np.flatnonzero(wanted.any(0)).tolist():
            for block in self._blocks(model, c, np.flatnonzero(wanted[:, c] | model.seen[:, c]), BLOCK_CELLS):
                filled[:, block.places[len(block.y) :], c] = block.posterior(self.weights)
        return filled

    def _blocks(self, model: FactorModel, c: int, rows: np.ndarray, size: int) -> Iterator[Residuals]:
        """The `rows` of column `c`, in blocks of about `size` measured cells, in a random order."""
        coefficients, variance = model.without(c, rows)
        expected, unit, seen = coefficients @ model.columns.mean[c], np.sqrt(variance.mean()), model.seen[rows, c]
        relevance = np.abs(model.correlations(c)) * (np.arange(len(model.psi)) != c)
        others = np.argsort(-relevance)[:PROFILE_COLUMNS]
        cells = np.ix_(rows, others)
        profile = np.where(model.seen[cells], model.y[cells], coefficients @ model.columns.mean[others].T)
        profile = (profile - profile.mean(0)) * relevance[others]
        profile /= np.sqrt(profile.var(0).sum()) + JITTER
        ranked = np.argsort(expected if self.order is None else self.order[rows], kind="stable")
        for block in split_blocks(np.flatnonzero(seen[ranked]), np.flatnonzero(~seen[ranked]), size, c):
            known, both = ranked[block[0]], ranked[np.concatenate(block)]
            terms = [
                ("linear", profile[both] @ profile[both].T * (not self.standardised_rows)),
                ("profile", np.exp(-cdist(profile[both], profile[both])) * (not self.standardised_rows)),
                *(("description", k.compare(*[k.values[rows[both]]] * 2)) for k in self.descriptions),
                ("cell", np.diag(variance[both] / unit**2)),
            ]
            parts = np.stack([TERM_PRIORS[name] * term for name, term in terms])
            y, noise = model.y[rows[known], c] - expected[known], model.noise[rows[known], c]
            yield Residuals(rows[both], expected[both], unit, parts, y / unit, noise / unit**2)


def split_blocks(seen: np.ndarray, gaps: np.ndarray, size: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of at most `size` measured places on a line, each with up to `size` gaps near it, in a random order."""
    runs = np.array_split(seen, len(seen) // size + 1)
    among = np.split(gaps, np.searchsorted(gaps, [run[0] for run in runs[1:]]))
    for n in np.random.default_rng(seed).permutation(len(runs)):
        for some in np.array_split(among[n], len(among[n]) // size + 1):
            yield runs[n], some


def learn_weights(blocks: Iterator[Residuals]) -> np.ndarray:
    """The terms' most probable multipliers, from the first few blocks, which have no gaps."""
    samples = []
    for block in blocks:
        samples.append(Sample(block.terms, block.y, block.noise))
        if sum(len(sample.y) for sample in samples) > SAMPLE_CELLS:
            break
    count = len(samples[0].parts)
    return fit_hyperparameters(samples, np.zeros(count), np.full(count, PRIOR_SD))[0]
