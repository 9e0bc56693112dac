"""Splitting a log into folds for cross-validation, whatever the order of its rows and sides."""

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import Battles


def canonical_order(battles: Battles) -> Battles:
    """The same log whichever way its rows are ordered and its sides are named."""
    keys = battles.army_keys()
    mirror_match = keys[:, 0] == keys[:, 1]
    battles = battles.swapped((keys[:, 0] > keys[:, 1]) | (mirror_match & (battles.outcome < 0.5)))
    return battles[np.lexsort((battles.outcome, battles.terrain, keys.max(1), keys.min(1)))]


def assign_folds(battles: Battles, count: int, salt: int = 0) -> np.ndarray:
    """Each battle's fold. Rematches of a pair of armies, on either side or any terrain, share one, so none leaks."""
    pairs = pd.util.hash_array(battles.army_keys().sum(axis=1) + np.uint64(salt))
    return np.unique(pairs, return_inverse=True)[1] % count
