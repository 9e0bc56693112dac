"""How the measured cells link strategies to each other, through the scenarios that they share."""

import numpy as np
from scipy import linalg, sparse

from mgce_ray.statistics.run_scores import linked_groups

MIN_DRIFT_SINGULAR_VALUE = 0.8  # the values are near 0 in a full table, and near 1 in a ladder
MAX_DRIFTS = 6


def drifts(i: np.ndarray, j: np.ndarray) -> list[np.ndarray]:
    """[strategy, scenario] patterns of scores that the measured cells hardly show.

    In a ladder, each strategy meets only scenarios of its own level, so skill and difficulty can rise together unseen.
    Each pattern has a mean square of 1 on the measured cells.
    """
    if i.max() > j.max():
        return [pattern.T for pattern in drifts(j, i)]
    roots = np.sqrt(np.bincount(i)), np.sqrt(np.bincount(j))
    links = sparse.coo_array((1 / (roots[0][i] * roots[1][j]), (i, j))).toarray()
    # Each group has one direction that no cell shows at all.
    last = links.shape[0] - linked_groups(i, j)[0].max() - 2
    if last < 0:
        return []
    squares, axes = linalg.eigh(links @ links.T, subset_by_index=[max(last + 1 - MAX_DRIFTS, 0), last])
    patterns = [
        np.subtract.outer(axis / roots[0], links.T @ axis / np.sqrt(square) / roots[1])
        for square, axis in zip(squares, axes.T, strict=True)
        if square > MIN_DRIFT_SINGULAR_VALUE**2
    ]
    return [pattern / np.sqrt(np.square(pattern[i, j]).mean()) for pattern in patterns]
