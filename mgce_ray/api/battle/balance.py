"""`battle.balance`: which units win more than they should."""

import numpy as np
import pandas as pd

from mgce_ray.api.battle.inputs import model_to_ask, read_setting, with_units_table
from mgce_ray.battles.analysis.balance import balance_table
from mgce_ray.battles.analysis.unit_costs import unit_costs
from mgce_ray.battles.context_columns import Context
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource


def balance(
    model: Model | PathLike,
    *,
    units: TableSource | None = None,
    unit_column: str | None = None,
    terrain: str | None = None,
    side: str | None = None,
    context: Context | str | None = None,
) -> pd.DataFrame:
    """Which units win more, or less, than they should.

    For each unit, typical armies of the log move 30% of their budget to it, and fight the unchanged armies. For drafts
    and duels it is a tier list: typical teams swap one pick for the unit, and meet their enemies from the log.

    Args:
        model: a battle model, or its model folder or run folder.
        units: a table with `unit`, and its `cost` or changed statistics. By default, costs are those that the model
            was fitted with, or else estimated from a log of equal budgets.
        unit_column: its column of names. By default, as in the table that the model was fitted with.
        terrain: where the battles are fought. By default, each army's terrain in the log.
        side: `a` or `b`, the log's side that the unit plays. By default, the mean over both.
        context: values such as `{"skill": 3}` or `"skill=3"`. By default, a typical one.

    Returns:
        One row per unit that fought or is new in `units`, best first: `unit`, the changed armies' `win_rate`, its 90%
        interval `low` to `high`, and a `verdict`: `strong`, `weak`, `fair`, `unclear` or `unique`, or nothing if the
        model is no better than chance. Squads also have their `cost`, and the `fair_cost` at which they would change
        nothing, with `fair_cost_low` and `fair_cost_high`. Picks have their `pick_rate`, the share of the battles that
        had them.

    Raises:
        UserError: squads have no costs, and the log's budgets are too unequal to estimate them.

    Example:
        >>> import pandas as pd
        >>> from mgce_ray.battle import balance, fit
        >>> from mgce_ray.datasets import UNITS, make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> table = balance(model, units=pd.DataFrame({"unit": UNITS, "cost": [4, 10, 10, 10, 10]}))
        >>> table.loc[0, ["unit", "verdict"]].tolist()
        ['archer', 'strong']
    """
    before = model_to_ask(model)
    fitted = with_units_table(before, units, unit_column)
    setting = read_setting(fitted, terrain, side, context)
    costs = unit_costs(fitted) if fitted.odds.has_squads else None
    is_new = np.arange(len(fitted.vocabulary.units)) >= len(before.vocabulary.units)
    if costs is not None and len(unpriced := np.flatnonzero(is_new & np.isnan(costs))):
        raise UserError(f"the new unit {fitted.vocabulary.units[unpriced[0]]!r} has no cost to judge. Fill it in.")
    return balance_table(fitted, costs, setting, is_new)
