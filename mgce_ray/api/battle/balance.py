"""`battle.balance`: which units win more than their cost should."""

import pandas as pd

from mgce_ray.battles.analysis.army_vectors import unit_costs
from mgce_ray.battles.analysis.explanations import balance_table
from mgce_ray.battles.battle_arrays import (
    parse_matches,
)
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.units import read_units
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource


def balance(model: Model | PathLike, *, units: TableSource | None = None, terrain: str | None = None) -> pd.DataFrame:
    """Which units win more, or less, than their cost should, and the cost at which each would be fair."""
    fitted = load_battle_model(model)
    ground = parse_matches([("", "", terrain)], fitted.vocabulary).terrain[0]
    return balance_table(fitted, unit_costs(fitted, None if units is None else read_units(units)), int(ground))
