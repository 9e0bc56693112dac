"""Recognising a log of drafts: teams of a fixed size, in which no unit is picked twice."""

from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from mgce_ray.battles.armies import Armies
from mgce_ray.battles.battle_arrays import Battles

MAX_FAULTY_TEAMS = 0.05  # the share that may break the rules, as through a player who left or a typing error
MAX_SHARED_PICKS = 0.1  # in an exclusive draft, relative to the number that chance predicts
MARKED_BATTLES = 0.99  # the share that a marker unit must be in, which allows for a few typing errors
SIGNIFICANCE = 0.01  # of the Poisson test that shared picks are rarer than by chance


@dataclass(frozen=True)
class DraftRules:
    """What makes a team legal."""

    size: int  # distinct units in a team, without any marker; 1 for duels
    is_exclusive: bool  # whether a unit that one side has picked is closed to the other


def draft_rules(battles: Battles) -> DraftRules | None:
    """The rules that nearly all teams of a log follow, or None if it is not a log of drafts."""
    picks = battles.counts * ~marker_units(battles)[battles.units]
    sizes = (picks > 0).sum(axis=2)
    size = int(np.bincount(sizes.ravel(), minlength=1).argmax())
    is_legal = (sizes == size) & (picks <= 1).all(axis=2)
    if size == 0 or is_legal.mean() < 1 - MAX_FAULTY_TEAMS:
        return None
    is_pick = (picks > 0) & is_legal.all(axis=1)[:, None, None]
    return DraftRules(size, _is_exclusive(battles.units[is_pick].reshape(-1, 2, size)))


def marker_units(battles: Battles) -> np.ndarray:
    """[unit]: whether it marks a side, as `first=1` does: every battle has one, on a side that is larger for it."""
    armies, sizes = Armies.of(battles), battles.counts.sum(2)
    total = np.bincount(battles.units.ravel(), battles.counts.ravel(), len(battles.vocabulary.units))
    is_marker = (MARKED_BATTLES * len(battles) < total) & (total <= len(battles))
    for unit in np.flatnonzero(is_marker).tolist():
        has_it = armies.has(unit)
        is_marker[unit] = (sizes - sizes[:, ::-1])[has_it].sum() > len(battles) / 2 and has_it.sum() == total[unit]
    return is_marker


def _is_exclusive(teams: np.ndarray) -> bool:
    """Whether `teams`, [battle, side, pick], share far fewer units than if the sides picked independently."""
    picks_a, picks_b = (np.bincount(teams[:, side].ravel(), minlength=teams.max() + 1) for side in range(2))
    expected = picks_a @ picks_b / len(teams)
    shared = (np.diff(np.sort(teams.reshape(len(teams), -1))) == 0).sum()
    return bool(shared <= MAX_SHARED_PICKS * expected and pdtr(shared, expected) < SIGNIFICANCE)
