"""Reading the arguments that several battle functions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import (
    Battles,
)
from mgce_ray.battles.logs import Layout, read_log
from mgce_ray.battles.models.battle_model import BattleModel, check_log
from mgce_ray.battles.units import read_units, units_for
from mgce_ray.common.errors import UserError, split_names, suggest
from mgce_ray.tables.table_files import TableSource

Logs = TableSource | Sequence[TableSource]


def read_log_and_units(
    battles: Logs, units: TableSource | None, layout: dict[str, Any]
) -> tuple[Battles, pd.DataFrame | None]:
    table = None if units is None else read_units(units)
    battle_log = read_log(battles, Layout(**layout), table)
    first = battles[0] if isinstance(battles, list | tuple) else battles
    check_log(battle_log, "the battles table" if isinstance(first, pd.DataFrame) else str(first))
    return battle_log, None if table is None else units_for(table, battle_log.vocabulary.units)


def named_units(model: BattleModel, names: Sequence[str] | str, option: str) -> np.ndarray:
    known = model.vocabulary.units
    for name in [name for name in split_names(names) or [""] if name not in known][:1]:
        raise UserError(f"{option}: there is no unit {name!r}. {suggest(name, known)}")
    return np.isin(known, split_names(names))
