"""Units tables: what each unit type costs and how it fights."""

import difflib
from collections.abc import Sequence

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.tables.table_files import TableSource, read_table

POSITIVE = ["cost", "hit_points", "ground_cooldown", "air_cooldown"]
NUMBERS = [*POSITIVE, "id", "ground_damage", "air_damage", "armour", "speed", "range", "splash", "heal"]
_FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0, "": 0.0}


def read_units(source: TableSource) -> pd.DataFrame:
    """Numbers by unit name. A column that the table lacks is NaN, but by default a unit neither flies nor hits air."""
    table = read_table(source, ["unit"], "units")
    absent = [column for column in [*NUMBERS, "flying"] if column not in table]
    for column in table.cells.columns.difference([*NUMBERS, "flying", "unit"]):
        for meant in difflib.get_close_matches(column, absent, n=1, cutoff=0.88):
            raise UserError(f"{table.source}: the column {column!r} would be ignored. Did you mean {meant!r}?")
    names = table.names("unit")
    table.reject(names.duplicated(), "unit", "appears twice. Keep one row for it.")
    table.reject(names.str.contains(r"[\s=,;]"), "unit", "cannot be written in an army. Use _ in place of spaces.")
    units = pd.DataFrame({column: table.numbers(column) for column in NUMBERS})
    units["air_damage"] = units["air_damage"].fillna(0)
    units["air_cooldown"] = units["air_cooldown"].fillna(units["ground_cooldown"])
    for column in NUMBERS:
        # A unit that cannot shoot needs no cooldown.
        unarmed = units[column.replace("cooldown", "damage")] == 0 if "cooldown" in column else False
        units[column] = units[column].mask(unarmed & (units[column].fillna(0) == 0), 1.0)
        table.reject((units[column] < 0) | ((units[column] == 0) & (column in POSITIVE)), column, "is too small.")
    flying = table.cells.get("flying", pd.Series("", index=names.index)).str.lower().map(_FLAGS)
    table.reject(flying.isna(), "flying", "is neither true nor false.")
    units = units.assign(flying=flying).set_axis(pd.Index(names, name="unit"))
    units.attrs["source"] = table.source
    return units


def units_for(units: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The table's rows for these units, in their order."""
    for name in [name for name in names if name not in units.index][:1]:
        remedy = suggest(name, units.index.difference(names)) if len(units.index.difference(names)) else ""
        raise UserError(f"{units.attrs['source']}: it has no row for the unit {name!r}. Add one. {remedy}".strip())
    return units.loc[list(names)]


def require_columns(units: pd.DataFrame | None, columns: Sequence[str], user: str) -> None:
    if columns and units is None:
        raise UserError(f"{user} needs a units table with {listing(columns)}. Give one with {argument('units')}.")
    for column in columns:
        assert units is not None
        if len(lacking := units.index[units[column].isna()]):
            source = units.attrs.get("source", "the model's units table")
            raise UserError(f"{source}: {user} needs the {column} of {listing(lacking, 3)}. Fill it in.")
