"""Where a log has data: the army sizes, mixes and match-ups that its battles cover."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from mgce_ray.battles.battle_arrays import Battles

TAIL = 0.0005  # the share of armies, at either end of the sizes seen, that is ignored as outliers
MARGIN = 1.1  # an army must pass the log's limits by this factor to be outside them
# A pair counts as never together only if chance predicts this many meetings: e⁻⁷ is under 0.1%.
MIN_EXPECTED_MEETINGS = 7
MAX_COMMON_UNITS = 500  # among which such pairs are looked for
VALUE_ITERATIONS = 3  # of reweighted least squares
MIN_VALUE = 0.02  # of a typical squad, relative to the median one, so that no unit is free
# Each field's name in a model folder.
_STORED_NAMES = {
    "mean_squad": "typical",
    "largest_squad": "largest",
    "unit_value": "worth",
    "never_together": "apart",
    "common_place": "common_place",
    "pick_rate": "pick_rate",
    "limits": "limits",
    "imbalance": "imbalance",
}


@dataclass(frozen=True)
class DataCoverage:
    """Summary statistics of a log's armies. An army's value is the sum of its units' `unit_value`."""

    mean_squad: np.ndarray  # [unit]: its mean count in the armies that have it
    largest_squad: np.ndarray  # [unit]
    unit_value: np.ndarray  # [unit]: the prices under which the log's battles come closest to equal budgets
    never_together: np.ndarray  # [common unit, common unit]: never in one army, as with units of different factions
    common_place: np.ndarray  # [unit]: its place among the common units, or −1
    pick_rate: np.ndarray  # [unit]: the share of the battles that have it
    limits: np.ndarray  # an army's least value, greatest value, greatest ratio to the enemy's, and most squads
    imbalance: np.ndarray  # [1]: the median |log ratio| of the two sides' values

    @classmethod
    def of(cls, battles: Battles) -> "DataCoverage":
        armies = count_matrix(battles)
        present = (armies > 0).astype(float)
        appearances, squads = present.sum(0), present.sum(1)
        mean_squad = np.where(appearances > 0, armies.sum(0) / np.maximum(appearances, 1), 1)
        unit_value = _equal_budget_prices(armies @ sparse.diags_array(1 / mean_squad)) / mean_squad
        values = (armies @ unit_value).reshape(-1, 2)
        values = values[(values > 0).all(axis=1)]
        log_ratios = np.abs(np.log(values[:, 0] / values[:, 1]))
        limits = [*np.quantile(values, [TAIL, 1 - TAIL]), np.exp(np.quantile(log_ratios, 1 - TAIL)), squads.max()]
        common = np.sort(np.argsort(-appearances, kind="stable")[:MAX_COMMON_UNITS])
        common_place = np.full(len(appearances), -1)
        common_place[common] = np.arange(len(common))
        meetings = (present[:, common].T @ present[:, common]).toarray()
        expected = np.outer(*[appearances[common]] * 2) * (squads * (squads - 1)).sum() / appearances.sum() ** 2
        return cls(
            mean_squad=mean_squad.astype(np.float32),
            largest_squad=armies.max(0).toarray(),
            unit_value=unit_value,
            never_together=(meetings == 0) & (expected > MIN_EXPECTED_MEETINGS),
            common_place=common_place,
            pick_rate=pick_rates(battles),
            limits=np.array(limits),
            imbalance=np.array([np.median(log_ratios)]),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {stored: getattr(self, field) for field, stored in _STORED_NAMES.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "DataCoverage":
        return cls(**{field: arrays[stored] for field, stored in _STORED_NAMES.items()})

    def with_new_units(self, stand_in: np.ndarray, scale: np.ndarray) -> "DataCoverage":
        """With more units, which never fought. Each is worth `scale` of its `stand_in`, and keeps the same company."""
        new = {
            "mean_squad": self.mean_squad[stand_in] / scale,
            "unit_value": self.unit_value[stand_in] * scale,
            "common_place": self.common_place[stand_in],
            "largest_squad": np.zeros(len(scale)),
            "pick_rate": np.zeros(len(scale)),
        }
        return replace(self, **{name: np.append(getattr(self, name), values) for name, values in new.items()})

    def apart(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether these units, which are broadcast together, are never in one army."""
        first, second = self.common_place[first], self.common_place[second]
        return self.never_together[first, second] & (first >= 0) & (second >= 0)

    def unfamiliar(self, battles: Battles) -> np.ndarray:
        """[battle, side]: whether the army has a larger squad, more squads or another mix than any in the log."""
        units, present, max_squads = battles.units, battles.counts > 0, self.limits[3]
        unfamiliar = (battles.counts > self.largest_squad[units]).any(axis=2) | (present.sum(axis=2) > max_squads)
        if self.never_together.any():
            for squad in range(units.shape[2]):
                both_present = present & present[:, :, [squad]]
                unfamiliar |= (self.apart(units[:, :, [squad]], units) & both_present).any(axis=2)
        return np.asarray(unfamiliar)

    def outside(self, battles: Battles) -> np.ndarray:
        """[battle]: whether either army is unfamiliar, or is smaller, larger or more outmatched than the log's."""
        least, greatest, ratio, _ = self.limits
        values = (self.unit_value[battles.units] * battles.counts).sum(axis=2)
        extreme = (values * MARGIN < least) | (values > greatest * MARGIN) | (values > values[:, ::-1] * ratio * MARGIN)
        return np.asarray((extreme | self.unfamiliar(battles)).any(axis=1))


def pick_rates(battles: Battles) -> np.ndarray:
    """[unit]: the share of the battles that have it."""
    armies = count_matrix(battles)
    return ((armies[0::2] + armies[1::2]) > 0).sum(0) / len(battles)


def count_matrix(battles: Battles) -> sparse.csr_array:
    """[army, unit], with each battle's side A and then its side B."""
    army, squad = np.nonzero(battles.counts.reshape(2 * len(battles), -1))
    counts, units = (array.reshape(2 * len(battles), -1)[army, squad] for array in (battles.counts, battles.units))
    return sparse.csr_array((counts.astype(float), (army, units)), (2 * len(battles), len(battles.vocabulary.units)))


def _equal_budget_prices(armies: sparse.csr_array) -> np.ndarray:
    """The prices that minimise the sides' squared relative difference, with a ridge towards equal prices."""
    prices, a, b = np.ones(armies.shape[1]), armies[0::2], armies[1::2]
    for _ in range(VALUE_ITERATIONS):
        per_budget = sparse.diags_array(1 / np.maximum((a + b) @ prices, 1e-9))
        differences, sums = per_budget @ (a - b), (per_budget @ (a + b)).sum(0)
        residual = np.square(differences @ prices).mean()
        ridge = residual + 1e-6
        gram = differences.T @ differences + ridge * sparse.eye_array(len(prices))
        prices = cg(gram, sums * residual + ridge, prices, rtol=1e-8, M=sparse.diags_array(1 / gram.diagonal()))[0]
        prices = np.maximum(prices / np.median(prices), MIN_VALUE)
    return prices
