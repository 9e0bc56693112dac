"""θ made to agree with the order that the measured scores put beyond dispute.

In a capability, one strategy dominates another if both were measured in the same of its scenarios, and it scored at
least as well in each. That is a partial order, and θ is projected onto it by isotonic regression.
"""

import numpy as np
import pandas as pd

from mgce_ray.capability.score_dataset import ScoreDataset

SCORE_DECIMALS = 9  # normalised scores that agree this far differ only by the order in which they were summed
TIE_BREAK = 1e-6  # the most that θ moves to put a winner strictly ahead; too little to show in a table
PAIRS_PER_PASS = 2_000_000  # bounds the memory of comparing every strategy with every other


def ordered_theta(samples: np.ndarray, dataset: ScoreDataset) -> np.ndarray:
    """[sample, strategy, capability], moved so that the samples' mean respects dominance, with their spread kept.

    Strategies with the same scores in a capability get the same samples there.
    """
    cells, scores = dataset.cells_in(dataset.base), np.full((len(dataset.strategies), len(dataset.scenarios)), np.inf)
    normalised = dataset.normalised(cells["score"].to_numpy(), cells["j"].to_numpy())
    scores[cells["i"], cells["j"]] = normalised.round(SCORE_DECIMALS) + 0.0  # −0.0 becomes 0.0
    ordered, copies = samples.copy(), _row_labels(scores)
    for k, tagged in enumerate(dataset.tags.T):
        table = scores[:, tagged]
        measured = np.isfinite(table)
        for group in pd.Series(copies).groupby(_row_labels(measured)).indices.values():
            shared = table[group][:, measured[group[0]]]
            # With no score in the capability, only a strategy's copies are known to be its equals.
            equals = _row_labels(shared) if shared.size else pd.factorize(copies[group])[0]
            ordered[:, group, k] = _ordered_group(samples[:, group, k], shared, equals)
    return ordered


def isotonic(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The `values`, moved as little as possible in the maximum norm so that none is below one that it dominates.

    Each becomes the midpoint of the highest value that it dominates and the lowest that dominates it (Barlow et al.,
    1972), so one that is in no conflict stays as it is. `scores` is [value, scenario].
    """
    highest, lowest, totals = values.copy(), values.copy(), scores.sum(1)
    step = PAIRS_PER_PASS // len(values) + 1
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        winner, loser = np.nonzero((values[rows, None] < values) & (totals[rows, None] >= totals))
        winner += start
        for column in scores.T:
            if not len(winner):
                break
            still = column[winner] >= column[loser]
            winner, loser = winner[still], loser[still]
        np.maximum.at(highest, winner, values[loser])
        np.minimum.at(lowest, loser, values[winner])
    return (highest + lowest) / 2


def _ordered_group(samples: np.ndarray, scores: np.ndarray, equals: np.ndarray) -> np.ndarray:
    """For [sample, strategy] and a full table of `scores`. `equals` labels the strategies that must come out alike."""
    # Equals are no further evidence of each other, so they share the widest of their spreads.
    by_spread = np.argsort(-samples.var(0), kind="stable")
    chosen = by_spread[np.unique(equals[by_spread], return_index=True)[1]]
    theta = np.bincount(equals, samples.mean(0)) / np.bincount(equals)
    if scores.size:
        place = np.unique(scores[chosen].sum(1).round(SCORE_DECIMALS), return_inverse=True)[1]
        theta = (1 - TIE_BREAK) * isotonic(theta, scores[chosen]) + TIE_BREAK * place / len(place)
    before = samples[:, chosen].mean(0)
    room = np.minimum(theta / before, (1 - theta) / (1 - before))  # keeps every sample between 0 and 1
    return (theta + room * (samples[:, chosen] - before))[:, equals]


def _row_labels(table: np.ndarray) -> np.ndarray:
    """Numbers from 0, the same for equal rows."""
    return pd.factorize(np.array([row.tobytes() for row in table], object))[0]
