"""Who gains and who loses by a patch."""

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.balance import unit_gains
from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.analysis.significance import differs_from_zero, interval
from mgce_ray.battles.models.battle_model import BattleModel


def patch_changes(before: BattleModel, after: BattleModel, named: np.ndarray) -> pd.DataFrame:
    """Each unit's win rate as `balance` gives it, before and after the patch, with the largest gain first.

    The two models share their deviations, so an error that both make drops out of the change. The `named` units
    are those that the patch was said to change.
    """
    old, new = (_win_rates(model, len(after.vocabulary.units)) for model in (before, after))
    change = new - old
    low, high = interval(change)
    is_clear = differs_from_zero(change, named) & after.has_signal
    verdict = np.where(is_clear, np.where(change[:, 0] > 0, "gains", "loses"), "")
    columns = {"before": old[:, 0], "after": new[:, 0], "change": change[:, 0], "low": low, "high": high}
    table = pd.DataFrame({"unit": after.vocabulary.units, **columns, "verdict": verdict})
    return table.dropna(subset="after").sort_values("change", ascending=False, ignore_index=True)


def _win_rates(model: BattleModel, units: int) -> np.ndarray:
    """[unit, 1 + deviation]. Without costs, squads are priced as the log's budgets suggest."""
    roster, costs = model.odds.roster, None
    if model.odds.has_squads:
        has_costs = roster.table is not None and roster.table["cost"][roster.coverage.largest_squad > 0].notna().all()
        costs = np.nan_to_num(roster.table["cost"]) if has_costs else roster.coverage.unit_value  # type: ignore[index]
    gains = unit_gains(model, costs, Setting(), np.ones(1))
    rates = np.pad(gains.estimate[:, 0], [(0, units - len(gains.estimate)), (0, 0)], constant_values=np.nan)
    rates[:, 0] += gains.baseline
    return rates
