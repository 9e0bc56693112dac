"""Tables with a column of scores for each strategy or each scenario, as long ones."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest
from mgce_ray.tables import column_names
from mgce_ray.tables.column_names import ANY_AXIS_NAME, AXIS_NAMES, COUNTER, PROGRESS, TRAITS, UNNAMED
from mgce_ray.tables.delimited_text import NUMBER
from mgce_ray.tables.names import CONTROL, HAS_CONTROL
from mgce_ray.tables.table_files import MISSING, TRUTH, Table, column_key

# Columns that mean the same in a wide table as in a long one.
_KEYS = {"environment", "run", "step", "seed", "episode", "episodes", *TRAITS}
# Columns that suggest a long table whose columns have other names.
_SIGNS_OF_LONG = {"seed", "episode", "steps", "return", "reward", "value", *ANY_AXIS_NAME}
_ROUNDING = 0.01  # a published summary is within this share of the exact one
_MIN_SUMMED = 2  # so many scores must agree with a statistic of so many others, before that is more than chance


@dataclass(frozen=True)
class WideLayout:
    """Which column of a wide table is what."""

    rows: str  # "scenario" or "strategy"
    label: str  # the column that names the rows
    scores: list[str]
    keys: list[str]  # those that apply to every score of their row, such as `run`
    skipped: list[str]  # those that hold numbers, but were guessed to hold no scores

    @property
    def across(self) -> str:
        return "strategy" if self.rows == "scenario" else "scenario"


def without_pivot_row(table: Table) -> Table:
    """Under several header rows, pandas gives the rows' name a row of its own, and the corner names the columns."""
    name, *rest = table.cells.iloc[0]
    if table.cells.index[0] <= 2 or any(rest) or column_key(name) in table or len(table.cells) == 1:
        return table
    if column_key(name) not in ANY_AXIS_NAME:
        problem = (
            "stands alone in its row, and may be what a pivot table calls its rows. "
            f"Say what they are with {argument('wide')}."
        )
        table.reject_row(0, table.cells.columns[0], problem)
    cells = table.cells.iloc[1:].rename(columns={table.cells.columns[0]: column_key(name)})
    return replace(table, cells=cells, headers=(name, *table.headers[1:]))


def find_wide_layout(table: Table, rows: str | None, columns: Sequence[str] | str | None) -> WideLayout | None:
    """The layout, or None if the table does not seem wide and neither `rows` nor `columns` says that it is."""
    is_stated = bool(rows or columns)
    label = _label_column(table, AXIS_NAMES[rows] if rows else ANY_AXIS_NAME)
    rows = rows or next((axis for axis, names in AXIS_NAMES.items() if label in names), None)
    if rows is None:
        if is_stated:
            raise UserError(f"{table.source}: say what its rows are with {argument('wide')}: scenario or strategy.")
        return None
    keys = _key_columns(table, label)
    rest = [column for column in table.cells if column not in (label, *keys)]
    scores, skipped = (_chosen(table, columns, rest), []) if columns else _guessed(table, rest)
    keys = [key for key in keys if key not in scores]
    if not is_stated:
        is_long = _SIGNS_OF_LONG.intersection(table.cells) - {label, "environment", "game"}
        if is_long or len(scores) < 2 or table.cells.duplicated([label, *keys]).any():
            return None
    if not scores:
        raise UserError(
            f"{table.source}: no column seems to hold scores. Name those that do with {argument('columns')}."
        )
    return WideLayout(rows, label, scores, keys, skipped)


def melted(table: Table, layout: WideLayout, score: str) -> Table:
    """A row per score, which keeps the number of its line."""
    labels, names = table.names(layout.label), [table.header(column) for column in layout.scores]
    if broken := [name for name in names if re.search(CONTROL, name)]:
        raise UserError(f"{table.source}: the header {broken[0]!r} {HAS_CONTROL}")
    try:
        scores = pd.DataFrame({column: table.scores(column) for column in layout.scores})
    except UserError as error:
        raise UserError(f"{error} Or choose the columns of scores with {argument('columns')}.") from error
    problem = f"looks like a summary, not a {layout.rows}. Remove the row or rename it."
    table.reject(labels.isin(_summaries(scores.set_axis(labels))), layout.label, problem)
    _refuse_unlike_repeats(table, layout)
    parts = [
        table.cells[layout.keys].assign(
            **{layout.rows: labels, layout.across: name, score: scores[column].astype("str").fillna("")}
        )
        for column, name in zip(layout.scores, names, strict=True)
    ]
    headers = (*map(table.header, layout.keys), table.header(layout.label), "", "")
    return replace(table, cells=pd.concat(parts), headers=headers)


