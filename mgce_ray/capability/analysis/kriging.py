"""Ordinary kriging of scores over scenarios' parameters.

Half the expected squared difference between two scenarios' scores is a weighted sum of named terms, the variogram:

    trend         (x − x')²   for each feature: a straight line
    bends         |u − u'|    for each feature: a random walk, which may have a cliff anywhere
    interactions  ‖u − u'‖    over all features

x is a feature, and u its rank among the values played, since people play more values where the scores change. The
result passes through every score, and with one parameter it joins them by straight lines. Strategies share the weights,
and each has a scale of its own.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

MAX_SEPARATE_FEATURES = 8  # more than this many share their terms
FITTED_POINTS, KRIGED_POINTS = 100, 2500  # the most that fit the weights, and that predict: both take cubic time
LOG_WEIGHT_SD, LOG_WEIGHT_LIMIT = 2.0, 8.0  # of the weights' log-normal prior
PRIOR_FREEDOM = 2  # the scale common to all strategies counts for this many of a strategy's own scores
JITTER = 1e-9


class Kriged(NamedTuple):
    """Student's distributions of the scores."""

    mean: np.ndarray  # [strategy, query]
    variance: np.ndarray  # the square of the scale
    freedom: float


class _Points(NamedTuple):
    values: np.ndarray  # [point, feature], from 0 to 1 over those played
    ranks: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "_Points":
        return _Points(self.values[rows], self.ranks[rows])


def krige(scores: np.ndarray, played: np.ndarray, asked: np.ndarray) -> Kriged:
    """From `scores` [strategy, point] at the features `played` [point, feature], the scores at those `asked`."""
    kept = np.random.default_rng(0).permutation(len(played))[:KRIGED_POINTS]
    varies = np.ptp(played[kept], axis=0) > 0
    scores, played, asked = scores[:, kept], played[kept][:, varies], asked[:, varies]
    if not varies.any():
        mean = np.repeat(scores.mean(1, keepdims=True), len(asked), 1)
        return Kriged(mean, np.zeros(mean.shape), np.inf)
    known, queries = _points(played, played), _points(asked, played)
    # The level is unknown, so all is relative to the first point.
    unit = np.sqrt(scores.var(1).mean()) or 1.0
    changes = (scores[:, 1:] - scores[:, :1]).T / unit
    weights = _fit_weights(known.take(slice(FITTED_POINTS)), changes[: FITTED_POINTS - 1])
    among, towards = (reduce(np.add, map(np.multiply, weights, _terms(known, to))) for to in (known, queries))
    across = among[1:, :1] + towards[0] - towards[1:]
    solved = np.linalg.solve(_covariance(among), np.hstack([changes, across]))
    for_changes, for_queries = np.hsplit(solved, [len(scores)])
    freedom = PRIOR_FREEDOM + len(changes)
    scale = (PRIOR_FREEDOM + (changes * for_changes).sum(0)) / freedom
    unexplained = np.maximum(2 * towards[0] - (across * for_queries).sum(0), 0)
    return Kriged(scores[:, :1] + unit * changes.T @ for_queries, unit**2 * np.outer(scale, unexplained), freedom)


def _points(features: np.ndarray, played: np.ndarray) -> _Points:
    """A trend is followed for as far again as the values played reach, and no further."""
    levels = [np.unique(column) for column in played.T]
    ranks = [np.interp(x, seen, np.linspace(0, 1, len(seen))) for x, seen in zip(features.T, levels, strict=True)]
    return _Points(((features - played.min(0)) / np.ptp(played, axis=0)).clip(-1, 2), np.column_stack(ranks))


def _terms(a: _Points, b: _Points) -> Iterator[np.ndarray]:
    """The variogram's terms, each [point of a, point of b]."""
    count = a.values.shape[1]
    for columns in np.arange(count).reshape((-1, 1) if count <= MAX_SEPARATE_FEATURES else (1, -1)):
        yield cdist(a.values[:, columns], b.values[:, columns], "sqeuclidean") / count  # trend
        yield cdist(a.ranks[:, columns], b.ranks[:, columns], "cityblock") / count  # bends
    yield cdist(a.ranks, b.ranks) / count  # interactions


def _covariance(variogram: np.ndarray) -> np.ndarray:
    """Of the other points' differences from the first."""
    covariance = variogram[1:, :1] + variogram[0, 1:] - variogram[1:, 1:]
    return covariance + JITTER * covariance.diagonal().mean() * np.eye(len(covariance))


def _fit_weights(points: _Points, changes: np.ndarray) -> np.ndarray:
    """The most probable, with each strategy's scale integrated out. Strategies are alike, so they count as one."""
    terms = np.stack(list(_terms(points, points)))
    parts = terms[:, 1:, :1] + terms[:, :1, 1:] - terms[:, 1:, 1:]
    freedom = PRIOR_FREEDOM + len(changes)

    def cost(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = np.exp(log_weights)
        covariance = _covariance(np.tensordot(weights, terms, 1))
        inverse = np.linalg.inv(covariance)
        solved = inverse @ changes
        squares = PRIOR_FREEDOM + (changes * solved).sum(0)
        misfit = np.linalg.slogdet(covariance)[1] + freedom * np.log(squares).mean()
        slope = weights * np.tensordot(parts, inverse - freedom * (solved / squares) @ solved.T / len(squares), 2)
        return misfit + np.square(log_weights / LOG_WEIGHT_SD).sum(), slope + 2 * log_weights / LOG_WEIGHT_SD**2

    bounds = [(-LOG_WEIGHT_LIMIT, LOG_WEIGHT_LIMIT)] * len(terms)
    return np.exp(optimize.minimize(cost, np.zeros(len(terms)), jac=True, method="L-BFGS-B", bounds=bounds).x)
