"""One table of battles with its armies read, whatever its layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mgce_ray.battles.army_text import army_text, parse_squads
from mgce_ray.battles.battle_arrays import MAX_COUNT, SIDES, Vocabulary
from mgce_ray.battles.column_contents import EMPTY_SLOTS, FLAGS, find_contents
from mgce_ray.battles.log_columns import Columns, LogFormat, find_armies, header_words, require_column
from mgce_ray.battles.massne_files import is_massne_file, read_massne_file
from mgce_ray.battles.squads import counts_by_name, respelt, squad_table
from mgce_ray.battles.unit_names import plain_names
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import locate
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table

_WINNERS, _LOSERS = {"winner", "winners", "winning", "win", "w"}, {"loser", "losers", "losing", "lose", "l"}


@dataclass(frozen=True)
class LogTable:
    """A table as the user wrote it, its layout so far, and each side's columns."""

    table: Table
    layout: LogFormat
    sides: tuple[Columns, Columns]

    def __len__(self) -> int:
        return len(self.table.cells)

    @property
    def stem(self) -> str:
        return PurePath(self.table.source).stem

    @property
    def is_massne_file(self) -> bool:
        return self.table.source.endswith(".pt")

    def header(self, column: str) -> str:
        """The `column`'s name as the user wrote it."""
        return self.table.headers[self.table.cells.columns.get_loc(column)]

    def side_words(self) -> tuple[set[str], set[str]]:
        """The words that tell each side's columns from the other's, such as `blue` and `red`."""
        a, b = (set.intersection(*(set(header_words(self.header(key))) for key in side)) for side in self.sides)
        return a - b, b - a

    def winning_side(self) -> int | None:
        """The side whose columns are called the winner's, if the other's are called the loser's."""
        words = self.side_words()
        return next((n for n in (0, 1) if words[n] & _WINNERS and words[1 - n] & _LOSERS), None)

    def squads(self, vocabulary: Vocabulary | None = None) -> pd.DataFrame:
        """Both sides' squads, under the names of the `vocabulary` where it knows them."""
        if self.layout.signed:
            parts = [self._counted(key, unit, None) for key, unit in self.sides[0].items()]
        else:
            parts = [self._read(key, side, vocabulary) for side, columns in enumerate(self.sides) for key in columns]
        squads = pd.concat(parts, ignore_index=True)
        return squads if vocabulary is None else respelt(squads, vocabulary)

    def _read(self, column: str, side: int, vocabulary: Vocabulary | None) -> pd.DataFrame:
        cells = self.table.cells[column]
        if self.layout.columns_hold == "counts":
            return self._counted(column, self.sides[side][column], side)
        if self.layout.columns_hold == "names":
            names = plain_names(cells)
            # Alone in its side, `NA` or `None` is somebody's name.
            rows = np.flatnonzero(~names.str.lower().isin(EMPTY_SLOTS if len(self.sides[side]) > 1 else [""]))
            return squad_table(rows, side, names.array.take(rows), 1)
        if self.layout.columns_hold == "words":
            cells = cells.str.replace(r"\s+", ", ", regex=True)
        return parse_squads(
            cells, side, lambda row, _, problem: self.table.reject_row(row, column, problem), vocabulary
        )

    def _counted(self, column: str, unit: str, side: int | None) -> pd.DataFrame:
        """The squads in a column of counts. Without a `side`, the sign tells it."""
        codes, distinct = pd.factorize(self.table.cells[column])
        try:  # most columns hold a few plain integers, and a wide log has thousands of columns
            counts = np.array([int(cell or 0) for cell in distinct], float)[codes]
        except (ValueError, OverflowError):
            cells = self.table.cells[[column]]
            cells[column] = cells[column].str.lower().map(FLAGS).fillna(cells[column])
            counts = replace(self.table, cells=cells).numbers(column).fillna(0).to_numpy()
        problem = "is not a count. Use a whole number" + ("." if side is None else " from 0.")
        self.table.reject((counts % 1 > 0) | ((counts < 0) & (side is not None)), column, problem)
        self.table.reject(abs(counts) > MAX_COUNT, column, f"is a count over the limit of {MAX_COUNT:,}.")
        rows = np.flatnonzero(counts)
        return squad_table(rows, counts[rows] < 0 if side is None else side, unit, abs(counts[rows]).astype(np.int64))

    def reject(self, position: int, column: str, problem: str) -> NoReturn:
        """Raise an error that names the user's own row and columns, for `army_a`, `army_b` or `terrain`."""
        if column in SIDES:
            keys = list(self.sides[side := SIDES.index(column)])
            if len(keys) == 1:
                self.table.reject_row(position, keys[0], problem)
            row = replace(self, table=replace(self.table, cells=self.table.cells.iloc[[position]]))
            text, column = army_text(counts_by_name(row.squads(), 1)[0][side]), f"{keys[0]} ... {keys[-1]}"
            replace(row.table, cells=row.table.cells.assign(**{column: text})).reject_row(0, column, problem)
        self.table.reject_row(position, column_key(self.layout.terrain_column), problem)


