"""Gaussian process inference: the posterior given measured cells, and the fit of a kernel's term weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from mgce_ray.capability.gp.kernels import Cells, Kernel

EXACT_CELLS, EXACT_WORK = (
    2500,
    3 * 10**7,
)  # measurements; and those times the cells wanted, which the kernel is computed for
TILE_STRATEGIES, TILE_SCENARIOS = 16, 64
NEAREST, SAME_SCENARIOS = 320, 120  # measurements of a tile's strategies, and of other strategies in its scenarios
JITTER = 1e-8


@dataclass(frozen=True)
class Posterior:
    """Exact up to `EXACT_CELLS` measurements and `EXACT_WORK`. Past those, the table is cut into tiles, so that time
    and memory grow with its size. A tile is conditioned on its strategies' measurements that are nearest in the
    scenarios' `order`, and on a sample of the other strategies' in its scenarios.
    """

    kernel: Kernel
    seen: Cells
    y: np.ndarray
    noise: np.ndarray  # each measurement's variance
    order: np.ndarray  # each scenario's place, with like ones together

    def at(self, cells: Cells, kernel: Kernel | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance. Another `kernel` must agree on the cells seen, and may know more strategies."""
        kernel = kernel or self.kernel
        mean, variance = np.zeros(len(cells.i)), kernel.diagonal(cells)
        for wanted, given, inverse_root in self._blocks(cells):
            whitened_y, seen = inverse_root @ self.y[given], self.seen.take(given)
            for rows in np.array_split(wanted, len(wanted) // 2000 + 1):
                across = kernel.between(cells.take(rows), seen).T
                whitened = linalg.blas.dtrmm(1.0, inverse_root, across, lower=True, overwrite_b=True)
                mean[rows] = whitened_y @ whitened
                variance[rows] -= np.einsum("sc,sc->c", whitened, whitened)
        return mean, np.maximum(variance, 0)

    def covariance(self, cells: Cells) -> np.ndarray:
        """Between a few cells, given a sample of the measurements if they are many."""
        covariance = self.kernel.between(cells, cells)
        if len(given := np.random.default_rng(0).permutation(len(self.y))[:EXACT_CELLS]):
            whitened = self._inverse_root(given) @ self.kernel.between(self.seen.take(given), cells)
            covariance -= whitened.T @ whitened
        return covariance

    @cached_property
    def _exact(self) -> np.ndarray:
        return self._inverse_root(np.arange(len(self.y)))

    def _blocks(self, cells: Cells) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows of `cells`, the measurements that inform them, and the inverse of those's Cholesky factor."""
        if len(self.y) <= EXACT_CELLS and (len(self.y) <= NEAREST or len(self.y) * len(cells.i) <= EXACT_WORK):
            if len(self.y) and len(cells.i):
                yield np.arange(len(cells.i)), np.arange(len(self.y)), self._exact
            return
        height = min(TILE_STRATEGIES, self.seen.i.max() + 1)
        density = len(self.y) / (self.seen.i.max() + 1) / len(self.order)
        width = int(np.clip(NEAREST / 2 / density / height, 1, TILE_SCENARIOS))  # so that neighbours are given too
        seen_place, rng = self.order[self.seen.j], np.random.default_rng(0)
        in_rows, in_columns = (_members(labels) for labels in (self.seen.i // height, seen_place // width))
        in_rows = {row: rows[np.argsort(seen_place[rows], kind="stable")] for row, rows in in_rows.items()}
        places, nothing = {row: seen_place[rows] for row, rows in in_rows.items()}, np.zeros(0, int)
        for tile, wanted in _members(cells.i // height * len(self.order) + self.order[cells.j] // width).items():
            row, column = divmod(tile, len(self.order))
            own, others = in_rows.get(row, nothing), in_columns.get(column, nothing)
            start = np.searchsorted(places.get(row, nothing), (column + 0.5) * width) - NEAREST // 2
            own = own[np.clip(start, 0, max(len(own) - NEAREST, 0)) :][:NEAREST]
            anywhere = rng.integers(len(self.y), size=SAME_SCENARIOS // 4)
            given = np.unique(np.concatenate([own, rng.permutation(others)[:SAME_SCENARIOS], anywhere]))
            yield wanted, given, self._inverse_root(given)

    def _inverse_root(self, given: np.ndarray) -> np.ndarray:
        seen = self.seen.take(given)
        root = _root(self.kernel.between(seen, seen, noise=True), self.noise[given])
        return linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]


@dataclass(frozen=True)
class Sample:
    """Measurements, with the terms of their prior covariance and the variance of their noise."""

    parts: np.ndarray
    y: np.ndarray
    noise: np.ndarray


def fit_hyperparameters(samples: list[Sample], scaled: np.ndarray, prior_sd: np.ndarray) -> tuple[np.ndarray, float]:
    """The most probable multiplier of each term, and the log of that probability.

    The terms that are `scaled` share one free factor. Beyond that, a term's log multiplier has the deviation
    `prior_sd`. So what the measurements cannot show, such as how strategies differ when only one was tried, follows
    what they do show.
    """
    spread = np.append(prior_sd, 2.5)

    def multipliers(x: np.ndarray) -> np.ndarray:
        return np.exp(x[:-1] * prior_sd + scaled * x[-1] * spread[-1])

    def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
        weights, total, slope = multipliers(x), 0.5 * x @ x, np.zeros(len(scaled))
        for sample in samples:
            root = _root(np.tensordot(weights, sample.parts, 1), sample.noise)
            lower = linalg.lapack.dpotri(root, lower=True)[0]
            inverse = lower + np.tril(lower, -1).T
            alpha = inverse @ sample.y
            total += 0.5 * alpha @ sample.y + np.log(root.diagonal()).sum()
            slope += 0.5 * weights * np.tensordot(sample.parts, inverse - np.outer(alpha, alpha), 2)
        return total, x + np.append(slope, slope @ scaled) * spread

    options = {"maxiter": 40, "ftol": 1e-6}
    found = optimize.minimize(
        cost, np.zeros(len(spread)), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * len(spread), options=options
    )
    if scaled.any():  # a few noisy measurements leave the factor open, and its likeliest value would be too sure
        offsets = np.linspace(-1, 1, 9)
        costs = np.array([cost(found.x + offset * np.eye(len(spread))[-1])[0] for offset in offsets])
        deviation = np.average(np.exp(offsets * spread[-1] / 2), weights=np.exp(costs.min() - costs))
        found.x[-1] += 2 * np.log(deviation) / spread[-1]
    return multipliers(found.x), -float(found.fun)


def _members(labels: np.ndarray) -> dict[int, np.ndarray]:
    """The positions that have each label."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def _root(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    covariance[np.diag_indices_from(covariance)] += noise + JITTER * (covariance.diagonal().mean() + JITTER)
    return linalg.cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
