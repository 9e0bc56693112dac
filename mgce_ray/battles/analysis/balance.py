"""Which units win more or less than they should. Squads are judged by their cost, and picks make a tier list."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.pick_swaps import swap_in
from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.analysis.significance import differs_from_zero, interval, sample_mean
from mgce_ray.battles.armies import Armies
from mgce_ray.battles.draft_rules import marker_units
from mgce_ray.battles.models.battle_model import BattleModel

BUDGET_SHARE = 0.3  # moved to the unit: enough to change a battle, while the army stays like the log's
# Battles for a whole table, which sets over how many of the log's armies each unit's win rate is averaged.
SQUAD_QUERIES, PICK_QUERIES, MIN_ARMIES = 40_000, 200_000, 100
DISCOUNTS = np.array([1 / 4, 1 / 2, 1 / 1.3, 1, 1.3, 2, 4])  # the cost is divided by each; the middle one is 1
FAIR_RATIO = 1.2  # a unit is fair if its fair cost is within this factor of its cost
FAIR_GAIN = 0.03  # a pick is fair if it moves the win rate by less than this


class Gains(NamedTuple):
    """What each unit does for a typical army."""

    baseline: float  # the unchanged armies' win rate, which is a half unless they have one seat
    estimate: np.ndarray  # [unit, discount, 1 + deviation]: the gain in win rate; NaN for a unit that is not rated


def balance_table(
    model: BattleModel, costs: np.ndarray | None, setting: Setting, new: np.ndarray | bool = False
) -> pd.DataFrame:
    """One row for each unit that fought or is marked as `new`, best first. A model of squads needs `costs`."""
    coverage = model.odds.roster.coverage
    gains = unit_gains(model, costs, setting, DISCOUNTS, new)
    gain = gains.estimate[:, gains.estimate.shape[1] // 2]
    low, high = (np.clip(gains.baseline + end, 0, 1) for end in interval(gain))
    rates = {"win_rate": np.clip(gains.baseline + gain[:, 0], 0, 1), "low": low, "high": high}
    table = pd.DataFrame({"unit": model.vocabulary.units})
    if model.odds.has_squads:
        assert costs is not None
        fair, least, most = (costs / _fair_discounts(g) for g in (gains.estimate[..., 0], *interval(gains.estimate)))
        table = table.assign(cost=costs, **rates, fair_cost=fair, fair_cost_low=least, fair_cost_high=most)
        matters = np.abs(np.log(fair / costs)) > np.log(FAIR_RATIO)
        may_matter = (least < costs / FAIR_RATIO) | (most > costs * FAIR_RATIO)
    else:
        table = table.assign(pick_rate=coverage.pick_rate, **rates)
        may_matter = np.abs(np.array(interval(gain))).max(axis=0) > FAIR_GAIN
        matters = may_matter | np.isnan(low)
    is_off = matters & differs_from_zero(gain)
    verdicts = np.select(
        [np.isnan(gain[:, 0]), is_off & (gain[:, 0] > 0), is_off, may_matter],
        ["unique", "strong", "weak", "unclear"],
        "fair",
    )
    table = table.assign(verdict=verdicts if model.has_signal else "")
    return table[(coverage.largest_squad > 0) | new].sort_values("win_rate", ascending=False, ignore_index=True)


def unit_gains(
    model: BattleModel,
    costs: np.ndarray | None,
    setting: Setting,
    discounts: np.ndarray,
    new: np.ndarray | bool = False,
) -> Gains:
    """Each unit's gain; for squads at each of the `discounts` on its cost."""
    coverage, battles = model.odds.roster.coverage, model.examples[model.examples.contested()]
    armies, enemies = Armies.of(battles).flattened(), Armies.of(battles)[:, ::-1].flattened()
    hosts = _Hosts(model, armies, armies if model.odds.has_squads else enemies, battles.terrain.repeat(2), setting)
    discounts = discounts if model.odds.has_squads else np.ones(1)
    rated = np.flatnonzero((coverage.largest_squad > model.odds.has_squads) & ~hosts.is_kept | new)
    # By the units of the first log, so that a model and its patches are measured on the same armies.
    queries = SQUAD_QUERIES // len(DISCOUNTS) if model.odds.has_squads else PICK_QUERIES
    size = max(queries // len(model.config.vocabulary.units), MIN_ARMIES)
    estimate = np.full((len(coverage.largest_squad), len(discounts), model.odds.columns + 1), np.nan)
    unchanged = hosts.chances(armies, np.arange(len(armies)))
    for unit in rated.tolist():
        changed, rows = hosts.swapped(unit, size) if costs is None else hosts.bought(unit, size, costs, discounts)
        gains = hosts.chances(changed, rows).reshape(len(discounts), len(rows), -1) - unchanged[rows]
        estimate[unit] = sample_mean(gains)
    return Gains(float(unchanged[:, 0].mean()), estimate)


class _Hosts:
    """Armies of the log that take a unit in, each with its enemy and its terrain."""

    def __init__(
        self, model: BattleModel, armies: Armies, enemies: Armies, terrain: np.ndarray, setting: Setting
    ) -> None:
        self._model, self._armies, self._enemies, self._terrain, self._setting = (
            model,
            armies,
            enemies,
            terrain,
            setting,
        )
        self._coverage = coverage = model.odds.roster.coverage
        # Armies keep what cannot be bought in bulk, such as a hero, and a unit that only marks a side.
        self.is_kept = coverage.largest_squad == 1 if model.odds.has_squads else marker_units(model.examples)
        self._is_spare = (armies.counts > 0) & ~self.is_kept[armies.units]
        self._priority = np.random.default_rng(0).random(armies.counts.shape) * self._is_spare

    def swapped(self, unit: int, count: int) -> tuple[Armies, np.ndarray]:
        """Up to `count` teams with the `unit` in place of a pick, and their rows."""
        teams, is_legal = swap_in(self._model, np.array(unit), self._armies, self._enemies, self._priority)
        rows = _first_rows(is_legal, count)
        return teams[rows], rows

    def bought(self, unit: int, count: int, costs: np.ndarray, discounts: np.ndarray) -> tuple[Armies, np.ndarray]:
        """[discount, row]: up to `count` armies that have bought the `unit`, and their rows."""
        clashes = self._coverage.apart(np.array(unit), self._armies.units) & (self._armies.counts > 0)
        rows = _first_rows(~clashes.any(axis=1), count)
        sold = self._armies[rows].scaled(BUDGET_SHARE * self._is_spare[rows])
        kept = self._armies[rows].scaled(1 - BUDGET_SHARE * self._is_spare[rows])
        return kept + Armies.squads(np.array(unit), discounts[:, None] * sold.total(costs) / costs[unit]), rows

    def chances(self, armies: Armies, rows: np.ndarray) -> np.ndarray:
        battles = self._setting.battles(self._model, armies, self._enemies[rows], self._terrain[rows])
        return self._model.odds.chance_estimate(battles)


def _first_rows(can_join: np.ndarray, count: int) -> np.ndarray:
    """Of the armies that a unit can join, or of all if it can join none."""
    return np.flatnonzero(can_join | ~can_join.any())[:count]


def _fair_discounts(gains: np.ndarray) -> np.ndarray:
    """[unit]: the discount at which the gain is 0, from [unit, discount] gains."""
    rising = np.maximum.accumulate(gains, axis=1)
    return np.exp([np.nan if np.isnan(row).any() else np.interp(0, row, np.log(DISCOUNTS)) for row in rising])
