"""Unit balance: which units win more or less than their cost should, and the cost at which each would be fair."""

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.army_vectors import army_vectors, pair_armies
from mgce_ray.battles.battle_arrays import ANY_TERRAIN
from mgce_ray.battles.models.battle_model import BattleModel

BUDGET_SHARE = 0.3  # moved to the unit: enough to change a battle, while the army stays like the log's
MAX_ARMIES = 400  # of the log, over which a unit's win rate is averaged
DISCOUNTS = np.array([1 / 4, 1 / 2, 1 / 1.3, 1, 1.3, 2, 4])  # the cost is divided by each; the middle one is 1
FAIR_RATIO = 1.2  # a unit is fair if its fair cost is within this factor of its cost


def balance_table(model: BattleModel, costs: np.ndarray, terrain: int = ANY_TERRAIN) -> pd.DataFrame:
    """For each unit, typical armies move `BUDGET_SHARE` of their budget to it, and fight the unchanged armies.

    A unit that no army has twice, such as a hero, cannot be bought in bulk. Armies keep it, and it is not rated.
    """
    coverage = model.config.coverage
    largest = coverage.largest_squad
    sold = np.where(largest > 1, BUDGET_SHARE, 0)
    armies = army_vectors(model.examples).reshape(-1, len(costs))
    terrains = np.repeat(model.examples.terrain, 2) if terrain < 0 else np.full(len(armies), terrain)
    has_units, rows = armies.any(axis=1), []
    for unit, cost in enumerate(costs):
        compatible = has_units & ~((armies > 0) & coverage.never_together[unit]).any(axis=1)
        sample = np.flatnonzero(compatible if compatible.any() else has_units)[:MAX_ARMIES]
        unchanged = armies[sample]
        bought = np.eye(len(costs))[unit] * (unchanged @ (sold * costs))[:, None] / cost
        changed = (1 - sold) * unchanged + DISCOUNTS[:, None, None] * bought
        chances = model.win_chances(pair_armies(model, changed, unchanged, terrains[sample]))[0]
        win_rates = chances.reshape(len(DISCOUNTS), -1).mean(1)
        fair_discount = np.exp(np.interp(0.5, np.maximum.accumulate(win_rates), np.log(DISCOUNTS)))
        rows.append((model.vocabulary.units[unit], cost, win_rates[len(DISCOUNTS) // 2], cost / fair_discount))
    table = pd.DataFrame(rows, columns=["unit", "cost", "win_rate", "fair_cost"])
    table["verdict"] = np.select(
        [largest == 0, largest == 1, table["fair_cost"] > FAIR_RATIO * costs, table["fair_cost"] < costs / FAIR_RATIO],
        ["never fought", "unique", "strong", "weak"],
        "fair",
    )
    table.loc[largest <= 1, ["win_rate", "fair_cost"]] = np.nan
    return table.sort_values("win_rate", ascending=False, ignore_index=True)
