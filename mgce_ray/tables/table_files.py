"""Reading and writing tables in every file format.

Every cell is read as text, so names such as `007` and `NA` survive. Columns become numbers only on request.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.common.storage import Location, PathLike, locate
from mgce_ray.tables import delimited_text, spreadsheets
from mgce_ray.tables.delimited_text import NUMBER
from mgce_ray.tables.names import CONTROL, HAS_CONTROL, composed

TableSource: TypeAlias = PathLike | pd.DataFrame

HEADER_SEARCH_LINES = 30  # titles and notes may stand above the header
MAX_BYTES, MAX_ROWS = 2**31, 100_000_000  # a table is held in memory, as text
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
TRUTH = {"true": "1", "false": "0"}  # as scores
# A point that cannot separate thousands, as in 0.123, 1234.567 or 1.5.
SURELY_DECIMAL_POINT = r"^[+-]?0?\.|\d{4}\.|\.(?:\d{0,2}|\d{4,})$"


@dataclass(frozen=True)
class Table:
    """Stripped text cells, indexed by their line (or row) in the source."""

    cells: pd.DataFrame
    source: str  # the table's name in messages
    unit: str = "line"  # what messages call a row
    decimal_comma: bool = False
    headers: tuple[str, ...] = ()  # as the user wrote them

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def header(self, column: str) -> str:
        return self.headers[self.cells.columns.get_loc(column)]

    def without(self, columns: Collection[str]) -> "Table":
        kept = [column for column in self.cells if column not in columns]
        return replace(self, cells=self.cells[kept], headers=tuple(map(self.header, kept)))

    def renamed(self, renames: Mapping[str, str]) -> "Table":
        """The headers stay as the user wrote them. A column whose name is taken by another is dropped."""
        table = self.without(set(renames.values()) - set(renames))
        return replace(table, cells=table.cells.rename(columns=renames))

    def as_written(self) -> pd.DataFrame:
        return self.cells.reset_index(drop=True).set_axis(self.headers, axis=1)

    def reject(self, bad: pd.Series | np.ndarray, column: str, problem: str) -> None:
        """Refuse the table at the first of the `bad` rows, if there is one."""
        rows = np.flatnonzero(bad)
        if len(rows):
            self.reject_row(rows[0], column, problem)

    def reject_row(self, position: int, column: str, problem: str) -> NoReturn:
        place = f"{self.source}, {self.unit} {self.cells.index[position]}, column {column!r}"
        raise UserError(f"{place}: {self.cells[column].iloc[position]!r:.80} {problem}")

    def names(self, column: str) -> pd.Series:
        """A column of names, none of which may be empty."""
        names = self.cells[column]
        self.reject(names == "", column, "is empty, or merged with another. Fill it in, or remove the row.")
        distinct = pd.Series(names.unique())
        if len(broken := distinct[distinct.str.contains(CONTROL)]):
            self.reject(names.isin(broken), column, HAS_CONTROL)
        if len(clashes := distinct[distinct.str.casefold().duplicated()]):
            name = clashes.iloc[0]
            log.warning("%s: in column %r, %r differs from another name only in case.", self.source, column, name)
        return names

    def scores(self, column: str) -> pd.Series:
        """As `numbers`, with True as 1 and False as 0."""
        text = self.cells[column]
        lowered = text.str.lower()
        for word, number in TRUTH.items():
            text = text.mask(lowered == word, number)
        return replace(self, cells=text.to_frame()).numbers(column)

    def numbers(self, column: str) -> pd.Series:
        """Finite floats, with NaN for an empty cell or an absent column."""
        if column not in self:
            return pd.Series(np.nan, index=self.cells.index)
        text = self.cells[column].str.replace("\N{MINUS SIGN}", "-")
        text = self._with_decimal_points(text.mask(text.str.lower().isin(MISSING), ""), column)
        self.reject((text != "") & ~text.str.fullmatch(NUMBER), column, "is not a number. Write it as 1234.5.")
        values = text.mask(text == "").astype(float)
        self.reject(np.isinf(values), column, "is too large. Rescale the column.")
        return values

    def _with_decimal_points(self, text: pd.Series, column: str) -> pd.Series:
        commas = text.str.contains(",", regex=False)
        if not commas.any():
            if self.decimal_comma and not text.str.contains(SURELY_DECIMAL_POINT).any():
                grouped = text.str.fullmatch(r"[+-]?\d{1,3}\.\d{3}")
                self.reject(grouped, column, "may hold a thousands separator. Save the file with commas.")
            return text
        ambiguous = text[commas].str.fullmatch(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+").all()
        if ambiguous or text.str.contains(".", regex=False).any():
            problem = "may hold a decimal comma or a thousands separator. Write numbers as 1234.5."
            self.reject(commas, column, problem)
        return text.str.replace(",", ".")


def column_key(header: object) -> str:
    """Headers match whatever their case and spacing."""
    return re.sub(r"\s+", "_", composed(str(header)).strip().lower())


def read_table(source: TableSource, required: Sequence[str], kind: str, likely: Sequence[str] = ()) -> Table:
    """Read a DataFrame, Parquet, JSON Lines, a workbook or delimited text.

    Messages call a DataFrame by its `attrs["name"]`, or else "the `kind` table". The `likely` columns, like the
    `required` ones, help to find the header.
    """
    header_score = partial(_header_score, {*required, *likely})
    if isinstance(source, pd.DataFrame | pd.Series):
        table = _from_frame(pd.DataFrame(source), source.attrs.get("name") or f"the {kind} table")
    elif (file := locate(source)).size() > MAX_BYTES:
        raise UserError(f"{file}: it is over the limit of {MAX_BYTES:,} bytes. Use a part of it, or Parquet.")
    elif file.name.lower().endswith(spreadsheets.SUFFIXES):
        rows = spreadsheets.read_sheet(file.read_bytes(), str(file), header_score, HEADER_SEARCH_LINES)
        table = Table(rows.iloc[1:].set_axis(rows.iloc[0], axis=1), str(file), unit="row")
    elif file.name.lower().endswith(".parquet"):
        table = _from_frame(_read_parquet(file), str(file))
    elif file.name.lower().endswith((".jsonl", ".ndjson")):
        table = _from_json_lines(file)
    elif file.name.lower().endswith(".json"):
        raise UserError(f"{file}: only scores are read from JSON. Put one object on each line, and name it .jsonl.")
    else:
        rows, decimal_comma = delimited_text.read_rows(file, header_score, HEADER_SEARCH_LINES)
        table = Table(rows.iloc[1:].set_axis(rows.iloc[0], axis=1), str(file), decimal_comma=decimal_comma)
    return _tidy(table, required)


def write_table(frame: pd.DataFrame, target: Location) -> None:
    """Write in the format that the file's suffix names, by default as CSV."""
    name = target.name.lower()
    if name.endswith(".parquet"):
        return target.write(frame.to_parquet(index=False))
    if name.endswith(".xlsx"):
        return target.write(spreadsheets.workbook(frame, str(target)))
    if name.endswith((".jsonl", ".ndjson")):
        return target.write(frame.to_json(orient="records", lines=True, double_precision=15))
    if name.endswith((*spreadsheets.SUFFIXES, ".json")):
        raise UserError(f"{target}: tables are not written in this form. Use .csv, .tsv, .xlsx, .parquet or .jsonl.")
    return target.write(delimited_text.to_text(frame, "\t" if name.endswith(".tsv") else ","))


