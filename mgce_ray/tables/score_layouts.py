"""Score tables in other layouts (wide, pivoted, renamed, exported), as long tables with the usual column names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import locate
from mgce_ray.tables.marl_eval import read_marl_eval
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table

# What the first column of a wide table is called, by what its rows are.
ROW_NAMES = {
    "scenario": {"scenario", "game", "task", "env", "environment", "map", "level", "benchmark", "dataset"},
    "strategy": {"strategy", "algorithm", "algo", "agent", "method", "model", "policy"},
}
_ANY_ROW_NAME = ROW_NAMES["scenario"] | ROW_NAMES["strategy"]
# Names of rows and columns that sum up the others.
SUMMARIES = {"sum", "all", "rank", "max", "min", "best", "worst", "gesamtergebnis"}
# So does a name whose first or last word is one of these.
_STATISTICS = {"mean", "geomean", "median", "average", "avg", "iqm", "std", "sd", "stderr", "total", "overall"}
# Columns of a wide table that hold no scores.
_NOT_SCORES = ("environment", "run", "game", "episodes", "scale_low", "scale_high", "lower_is_better")
# Columns that show that a table is long.
_LONG_TABLE_COLUMNS = {"seed", "episode", "step", "steps", "return", "reward", "value", "year"}


@dataclass(frozen=True)
class ScoreLayout:
    """The table's own names for its columns. For a wide table, `wide` says what its rows are."""

    strategy: str | None = None
    scenario: str | None = None
    run: str | None = None
    environment_column: str | None = None
    wide: str | None = None
    step_column: str | None = None
    columns: Sequence[str] | str | None = None  # of a wide table, those that hold scores: names, patterns or a range

    @property
    def renames(self) -> dict[str, str]:
        named = zip(
            (self.strategy, self.scenario, self.run, self.environment_column, self.step_column),
            _LONG_NAMES,
            strict=True,
        )
        return {column_key(header): usual for header, usual in named if header}


_LONG_NAMES = ("strategy", "scenario", "run", "environment", "step")


def long_table(source: TableSource, score: str, layout: ScoreLayout, kind: str) -> Table:
    if layout.wide not in (None, *ROW_NAMES):
        raise UserError(
            f"{argument('wide', layout.wide)}: say what the table's rows are. {suggest(layout.wide, ROW_NAMES)}"
        )
    if not isinstance(source, pd.DataFrame | pd.Series) and (file := locate(source)).name.lower().endswith(".json"):
        return replace(read_table(read_marl_eval(file, score), [], kind), source=str(file), unit="value")
    hints = [*layout.renames, *_LONG_NAMES, score, *_ANY_ROW_NAME]
    table = _renamed(_finished_runs(read_table(source, [], kind, hints)), layout.renames)
    if layout.wide or not (score in table or {"strategy", "scenario"} <= set(table.cells)):
        table = _melted(table if layout.wide else _without_pivot_row(table), score, layout.wide)
    if missing := [column for column in ("strategy", "scenario", score) if column not in table]:
        raise UserError(
            f"{table.source}: no column {missing[0]!r}; it has {listing(map(repr, table.cells), 12):.300}. Name its "
            f"columns with {argument('strategy')}, {argument('scenario')} and {argument('score')}; "
            f"or for a wide table, say what its rows are with {argument('wide')}."
        )
    return table


def _finished_runs(table: Table) -> Table:
    """In an export of Weights & Biases, each row is a run, and one that stopped early has no final score."""
    if not ("name" in table and "state" in table and {"runtime", "created"} & set(table.cells)):
        return table
    finished = table.cells["state"].str.lower() == "finished"
    if not finished.all():
        log.warning(
            "%s: left out, since they did not finish: %s.", table.source, listing(table.cells["name"][~finished])
        )
    cells = table.cells if "run" in table else table.cells.assign(run=table.cells.index.astype("str"))
    # In such an export, these columns are settings of the training, and say nothing of the scores.
    return replace(table, cells=cells[finished].drop(columns=["episodes", "stderr", "paired"], errors="ignore"))


def _renamed(table: Table, renames: dict[str, str]) -> Table:
    if missing := [column for column in renames if column not in table]:
        raise UserError(f"{table.source}: no column {missing[0]!r}. {suggest(missing[0], table.cells)}")
    written = dict(zip(table.cells, table.headers, strict=False))
    cells = table.cells.drop(columns=list(set(renames.values()) - set(renames)), errors="ignore")
    return replace(table, cells=cells.rename(columns=renames), headers=tuple(written.get(key, key) for key in cells))


def _is_summary(name: str) -> bool:
    words = [word.removesuffix("s") for word in re.findall(r"[a-z]+", name.lower())] or [""]
    return name.lower() in SUMMARIES or not _STATISTICS.isdisjoint([words[0], words[-1]])


def _without_pivot_row(table: Table) -> Table:
    """Under several header rows, pandas gives the rows' name a row of its own, and the corner names the columns."""
    name, *rest = table.cells.iloc[0]
    if table.cells.index[0] <= 2 or any(rest) or column_key(name) in table or len(table.cells) == 1:
        return table
    if column_key(name) not in _ANY_ROW_NAME:
        problem = (
            "stands alone in its row, and may be what a pivot table calls its rows. "
            f"Say what they are with {argument('wide')}."
        )
        table.reject_row(0, table.cells.columns[0], problem)
    cells = table.cells.iloc[1:].rename(columns={table.cells.columns[0]: column_key(name)})
    return replace(table, cells=cells)


def _melted(table: Table, score: str, rows: str | None) -> Table:
    """One row per score, if the table is wide; otherwise the table as it is."""
    cells, labelling = table.cells, ROW_NAMES[rows] if rows else _ANY_ROW_NAME
    label_columns = [column for column in cells if column in labelling]
    first = min(label_columns, key=lambda column: column in _NOT_SCORES) if label_columns else cells.columns[0]
    not_scores = (*_NOT_SCORES, "seed") if rows else _NOT_SCORES
    beside = [column for column in not_scores if column in table and column != first]
    columns = {key: name for key, name in zip(cells, table.headers, strict=True) if key not in (first, *beside)}
    if rows is None:
        rows = next((axis for axis, names in ROW_NAMES.items() if first in names), None)
        known = _LONG_TABLE_COLUMNS | _ANY_ROW_NAME
        if rows is None or len(columns) < 2 or known & set(columns) or cells.duplicated([first, *beside]).any():
            return table
    labels = table.names(first)
    table.reject(labels.map(_is_summary), first, f"looks like a summary, not a {rows}. Remove the row or rename it.")
    for key, header in columns.items():
        if _is_summary(header) or key in _LONG_TABLE_COLUMNS or re.fullmatch(r"column_\d+", key):
            raise UserError(
                f"{table.source}: the column {key!r} does not look like one of scores. Remove it or rename it."
            )
    other = next(axis for axis in ROW_NAMES if axis != rows)
    log.info(
        "%s: each row is read as a %s, and each of %s as a %s.", table.source, rows, listing(columns.values()), other
    )
    parts = [
        cells[beside].assign(**{rows: labels, other: name, score: table.numbers(key).astype("str").fillna("")})
        for key, name in columns.items()
    ]
    return replace(table, cells=pd.concat(parts or [cells]).reset_index(drop=True), decimal_comma=False)
