"""Units tables: what each unit type costs and how it fights."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.tables.table_files import TableSource, read_table

POSITIVE = ["cost", "hit_points", "ground_cooldown", "air_cooldown"]
NUMBERS = [*POSITIVE, "id", "ground_damage", "air_damage", "armour", "speed", "range", "splash", "heal"]
MIN_COOLDOWN = 0.01  # seconds; the simulator fires shots one by one, so a shorter one would stall it
MELEE_RANGE = 1.0  # one square of the simulator's field; crowding keeps units from coming closer
_MISSPELLING_SIMILARITY = 0.88  # catches "armor" for "armour"
_FLAGS = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0, "": 0.0}


def read_units(source: TableSource) -> pd.DataFrame:
    """Numbers by unit name. A column that the table lacks is NaN, but by default a unit neither flies nor hits air."""
    table = read_table(source, ["unit"], "units")
    absent = [column for column in [*NUMBERS, "flying"] if column not in table]
    for column in table.cells.columns.difference([*NUMBERS, "flying", "unit"]):
        if meant := difflib.get_close_matches(column, absent, n=1, cutoff=_MISSPELLING_SIMILARITY):
            raise UserError(f"{table.source}: the column {column!r} would be ignored. Did you mean {meant[0]!r}?")
    names = table.names("unit")
    table.reject(names.duplicated(), "unit", "appears twice. Keep one row for it.")
    table.reject(names.str.contains(r"[\s=,;]"), "unit", "cannot be written in an army. Use _ in place of spaces.")
    units = pd.DataFrame({column: table.numbers(column) for column in NUMBERS})
    units["air_damage"] = units["air_damage"].fillna(0)
    units["air_cooldown"] = units["air_cooldown"].fillna(units["ground_cooldown"])
    for column in NUMBERS:
        if column.endswith("cooldown"):  # a unit that cannot shoot needs none
            unarmed = units[column.replace("cooldown", "damage")] == 0
            units[column] = units[column].mask(unarmed & (units[column].fillna(0) == 0), 1.0)
        table.reject(units[column] <= 0 if column in POSITIVE else units[column] < 0, column, "is too small.")
    flying = table.cells.get("flying", pd.Series("", index=names.index)).str.lower().map(_FLAGS)
    table.reject(flying.isna(), "flying", "is neither true nor false.")
    units = units.assign(flying=flying).set_axis(pd.Index(names, name="unit"))
    units.attrs["source"] = table.source
    return units


def read_simulator_units(file: Path) -> pd.DataFrame:
    """A units table with every statistic that the simulator needs."""
    units = read_units(file)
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
    """Refuse a units table that is absent, or has an empty cell in one of `columns`."""
    if columns and units is None:
        raise UserError(f"{needed_by} needs a units table with {listing(columns)}. Give one with {argument('units')}.")
    for column in columns:
        assert units is not None
        if len(lacking := units.index[units[column].isna()]):
            source = units.attrs.get("source", "the model's units table")
            raise UserError(f"{source}: {needed_by} needs the {column} of {listing(lacking, 3)}. Fill it in.")