def _label_column(table: Table, names: Collection[str]) -> str:
    if found := [column for column in table.cells if column in names]:
        return min(found, key=lambda column: (column not in AXIS_NAMES, column in _KEYS))
    first, *rest = table.cells
    numbers_rows = (UNNAMED.fullmatch(first) or column_names.is_fact(first)) and table.cells[first].str.isdigit().all()
    return rest[0] if numbers_rows and rest and _contents(table.cells[rest[0]]) == "text" else first


def _key_columns(table: Table, label: str) -> list[str]:
    """A column such as `n_step` or `sample` may be a strategy, so it is a key only where rows repeat without it."""
    keys = [column for column in table.cells if column in _KEYS and column != label]
    if not table.cells.duplicated([label, *keys]).any():
        return keys
    ordinal = [column for column in table.cells if PROGRESS.fullmatch(column) or COUNTER.fullmatch(column)]
    return list(dict.fromkeys([*keys, *(column for column in ordinal if column != label)]))


def _contents(cells: pd.Series) -> str:
    """What a column holds. Numbers with a typo or a unit are still "numbers", to be refused and not skipped."""
    distinct = pd.Series(cells.unique()).str.lower()
    distinct = distinct[~distinct.isin(MISSING)]
    if distinct.empty:
        return "nothing"
    if distinct.isin(TRUTH).all():
        return "truth"
    has_numbers = distinct.str.fullmatch(NUMBER).any() or distinct.str.match(r"\W{0,2}\d").mean() > 0.5
    return "numbers" if has_numbers else "text"


def _guessed(table: Table, candidates: list[str]) -> tuple[list[str], list[str]]:
    """The columns of scores, and the other columns of numbers. Beside numbers, True and False are facts."""
    contents = {column: _contents(table.cells[column]) for column in candidates}
    numeric = [column for column in candidates if contents[column] in ("numbers", "truth")]
    scores = [
        column for column in numeric if not (UNNAMED.fullmatch(column) or column_names.is_fact(table.header(column)))
    ]
    scores = [column for column in scores if contents[column] == "numbers"] or scores
    values = table.cells[scores].apply(pd.to_numeric, errors="coerce").set_axis(list(map(table.header, scores)), axis=1)
    summaries = _summaries(values.T)
    scores = [column for column in scores if table.header(column) not in summaries]
    return scores, [column for column in numeric if column not in scores]


def _summaries(scores: pd.DataFrame) -> set[str]:
    """The names of the rows that sum up the others: by their names alone, or as "Atari median", by their values too."""
    found = set(filter(column_names.is_summary, scores.index.unique()))
    doubtful = {name: kind for name in scores.index.unique() if (kind := column_names.named_statistic(name))}
    others = scores[~scores.index.isin([*found, *doubtful])]
    if min(others.shape) >= _MIN_SUMMED:
        statistics = {kind: others.agg(kind) for kind in set(doubtful.values())}
        found |= {name for name, kind in doubtful.items() if np.allclose(scores.loc[name], statistics[kind], _ROUNDING)}
    return found


def _chosen(table: Table, columns: Sequence[str] | str, candidates: list[str]) -> list[str]:
    """The columns that names, patterns with * and ranges FIRST:LAST pick. The last two pick only `candidates`."""
    if isinstance(columns, str):
        columns = [columns] if column_key(columns) in table else [part for part in columns.split(",") if part.strip()]
    order, chosen = list(table.cells), []
    for part in columns:
        key = column_key(part)
        ends = [column_key(end) for end in str(part).split(":")]
        if key in table:
            found = [key]
        elif len(ends) == 2 and all(end in table for end in ends if end):
            span = order[order.index(ends[0] or order[0]) : order.index(ends[1] or order[-1]) + 1]
            found = [column for column in span if column in candidates]
        else:
            found = [column for column in candidates if re.fullmatch(re.escape(key).replace(r"\*", ".*"), column)]
        if not found:
            raise UserError(
                f"{table.source}: no column matches {argument('columns', part)}. Give names, patterns such as 'ppo*', "
                f"or a range FIRST:LAST. {suggest(part, table.headers)}"
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _refuse_unlike_repeats(table: Table, layout: WideLayout) -> None:
    """Rows with one name are averaged, so no column that is left out may show that they are different things."""
    keys = [layout.label, *layout.keys]
    if not table.cells.duplicated(keys).any():
        return
    for column in table.cells.columns.difference([*keys, *layout.scores], sort=False):
        if column_names.is_fact(table.header(column)) or _contents(table.cells[column]) == "text":
            problem = (
                f"differs from an earlier row with the same {listing(map(repr, keys))}, and the two would be averaged. "
                f"Say what the column is with {argument(layout.rows)}, {argument('run')} or "
                f"{argument('environment_column')}, or remove it."
            )
            table.reject(table.cells[column] != table.cells.groupby(keys)[column].transform("first"), column, problem)