def _read_parquet(file: Location) -> pd.DataFrame:
    try:
        if (stored := pq.ParquetFile(pa.BufferReader(file.read_bytes()))).metadata.num_rows > MAX_ROWS:
            raise UserError(f"{file}: it is over the limit of {MAX_ROWS:,} rows. Use a part of it.")
        return stored.read().to_pandas(maps_as_pydicts="strict", integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{file}: this is not a readable Parquet file ({error}). Export it again.") from error


def _from_json_lines(file: Location) -> Table:
    rows = {}
    for number, line in enumerate(delimited_text.text_lines(file), 1):
        try:
            if line.strip():
                rows[number] = {**json.loads(line, parse_int=str, parse_float=str)}
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(
                f"{file}, line {number}: this is not a JSON object. Put one whole object on each line."
            ) from error
    if not rows:
        raise UserError(f"{file}: the file is empty. Put one JSON object on each line.")
    table = _from_frame(pd.DataFrame(list(rows.values())), str(file))
    return replace(table, cells=table.cells.set_axis(list(rows)), unit="line")


def _flattened(value: object) -> object:
    """A mapping, such as an army, as `name=value` pairs, and an array as a list."""
    if isinstance(value, np.ndarray):
        return str(value.tolist())
    return " ".join(f"{k}={v}" for k, v in value.items() if v is not None) if isinstance(value, dict) else value


def _from_frame(frame: pd.DataFrame, source: str) -> Table:
    """An index of names, as groupby and pivot leave one, is a column too."""
    named = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    if named and len(frame) and not {"index", *frame.index.names} & set(frame):
        frame = frame.reset_index()
    frame = frame.apply(lambda column: column.map(_flattened) if column.dtype == object else column)
    cells = frame.astype("str").fillna("").set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(cells, source, unit="row")


def _header_score(names: set[str], cells: list[str]) -> tuple[int, bool]:
    """How well a row suits as the header: how many of the `names` it has, and then whether it is more than a title."""
    keys = [key for key in map(column_key, cells) if key]
    return len(names.intersection(keys)), len(keys) > 1


def _tidy_cells(column: pd.Series) -> pd.Series:
    column = column.str.strip()
    accented = column[~column.str.isascii()].unique()
    if changes := {text: composed(text) for text in accented if composed(text) != text}:
        return column.map(changes).fillna(column)
    return column


def _tidy(table: Table, required: Sequence[str]) -> Table:
    """The table with its headers as keys, stripped cells and no empty rows. It must have the `required` columns."""
    keys = [column_key(header) for header in table.cells.columns]
    if missing := [column for column in required if column not in keys]:
        raise UserError(
            f"{table.source}: no column {missing[0]!r}; it has {listing(map(repr, keys), limit=12):.300}. "
            f"It needs a header with {listing(required)}."
        )
    if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise UserError(f"{table.source}: the column {repeated[0]!r} appears twice. Rename one.")
    cells = table.cells.set_axis([key or f"column_{n}" for n, key in enumerate(keys, 1)], axis=1)
    cells = cells.apply(_tidy_cells)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0).to_numpy() | np.array([key != "" for key in keys])]
    if cells.empty:
        raise UserError(f"{table.source}: there are no rows under the header. Add some.")
    written = dict(zip(keys, table.cells.columns, strict=True))
    headers = tuple(key if key in required else composed(str(written.get(key, key))).strip() for key in cells)
    return Table(cells, table.source, table.unit, table.decimal_comma, headers)
