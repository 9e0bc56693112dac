"""Finding the armies, terrains and winners in one table of battles, whatever its columns are called."""

import io
import re
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mgce_ray.battles.army_text import army_text
from mgce_ray.battles.battle_arrays import SIDES
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, locate
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table

# Where a side's army is looked for, in order. {} is the side, and * is the unit in a column of counts.
_ARMY_PATTERNS = ("army_{}", "{}", "army_{}_*", "{}_*", "*_{}", "{}.*", "{}:*")
_WHOLE_ARMY = ""  # in place of a unit's name, for a column that holds the army as text
_MAX_CELL_COUNT = 10**10  # fits an int64; parsing the armies then applies the real limit


@dataclass(frozen=True)
class LogFormat:
    """A log's column names and winner labels. An army's column may be a pattern such as `red_*`, with * the unit."""

    army_a: str | None = None
    army_b: str | None = None
    winner: str = "winner"
    terrain_column: str | None = None
    a_wins: str = "a"
    b_wins: str = "b"
    draw: str = "draw"


@dataclass(frozen=True)
class LogTable:
    """One table of battles, as the user wrote it and in standard columns."""

    table: Table
    texts: pd.DataFrame  # army_a, army_b and perhaps terrain
    source_columns: dict[str, str]  # maps a column of `texts` to the column of `table` that it is copied from

    @property
    def stem(self) -> str:
        return PurePath(self.table.source).stem

    @property
    def has_terrain_column(self) -> bool:
        return "terrain" in self.source_columns

    @property
    def is_massne_file(self) -> bool:
        return self.table.source.endswith(".pt")

    def reject(self, position: int, column: str, problem: str) -> NoReturn:
        """Raise an error that names the user's own row and column."""
        if column in self.source_columns:
            self.table.reject_row(position, self.source_columns[column], problem)
        replace(self.table, cells=self.texts).reject_row(position, column, problem)


def open_log(source: TableSource, log_format: LogFormat, units: pd.DataFrame | None, *, with_winners: bool) -> LogTable:
    """`units` names the numbered units of a file in the MassNE authors' format."""
    winner, terrain = column_key(log_format.winner), column_key(log_format.terrain_column or "terrain")
    required = [winner] if with_winners else []
    if not isinstance(source, pd.DataFrame) and (file := locate(source)).name.endswith(".pt"):
        table = replace(read_table(_read_massne_file(file, units), required, "battles"), source=str(file))
    else:
        hints = [column_key(log_format.army_a or "army_a"), column_key(log_format.army_b or "army_b")]
        table = read_table(source, required, "battles", hints)
    columns_a = _army_columns(table, "army_a", log_format.army_a, {winner, terrain})
    columns_b = _army_columns(table, "army_b", log_format.army_b, {winner, terrain})
    if shared := set(columns_a.values()) & set(columns_b.values()):
        raise UserError(
            f"{table.source}: both armies are read from {min(shared)!r}. "
            f"Check {argument('army_a')} and {argument('army_b')}."
        )
    if with_winners and _WHOLE_ARMY not in columns_a:
        names = listing(columns_a | columns_b, 60)
        log.warning("%s: these are taken for units, so remove any that is not: %s.", table.source, names)
    texts, source_columns = pd.DataFrame(index=table.cells.index), {}
    for side, columns in zip(SIDES, (columns_a, columns_b), strict=True):
        if _WHOLE_ARMY in columns:
            texts[side], source_columns[side] = table.cells[columns[_WHOLE_ARMY]], columns[_WHOLE_ARMY]
        else:
            texts[side] = _armies_from_counts(table, columns)
    if terrain in table:
        texts["terrain"], source_columns["terrain"] = table.cells[terrain], terrain
    elif log_format.terrain_column:
        raise UserError(f"{table.source}: no column {terrain!r}. {suggest(terrain, table.cells)}")
    return LogTable(table, texts, source_columns)


def read_outcomes(table: Table, log_format: LogFormat) -> np.ndarray:
    """1 where side A won, 0 where B did, and 0.5 for a draw."""
    outcomes = {log_format.a_wins: 1.0, log_format.b_wins: 0.0, log_format.draw: 0.5}
    labels = {str(label).lower(): outcome for label, outcome in outcomes.items()}
    label_arguments = f"{argument('a_wins')}, {argument('b_wins')} and {argument('draw')}"
    if len(labels) < 3:
        raise UserError(f"{label_arguments} must be three different labels.")
    column = column_key(log_format.winner)
    winners = table.cells[column].str.lower().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)  # 1.0 is the label 1
    outcome = winners.map(labels)
    problem = f"is not a winner. Write {listing(labels)}, or name your labels with {label_arguments}."
    table.reject(outcome.isna(), column, problem)
    return outcome.to_numpy(float)


def _army_columns(table: Table, side: str, user_pattern: str | None, reserved: set[str]) -> dict[str, str]:
    """The side's columns of counts by unit, or its one column of text under `_WHOLE_ARMY`."""
    patterns = [user_pattern] if user_pattern else [pattern.format(side[-1]) for pattern in _ARMY_PATTERNS]
    for pattern in patterns:
        # Group 1 is the unit. Without a * it is the empty group at the end, which is `_WHOLE_ARMY`.
        regex = re.escape(column_key(pattern)).replace(r"\*", "(.+)", 1) + "()"
        columns = {}
        for header, key in zip(table.headers, table.cells, strict=True):
            match = re.fullmatch(regex, re.sub(r"\s+", "_", header), re.IGNORECASE)
            if match and key not in reserved:
                columns[match[1]] = key
        if columns:
            return columns
    raise UserError(
        f"{table.source}: no column {user_pattern or side!r}; it has {listing(map(repr, table.cells), 12):.300}. Name "
        f"the army's column with {argument(side)}, or give that a pattern for its columns of counts, such as 'red_*'."
    )


def _armies_from_counts(table: Table, columns: dict[str, str]) -> np.ndarray:
    """Each row's army as text."""
    squads = []
    for unit, column in columns.items():
        counts = table.numbers(column).fillna(0)
        invalid = (counts < 0) | (counts % 1 > 0) | (counts > _MAX_CELL_COUNT)
        table.reject(invalid, column, "is not a count. Use a whole number from 0.")
        text = pa.array(counts.to_numpy(np.int64)).cast(pa.string())
        squads.append(pc.if_else(counts.to_numpy() > 0, pc.binary_join_element_wise(f"{unit}=", text, " ", ""), ""))
    return pc.binary_join_element_wise(*squads, "").to_numpy(zero_copy_only=False)


def _read_massne_file(file: Location, units: pd.DataFrame | None) -> pd.DataFrame:
    """The MassNE authors' format: a torch-saved list of [{id: count}, {id: count}, whether the first side won]."""
    import torch

    data = file.read_bytes()
    names = {} if units is None else {int(number): name for name, number in units["id"].dropna().items()}

    def text(army: dict[int, int]) -> str:
        return army_text({names.get(int(unit), str(int(unit))): count for unit, count in army.items()})

    try:
        battles = torch.load(io.BytesIO(data), weights_only=True)
        rows = [(text(a), text(b), "a" if a_won else "b") for a, b, a_won in battles]
        return pd.DataFrame(rows, columns=[*SIDES, "winner"])
    except Exception as error:
        raise UserError(
            f"{file}: this is not a list of [army, army, first side won], as MassNE's authors save it."
        ) from error
