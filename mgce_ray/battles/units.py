"""Units tables: what each unit type costs and how it fights."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mgce_ray.battles.context_columns import numeric
from mgce_ray.battles.log_columns import require_column
from mgce_ray.battles.unit_names import name_key, plain_names
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.tables.table_files import MISSING, Table, TableSource, column_key, read_table

POSITIVE = ["cost", "hit_points", "ground_cooldown", "air_cooldown"]
NUMBERS = [*POSITIVE, "id", "ground_damage", "air_damage", "armour", "speed", "range", "splash", "heal"]
STANDARD = [*NUMBERS, "flying"]
MIN_COOLDOWN = 0.01  # seconds; the simulator fires shots one by one, so a shorter one would stall it
MELEE_RANGE = 1.0  # one square of the simulator's field; crowding keeps units from coming closer
_MISSPELLING_SIMILARITY = 0.88  # catches "armor" for "armour"
_FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
_FREE = ("id", "speed", "range")  # other games fill these with words or negative numbers, so they are checked on use
_SUMMARY_ROW = r"(?:(?:grand |sub)?totals?|sum|average|avg|mean):?"


def read_units(
    source: TableSource,
    unit_column: str | None = None,
    names: Sequence[str] | None = None,
    preferred_column: str | None = None,
    as_changes: bool = False,
) -> pd.DataFrame:
    """A units table, indexed by unit name.

    Args:
        source: a DataFrame or a file.
        unit_column: the column of names. By default `preferred_column` or `unit`, or else the one that has the `names`.
        names: the units of the log or the model.
        preferred_column: the column of names in the table that a model was fitted with.
        as_changes: whether an empty cell of one of the `names` means no change, and so gets no default.

    Returns:
        The `STANDARD` columns, and then the table's others: floats where they hold numbers or true and false, and
        otherwise text. An empty cell or an absent column is NaN, but by default a unit neither flies nor hits air.
        `attrs` has the `source`, the `key` column, and the other `columns` that the table really had.
    """
    likely = [column_key(name) for name in (unit_column, preferred_column, "unit", "name", "id", *STANDARD) if name]
    table = read_table(source, [], "units", likely)
    key = _key_column(table, unit_column, preferred_column, names or ())
    index = _unit_names(table, key, names or ())
    table = replace(table, cells=table.cells.drop(columns=key))
    others = {column: _feature(table, column) for column in table.cells if column not in STANDARD}
    units = pd.concat([_standard_columns(table), pd.DataFrame(others, table.cells.index)], axis=1).set_axis(index)
    if as_changes:
        for column in table.cells.columns.intersection(STANDARD):
            is_empty = table.cells[column].str.lower().isin(MISSING).to_numpy()
            units[column] = units[column].mask(is_empty & index.isin(names or ()))
    units.attrs = {"source": table.source, "key": key, "columns": list(table.cells)}
    return units


def _key_column(table: Table, given: str | None, preferred: str | None, names: Sequence[str]) -> str:
    if given:
        return require_column(table, given)
    for column in (column_key(preferred or "unit"), "unit"):
        if column in table:
            return column
    wanted = set(map(name_key, names))
    found = {column: len(wanted.intersection(map(name_key, table.cells[column].unique()))) for column in table.cells}
    # A column that lacks a few of the names is still the key, and the message about those is the more useful.
    best = [column for column, count in found.items() if count == max(found.values()) > len(wanted) / 2]
    best = [column for column in best if table.cells[column].is_unique] or best
    if len(best) == 1:
        return best[0]
    cause = f"the columns {listing(map(repr, best))} all have" if best else "no column 'unit', and no other has"
    raise UserError(
        f"{table.source}: {cause} the units' names. Choose one of {listing(map(repr, table.headers), 12):.300} "
        f"with {argument('unit_column')}."
    )


def _unit_names(table: Table, key: str, known: Sequence[str]) -> pd.Index:
    """The key column's names, spelt as the `known` ones are."""
    spellings, exact = {name_key(name): name for name in known}, set(known)
    written = table.names(key)
    plain = plain_names(written)
    names = plain.map(lambda name: spellings.get(name_key(name), name)).mask(written.isin(exact), written)
    table.reject(names.duplicated(), key, "appears twice. Keep one row for it.")
    summary = names.str.lower().str.fullmatch(_SUMMARY_ROW) & ~names.isin(exact)
    table.reject(summary, key, "sums up the table, and is not a unit. Remove the row.")
    return pd.Index(names, name="unit")


