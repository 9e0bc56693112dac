"""An order of strategies, scenarios and capabilities that follows from the scores, and not from anyone's name."""

from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from mgce_ray.capability.score_dataset import ScoreDataset

LEVELS = 2**20  # scores are compared as whole numbers, whose sums do not depend on the order of adding
REFINEMENTS = 3  # rounds of telling apart those with equal totals, by whom they scored what against


class Places(NamedTuple):
    """Each one's place in the order, from 0."""

    strategies: np.ndarray
    scenarios: np.ndarray
    capabilities: np.ndarray


def canonical_places(dataset: ScoreDataset) -> Places:
    """By total score, and then by Weisfeiler and Leman's colour refinement of the table of base cells."""
    cells = dataset.cells_in(dataset.base)
    i, j = cells["i"].to_numpy(), cells["j"].to_numpy()
    levels = np.rint(dataset.normalised(cells["score"].to_numpy(), j) * LEVELS).astype(np.int64)
    of_cell, of_strategy = hash_array(levels), np.zeros(len(dataset.strategies), np.uint64)
    of_scenario = hash_array(dataset.tags.sum(1))
    for _ in range(REFINEMENTS):
        np.add.at(of_strategy, i, hash_array(of_cell ^ of_scenario[j]))
        np.add.at(of_scenario, j, hash_array(of_cell ^ of_strategy[i]))
    of_capability = np.array([of_scenario[tagged].sum() for tagged in dataset.tags.T])
    return Places(
        np.lexsort((of_strategy, np.bincount(i, levels))).argsort(),
        np.lexsort((of_scenario, np.bincount(j, levels))).argsort(),
        np.lexsort((of_capability, np.bincount(j, levels) @ dataset.tags)).argsort(),
    )
