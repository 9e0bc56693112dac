"""Reading the arguments that several battle functions share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import army_counts, parse_matches
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import Log, read_log
from mgce_ray.battles.massne_files import is_massne_file
from mgce_ray.battles.models.battle_model import BattleModel, check_log
from mgce_ray.battles.units import read_units, units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.log import log
from mgce_ray.tables.table_files import TableSource

Logs = TableSource | Sequence[TableSource]


def read_log_and_units(
    battles: Logs, units: TableSource | None, log_format: LogFormat, unit_column: str | None = None
) -> tuple[Log, pd.DataFrame | None]:
    """The log to learn from, whose account is logged, and the whole units table.

    Args:
        battles: a log, or a list of logs.
        units: a units table, which must have a row for each unit of the log.
        log_format: what the user said of the logs' layout.
        unit_column: the table's column of names.
    """
    sources = list(battles) if isinstance(battles, list | tuple) else [battles]
    # The MassNE authors' files need the table for their names. Otherwise, the names find the table's key column.
    names_first = units is not None and any(map(is_massne_file, sources))
    battle_log = read_log(sources, log_format, read_units(units, unit_column) if names_first else None)
    for line in battle_log.account:
        log.info("%s", line)
    check_log(battle_log.battles, "the battles table" if isinstance(sources[0], pd.DataFrame) else str(sources[0]))
    if units is None:
        return battle_log, None
    table = read_units(units, unit_column, battle_log.battles.vocabulary.units)
    units_for(table, battle_log.battles.vocabulary.units)  # refuses a table that lacks one
    return battle_log, table


def unit_mask(model: BattleModel, names: Sequence[str] | str, argument_name: str) -> np.ndarray:
    """[unit]: whether it is among `names`, which must be one or more of the model's units."""
    known = model.vocabulary.units
    listed = list(army_counts(names, argument(argument_name), model.vocabulary) if isinstance(names, str) else names)
    for name in listed or [""]:
        if name not in known:
            raise UserError(f"{argument(argument_name)}: there is no unit {name!r}. {suggest(name, known)}")
    return np.isin(known, listed)


def terrain_index(model: BattleModel, terrain: str | None) -> int:
    """Its index in the model's vocabulary, or `ANY_TERRAIN` for None. An unknown name is refused."""
    return int(parse_matches([({}, {}, terrain)], model.vocabulary).terrain[0])
