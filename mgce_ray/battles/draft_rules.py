"""Recognising a log of drafts: teams of a fixed size, in which no unit is picked twice."""

from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from mgce_ray.battles.battle_arrays import Battles

MAX_FAULTY_TEAMS = 0.05  # the share that may break the rules, as through a player who left or a typing error
MAX_SHARED_PICKS = 0.1  # in an exclusive draft, relative to the number that chance predicts
SIGNIFICANCE = 0.01  # of the Poisson test that shared picks are rarer than by chance


@dataclass(frozen=True)
class DraftRules:
    """What makes a team legal."""

    size: int  # distinct units in a team; 1 for duels
    is_exclusive: bool  # whether a unit that one side has picked is closed to the other


def draft_rules(battles: Battles) -> DraftRules | None:
    """The rules that nearly all teams of a log follow, or None if it is not a log of drafts."""
    sizes = (battles.counts > 0).sum(axis=2)
    size = int(np.bincount(sizes.ravel(), minlength=1).argmax())
    is_legal = (sizes == size) & (battles.counts <= 1).all(axis=2)
    if size == 0 or is_legal.mean() < 1 - MAX_FAULTY_TEAMS:
        return None
    drafts = battles[is_legal.all(axis=1)]
    return DraftRules(size, _is_exclusive(drafts.units[drafts.counts > 0].reshape(-1, 2, size)))


def _is_exclusive(teams: np.ndarray) -> bool:
    """Whether `teams`, [battle, side, pick], share far fewer units than if the sides picked independently."""
    picks_a, picks_b = (np.bincount(teams[:, side].ravel(), minlength=teams.max() + 1) for side in range(2))
    expected = picks_a @ picks_b / len(teams)
    shared = (np.diff(np.sort(teams.reshape(len(teams), -1))) == 0).sum()
    return bool(shared <= MAX_SHARED_PICKS * expected and pdtr(shared, expected) < SIGNIFICANCE)
