"""Reading the arguments that several battle functions share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.battles.analysis.setting import Setting
from mgce_ray.battles.army_text import army_counts, parse_matches
from mgce_ray.battles.battle_arrays import ANY_SEAT, SEAT_A, SEAT_B
from mgce_ray.battles.context_columns import Context, warn_of_new_categories
from mgce_ray.battles.fit_model import check_log
from mgce_ray.battles.load import load_battle_model
from mgce_ray.battles.log_columns import LogFormat
from mgce_ray.battles.logs import Log, read_log
from mgce_ray.battles.massne_files import is_massne_file
from mgce_ray.battles.models.battle_model import BattleModel
from mgce_ray.battles.units import read_units, units_for
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource

Logs = TableSource | Sequence[TableSource]
_SEATS = {None: ANY_SEAT, "a": SEAT_A, "b": SEAT_B}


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
    check_log(battle_log.battles, log_name(battles))
    if units is None:
        return battle_log, None
    table = read_units(units, unit_column, battle_log.battles.vocabulary.units)
    units_for(table, battle_log.battles.vocabulary.units)  # refuses a table that lacks one
    return battle_log, table


def log_name(battles: Logs) -> str:
    """What messages call these logs."""
    first = battles[0] if isinstance(battles, list | tuple) else battles
    return "the battles table" if isinstance(first, pd.DataFrame) else str(first)


def model_to_ask(
    model: Model | PathLike, units: TableSource | None = None, unit_column: str | None = None
) -> BattleModel:
    """The `model`, for the units as the table `units` has them. Its caveats are logged first."""
    fitted = load_battle_model(model)
    for message in fitted.caveats():
        log.warning("%s", message)
    return with_units_table(fitted, units, unit_column)


def with_units_table(model: BattleModel, units: TableSource | None, unit_column: str | None) -> BattleModel:
    """The `model`, for the units as the table `units` has them."""
    if units is None:
        return model
    fitted_table = model.odds.roster.table
    key = None if fitted_table is None else fitted_table.attrs.get("key")
    table = read_units(units, unit_column, model.vocabulary.units, key, as_changes=True)
    known = ["cost", "id", *([] if fitted_table is None else fitted_table.attrs.get("columns", fitted_table))]
    if ignored := [column for column in table.attrs["columns"] if column not in known]:
        log.warning(
            "%s: ignored, since the model was fitted without them: %s.", table.attrs["source"], listing(ignored)
        )
    return model.with_units(table)


def read_setting(model: BattleModel, terrain: str | None, side: str | None, context: Context | str | None) -> Setting:
    """From the arguments of these names."""
    if (seat := _SEATS.get(side and side.lower())) is None:
        raise UserError(f"{argument('side', side)}: write a or b, for the log's side A or B.")
    battle = parse_matches([({}, {}, terrain)], model.vocabulary, contexts=[context_values(model, context)])
    return Setting(int(battle.terrain[0]), seat, battle.context[0])


def context_values(model: BattleModel, context: Context | str | None) -> Context | None:
    """Text is `Year=2020,skill=3`. A name alone has no value, so the text that `fit` took may be given again."""
    if isinstance(context, str):
        parts = (part.partition("=") for part in context.split(",") if part)
        context = {name.strip(): value for name, _, value in parts}
    warn_of_new_categories(context or {}, model.vocabulary)
    return context


def unit_mask(model: BattleModel, names: Sequence[str] | str, argument_name: str) -> np.ndarray:
    """[unit]: whether it is among `names`, which must be one or more of the model's units."""
    known = model.vocabulary.units
    listed = list(army_counts(names, argument(argument_name), model.vocabulary) if isinstance(names, str) else names)
    for name in listed or [""]:
        if name not in known:
            raise UserError(f"{argument(argument_name)}: there is no unit {name!r}. {suggest(name, known)}")
    return np.isin(known, listed)
