"""Splitting a log into folds for cross-validation, whatever the order of its rows and sides."""

import numpy as np

from mgce_ray.battles.battle_arrays import Battles, mixed

MIN_MATCHUPS = 50  # for a log to say anything of armies that have not met; ten in each of five folds
FEW_REMATCHES = 0.05  # of the battles; below it, holding matchups out whole tests the model as it will be used


def canonical_order(battles: Battles) -> tuple[np.ndarray, np.ndarray]:
    """Which battles to swap, and the order to put them in then, to get one log from any order of its rows and sides."""
    keys = battles.army_keys()
    is_mirror_loss = (keys[:, 0] == keys[:, 1]) & (battles.outcome < 0.5)
    is_swapped = (keys[:, 0] > keys[:, 1]) | is_mirror_loss
    swapped = battles.swapped(is_swapped)
    by = *swapped.context.T, swapped.seat, swapped.outcome, swapped.terrain, keys.max(1), keys.min(1)
    return is_swapped, np.lexsort(by)


def matchups(battles: Battles) -> np.ndarray:
    """A number from 0 for each battle, which rematches of its two armies share, on either side or any terrain."""
    return np.unique(mixed(battles.army_keys().sum(axis=1)), return_inverse=True)[1]


def is_varied(matchup: np.ndarray) -> bool:
    """Whether a log has enough different matchups to hold some out whole."""
    sizes = np.bincount(matchup)
    return len(sizes) >= MIN_MATCHUPS and sizes.max() < len(matchup) / 3


def has_rematches(matchup: np.ndarray) -> bool:
    """Whether armies meet again so often that a model will be asked about rematches."""
    return len(np.unique(matchup)) < (1 - FEW_REMATCHES) * len(matchup)


def random_folds(battles: int, count: int, seed: int) -> np.ndarray:
    """Folds in which a battle's rematches may lie anywhere, as the next battle's do."""
    return np.random.default_rng(seed).permutation(battles) % count
