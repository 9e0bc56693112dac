"""`battle.balance`: which units win more than their cost should."""

import pandas as pd

from mgce_ray.api.battle.inputs import terrain_index
from mgce_ray.battles.analysis.balance import balance_table
from mgce_ray.battles.analysis.unit_costs import unit_costs
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.units import read_units
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource


def balance(model: Model | PathLike, *, units: TableSource | None = None, terrain: str | None = None) -> pd.DataFrame:
    """Which units win more, or less, than their cost should, and the cost at which each would be fair.

    For each unit, typical armies of the log move 30% of their budget to it, and fight the unchanged armies.

    Args:
        model: a battle model, or its model folder or run folder.
        units: a table with `unit` and `cost`. By default, the one that the model was fitted with, or else costs
            estimated from a log of equal budgets.
        terrain: where the battles are fought. By default, each army's terrain in the log.

    Returns:
        One row per unit, best first: `unit`, `cost`, the changed armies' `win_rate`, the `fair_cost` at which that
        would be half, and a `verdict`: `strong`, `weak`, `fair`, `unique` or `never fought`.

    Raises:
        UserError: no costs are known, and the log's budgets are too unequal to estimate them.

    Example:
        >>> import pandas as pd
        >>> from mgce_ray.battle import balance, fit
        >>> from mgce_ray.datasets import UNITS, make_battles
        >>> model = fit(make_battles(count=300), model="logistic")
        >>> table = balance(model, units=pd.DataFrame({"unit": UNITS, "cost": [4, 10, 10, 10, 10]}))
        >>> table.loc[0, ["unit", "verdict"]].tolist()
        ['archer', 'strong']
    """
    fitted = load_battle_model(model)
    terrain_id = terrain_index(fitted, terrain)
    return balance_table(fitted, unit_costs(fitted, None if units is None else read_units(units)), terrain_id)