def _standard_columns(table: Table) -> pd.DataFrame:
    units = pd.DataFrame(
        {column: _feature(table, column) if column in _FREE else table.numbers(column) for column in NUMBERS}
    )
    units["air_damage"] = units["air_damage"].fillna(0)
    units["air_cooldown"] = units["air_cooldown"].fillna(units["ground_cooldown"])
    for column in NUMBERS:
        if column.endswith("cooldown"):  # a unit that cannot shoot needs none
            unarmed = units[column.replace("cooldown", "damage")] == 0
            units[column] = units[column].mask(unarmed & (units[column].fillna(0) == 0), 1.0)
        if column not in _FREE:
            table.reject(units[column] <= 0 if column in POSITIVE else units[column] < 0, column, "is too small.")
    flying = plain_names(table.cells.get("flying", pd.Series("", units.index))).str.lower().map(_FLAGS | {"": 0.0})
    table.reject(flying.isna(), "flying", "is neither true nor false.")
    return units.assign(flying=flying)


def _feature(table: Table, column: str) -> pd.Series:
    """Floats if the column holds numbers or true and false, and otherwise text. An empty cell is NaN."""
    if column not in table:
        return table.numbers(column)
    cells = table.cells[column]
    filled = cells[~cells.str.lower().isin(MISSING)]
    if filled.str.lower().isin(_FLAGS).all():
        return cells.str.lower().map(_FLAGS).astype(float)
    is_number = numeric(filled)
    if is_number.all():
        return table.numbers(column)
    if is_number.mean() > 0.5:
        example = filled[~is_number].iloc[0]
        log.warning("%s: column %r is read as categories, since %r is not a number.", table.source, column, example)
    return cells.mask(cells == "")


def _misspelt(units: pd.DataFrame, meant: str) -> str | None:
    """The table's column that looks like the standard column `meant`, if it lacks that one."""
    columns = units.attrs.get("columns", [meant])
    others = [] if meant in columns else [column for column in columns if column not in STANDARD]
    return next(iter(difflib.get_close_matches(meant, others, n=1, cutoff=_MISSPELLING_SIMILARITY)), None)


def _refuse_misspellings(units: pd.DataFrame, columns: Sequence[str]) -> None:
    for meant in columns:
        if column := _misspelt(units, meant):
            raise UserError(f"{units.attrs['source']}: the column {column!r} would be ignored. Did you mean {meant!r}?")


def read_simulator_units(file: Path) -> pd.DataFrame:
    """A units table with every statistic that the simulator needs, and no others."""
    units = read_units(file, "unit")
    _refuse_misspellings(units, STANDARD)
    units = units[STANDARD]
    required = ["cost", "hit_points", "speed", "range", "ground_damage", "ground_cooldown"]
    require_columns(units, required, "the simulator")
    units = units.fillna(dict.fromkeys(["armour", "splash", "heal"], 0.0))
    units["range"] = units["range"].clip(lower=MELEE_RANGE)
    armed_healers = units.index[(units["heal"] > 0) & (units["ground_damage"] + units["air_damage"] > 0)]
    if len(armed_healers):
        raise UserError(
            f"{file}: {armed_healers[0]} has both heal and damage, but a healer never attacks. Set one to 0."
        )
    too_fast = units.index[units[["ground_cooldown", "air_cooldown"]].min(axis=1) < MIN_COOLDOWN]
    if len(too_fast):
        raise UserError(f"{file}: {too_fast[0]} has a cooldown under {MIN_COOLDOWN} s. Raise its damage instead.")
    return units


def units_for(units: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The table's rows for these units, in their order."""
    if missing := [name for name in names if name not in units.index]:
        unused = units.index.difference(names)
        remedy = f"Add one. {suggest(missing[0], unused)}" if len(unused) else "Add one."
        raise UserError(f"{units.attrs['source']}: it has no row for the unit {missing[0]!r}. {remedy}")
    return units.loc[list(names)]


def require_columns(units: pd.DataFrame | None, columns: Sequence[str], needed_by: str) -> None:
    """Refuse a units table that is absent, or lacks a number from 0 in one of `columns`."""
    if columns and units is None:
        raise UserError(f"{needed_by} needs a units table with {listing(columns)}. Give one with {argument('units')}.")
    if units is None or not columns:
        return
    # The models that need the ground statistics use the air ones too, if there are any.
    _refuse_misspellings(units, [*columns, *(["air_damage", "air_cooldown"] if "ground_damage" in columns else [])])
    source = units.attrs.get("source", "the model's units table")
    for column in columns:
        if len(lacking := units.index[units[column].isna()]):
            raise UserError(f"{source}: {needed_by} needs the {column} of {listing(lacking, 3)}. Fill it in.")
        if len(bad := units.loc[~(pd.to_numeric(units[column], errors="coerce") >= 0), column]):
            raise UserError(f"{source}: {needed_by} needs a {column} from 0, but {bad.index[0]} has {bad.iloc[0]}.")
