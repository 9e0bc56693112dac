"""Score tables in any layout (long, wide, renamed, exported), as long tables with the usual column names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.common.log import log
from mgce_ray.common.storage import locate
from mgce_ray.tables.column_names import ANY_AXIS_NAME, AXIS_NAMES, axis_column
from mgce_ray.tables.marl_eval import read_marl_eval
from mgce_ray.tables.replicates import with_runs_and_steps
from mgce_ray.tables.resolved_layout import ResolvedLayout
from mgce_ray.tables.table_files import Table, TableSource, column_key, read_table
from mgce_ray.tables.wide_tables import find_wide_layout, melted, without_pivot_row

NO_COLUMN = "none"  # in place of a column's name: the table has no such column, whatever it seems


@dataclass(frozen=True)
class ScoreLayout:
    """What the user says of a table: its own names for its columns, and if it is `wide`, what its rows are.

    Whatever is left out is guessed.
    """

    strategy: str | None = None
    scenario: str | None = None
    run: str | None = None
    environment_column: str | None = None
    wide: str | None = None
    step_column: str | None = None
    columns: Sequence[str] | str | None = None  # of a wide table, those that hold scores: names, patterns or a range

    @property
    def stated(self) -> dict[str, str]:
        """The table's columns by their usual names."""
        headers = {
            "strategy": self.strategy, "scenario": self.scenario, "run": self.run,
            "environment": self.environment_column, "step": self.step_column,
        }  # fmt: skip
        return {usual: column_key(header) for usual, header in headers.items() if header}


def resolve_layout(source: TableSource, score: str, layout: ScoreLayout, kind: str) -> ResolvedLayout:
    """The table as a long one, and how it was read."""
    if layout.wide not in (None, *AXIS_NAMES):
        raise UserError(
            f"{argument('wide', layout.wide)}: say what the table's rows are. {suggest(layout.wide, AXIS_NAMES)}"
        )
    is_json = not isinstance(source, pd.DataFrame | pd.Series) and locate(source).name.lower().endswith(".json")
    if is_json:
        file = locate(source)
        written = replace(read_table(read_marl_eval(file, score), [], kind), source=str(file), unit="value")
    else:
        written = read_table(source, [], kind, [*layout.stated.values(), "run", score, *ANY_AXIS_NAME])
    table, wide = _as_stated(_finished_runs(written), layout.stated), None
    is_long = score in table or {"strategy", "scenario"} <= set(table.cells)
    if layout.wide or layout.columns or not is_long:
        if not layout.wide:
            table = without_pivot_row(table)
        wide = find_wide_layout(table, layout.wide, layout.columns)
    long = melted(table, wide, score) if wide else _with_axes(table, score)
    long = with_runs_and_steps(long, score, layout.stated)
    return ResolvedLayout(written, long, score, wide, is_json, tuple(layout.stated))


def _finished_runs(table: Table) -> Table:
    """In an export of Weights & Biases, each row is a run, and one that stopped early has no final score."""
    if not ("name" in table and "state" in table and {"runtime", "created"} & set(table.cells)):
        return table
    finished = table.cells["state"].str.lower() == "finished"
    if not finished.all():
        log.warning(
            "%s: left out, since they did not finish: %s.", table.source, listing(table.cells["name"][~finished])
        )
    if "run" not in table:
        cells = table.cells.assign(run=table.cells.index.astype("str"))
        table = replace(table, cells=cells, headers=(*table.headers, ""))
    # In such an export, these columns are settings of the training, and say nothing of the scores.
    return replace(table, cells=table.cells[finished]).without(["episodes", "stderr", "paired"])


def _as_stated(table: Table, stated: dict[str, str]) -> Table:
    absent = [usual for usual, column in stated.items() if column == NO_COLUMN and column not in table]
    renames: dict[str, str] = {}
    for usual, column in stated.items():
        if usual in absent:
            continue
        if column not in table:
            raise UserError(f"{table.source}: no column {column!r}. {suggest(column, table.cells)}")
        if renames.setdefault(column, usual) != usual:
            raise UserError(
                f"{table.source}: the column {column!r} cannot be both the {renames[column]} and the {usual}."
            )
    return table.without(set(absent) - set(renames)).renamed(renames)


def _with_axes(table: Table, score: str) -> Table:
    """A long table, with its columns of strategies and scenarios found."""
    candidates = [column for column in table.cells if column not in (score, "environment")]
    found = {axis: axis_column(axis, candidates) for axis in ("strategy", "scenario")}
    missing = [axis for axis, column in found.items() if not column] + [score] * (score not in table)
    if missing:
        raise UserError(
            f"{table.source}: no column {missing[0]!r}; it has {listing(map(repr, table.cells), 12):.300}. Name its "
            f"columns with {argument('strategy')}, {argument('scenario')} and {argument('score')}; "
            f"or for a wide table, say what its rows are with {argument('wide')}."
        )
    return table.renamed({column: axis for axis, column in found.items() if column})
