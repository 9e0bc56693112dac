"""Where a log has data: the sizes, mixes and match-ups that its battles cover."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from mgce_ray.battles.battle_arrays import Battles

TAIL = 0.0005  # of the armies, at either end of the sizes seen
MARGIN = 1.1


@dataclass(frozen=True)
class Support:
    typical: np.ndarray  # each unit's mean squad
    largest: np.ndarray
    worth: np.ndarray  # the unit prices under which the log's battles come closest to equal budgets
    apart: np.ndarray  # [unit, unit]: never in one army, though chance would often have put them there
    limits: np.ndarray  # the least and the greatest worth of an army, its greatest ratio to the enemy's, most squads
    imbalance: np.ndarray  # the typical |log ratio| of two sides' worth

    @classmethod
    def of(cls, battles: Battles) -> "Support":
        armies = count_matrix(battles)
        present = (armies > 0).astype(float)
        seen = present.sum(0)
        typical = np.where(seen > 0, armies.sum(0) / np.maximum(seen, 1), 1)
        worth = _worth(armies @ sparse.diags_array(1 / typical)) / typical
        sizes = (armies @ worth).reshape(-1, 2)
        sizes = sizes[(sizes > 0).all(axis=1)]
        ratios, squads = np.abs(np.log(sizes[:, 0] / sizes[:, 1])), present.sum(1)
        by_chance = np.outer(seen, seen) * (squads * (squads - 1)).sum() / seen.sum() ** 2
        limits = [*np.quantile(sizes, [TAIL, 1 - TAIL]), np.exp(np.quantile(ratios, 1 - TAIL)), squads.max()]
        apart = ((present.T @ present).toarray() == 0) & (by_chance > 7)
        largest = armies.max(0).toarray()
        return cls(typical.astype(np.float32), largest, worth, apart, np.array(limits), np.array([np.median(ratios)]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def unfamiliar(self, battles: Battles) -> np.ndarray:
        """[battle, side]: an army with a larger squad, more squads or another mix than the log has."""
        units, present = battles.units, battles.counts > 0
        found = (battles.counts > self.largest[units]).any(axis=2) | (present.sum(axis=2) > self.limits[3])
        for first in range(units.shape[2] if self.apart.any() else 0):
            found |= (self.apart[units[:, :, [first]], units] & present & present[:, :, [first]]).any(axis=2)
        return np.asarray(found)

    def outside(self, battles: Battles) -> np.ndarray:
        """An unfamiliar army, or one that is smaller, larger or more outmatched than the log's."""
        least, greatest, ratio, _ = self.limits
        sizes = (self.worth[battles.units] * battles.counts).sum(axis=2)
        odd = (sizes * MARGIN < least) | (sizes > greatest * MARGIN) | (sizes > sizes[:, ::-1] * ratio * MARGIN)
        return np.asarray((odd | self.unfamiliar(battles)).any(axis=1))


def count_matrix(battles: Battles) -> sparse.csr_array:
    """[army, unit], with each battle's side A and then its side B."""
    army, squad = np.nonzero(battles.counts.reshape(2 * len(battles), -1))
    counts, units = (array.reshape(2 * len(battles), -1)[army, squad] for array in (battles.counts, battles.units))
    return sparse.csr_array((counts.astype(float), (army, units)), (2 * len(battles), len(battles.vocabulary.units)))


def _worth(armies: sparse.csr_array) -> np.ndarray:
    """Least squares on the sides' relative difference. Where the log says little, typical squads cost the same."""
    worth, a, b = np.ones(armies.shape[1]), armies[0::2], armies[1::2]
    for _ in range(3):
        weight = sparse.diags_array(1 / np.maximum((a + b) @ worth, 1e-9))
        gaps, sums = weight @ (a - b), (weight @ (a + b)).sum(0)
        pull = np.square(gaps @ worth).mean() + 1e-6
        spread = (gaps.T @ gaps).toarray() + pull * np.eye(len(worth))
        worth = np.linalg.solve(spread, sums * np.square(gaps @ worth).mean() + pull)
        worth = np.maximum(worth / np.median(worth), 0.02)
    return worth
