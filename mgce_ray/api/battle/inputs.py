"""Reading the arguments that several battle functions share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import parse_matches
from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import read_log
from mgce_ray.battles.models.battle_model import BattleModel, check_log
from mgce_ray.battles.units import read_units, units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, split_names, suggest
from mgce_ray.tables.table_files import TableSource

Logs = TableSource | Sequence[TableSource]


def read_log_and_units(
    battles: Logs, units: TableSource | None, log_format: LogFormat
) -> tuple[Battles, pd.DataFrame | None]:
    """The battles to learn from, and the units table's rows for their units."""
    table = None if units is None else read_units(units)
    battle_log = read_log(battles, log_format, table)
    first = battles[0] if isinstance(battles, list | tuple) else battles
    check_log(battle_log, "the battles table" if isinstance(first, pd.DataFrame) else str(first))
    return battle_log, None if table is None else units_for(table, battle_log.vocabulary.units)


def unit_mask(model: BattleModel, names: Sequence[str] | str, argument_name: str) -> np.ndarray:
    """[unit]: whether it is among `names`, which must be one or more of the model's units."""
    known = model.vocabulary.units
    for name in split_names(names) or [""]:
        if name not in known:
            raise UserError(f"{argument(argument_name)}: there is no unit {name!r}. {suggest(name, known)}")
    return np.isin(known, split_names(names))


def terrain_index(model: BattleModel, terrain: str | None) -> int:
    """Its index in the model's vocabulary, or `ANY_TERRAIN` for None. An unknown name is refused."""
    return int(parse_matches([("", "", terrain)], model.vocabulary).terrain[0])