def open_log(
    source: TableSource, log_format: LogFormat, units: pd.DataFrame | None, remembered: LogFormat | None = None
) -> LogTable:
    """Read a table, and find its armies and terrains.

    Args:
        source: a DataFrame or a file.
        log_format: what the user said of its layout.
        units: names the numbered units of a file in the MassNE authors' format.
        remembered: another log's layout, which fills in `log_format` if this table has those columns.
    """
    if is_massne_file(source):
        table = read_massne_file(locate(source), units)
    else:
        table = read_table(source, [], "battles", _likely_headers([log_format, remembered or log_format]))
    layout, *sides = _find_armies(table, log_format, remembered)
    if layout.signed:
        layout = replace(layout, columns_hold="counts")
    elif layout.columns_hold is None:
        layout = replace(layout, columns_hold=find_contents(table, sides, "*" in f"{layout.army_a}{layout.army_b}"))
    if layout.terrain_column:
        require_column(table, layout.terrain_column)
    elif "terrain" in table and "terrain" not in map(column_key, layout.context or ()):
        layout = replace(layout, terrain_column="terrain")
    return LogTable(table, layout, (sides[0], sides[1]))


def _likely_headers(formats: Sequence[LogFormat]) -> list[str]:
    """Names that tell the header from the titles above it."""
    names = [*SIDES, "winner", "loser"]
    for layout in formats:
        names += [*layout.named_columns(), *(layout.signed or "").split(":")]
        names += f"{layout.army_a or ''},{layout.army_b or ''}".split(",")
    return [column_key(name) for name in names if name]


def _find_armies(table: Table, given: LogFormat, remembered: LogFormat | None) -> tuple[LogFormat, Columns, Columns]:
    if remembered is None:
        return find_armies(table, given)
    others: dict[str, Any] = {"context": given.context or remembered.context}
    for field in ("terrain_column", "winner", "margin"):  # so that no pattern takes these columns for units
        name = getattr(remembered, field)
        present = name and all(column_key(part) in table for part in name.split(","))
        others[field] = getattr(given, field) or (name if present else None)
    given = replace(given, **others)
    places = {field: getattr(remembered, field) for field in (*SIDES, "signed")}
    if any(getattr(given, field) not in (None, place) for field, place in places.items()):
        return find_armies(table, given)
    try:
        layout, a, b = find_armies(table, replace(given, **places))
    except UserError as error:
        try:
            return find_armies(table, given)
        except UserError:
            raise error from None
    if SIDES[0] in a and remembered.army_a != SIDES[0]:  # a pattern such as `*_a` has matched a plain table
        return find_armies(table, given)
    has_counts = len(a) == 1 and any(table.cells[key].str.contains("=", regex=False).any() for key in (*a, *b))
    return (
        replace(layout, columns_hold=given.columns_hold or ("armies" if has_counts else remembered.columns_hold)),
        a,
        b,
    )
