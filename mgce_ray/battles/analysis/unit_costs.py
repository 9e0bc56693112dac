"""What each unit costs: from a units table, or estimated from a log of equal budgets."""

import numpy as np

from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.units import require_columns
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.log import log

MAX_IMBALANCE = 0.06  # the median |log ratio| of two sides' values, up to which a log's budgets count as equal


def known_costs(model: BattleModel) -> np.ndarray:
    """[unit]: from the model's units table, or NaN."""
    table = model.odds.roster.table
    return np.full(len(model.vocabulary.units), np.nan) if table is None else table["cost"].to_numpy()


def unit_costs(model: BattleModel) -> np.ndarray:
    """From the model's units table, or else from a log of equal budgets. Only a unit that never fought may have NaN."""
    coverage, table = model.odds.roster.coverage, model.odds.roster.table
    if table is not None and table["cost"].notna().any():
        require_columns(table[coverage.largest_squad > 0], ["cost"], "a budget")
        return known_costs(model)
    if coverage.imbalance[0] > MAX_IMBALANCE:
        raise UserError(
            "unit costs are needed, and the log's budgets are too unequal to estimate them. "
            f"Give a table with the columns unit and cost as {argument('units')}."
        )
    log.warning("No costs were given, so they are estimated from the log's equal budgets, with the median unit at 100.")
    return np.maximum((100 * coverage.unit_value / np.median(coverage.unit_value)).round(), 1)
