"""Columns that describe a battle, such as skill, patch or date, as the numbers of `Battles.context`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from mgce_ray.battles.battle_arrays import Vocabulary
from mgce_ray.battles.unit_names import name_key, plain_names
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.log import log
from mgce_ray.tables.delimited_text import NUMBER
from mgce_ray.tables.table_files import MISSING, Table, column_key

Context = Mapping[str, object]  # one battle's values, by column
Kind = Sequence[str] | str  # "number", "date" or the categories

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_NAMED_MONTH = r"(?:\d\d?[- ])?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?[- ](?:\d\d?,? )?\d{4}"
_DATE = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|{_NAMED_MONTH})(?:[ T].*)?"
_MOSTLY = 0.9  # of a column's cells; the rest are then typing errors, and not categories


def numeric(cells: pd.Series) -> pd.Series:
    """Whether each cell is written as a number, with a decimal point or comma."""
    return cells.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-").str.fullmatch(NUMBER)


def context_kind(cells: pd.Series, name: str) -> Kind:
    """What the column `name` holds, judged by its `cells`."""
    seen = cells[cells != ""].value_counts()
    values, weights = seen.index.to_series(), seen.to_numpy() * ~seen.index.str.lower().isin(MISSING)
    # Patches 7.1 and 7.10 are two versions, and not one number.
    versions = (values[values.str.fullmatch(r"\d+\.\d*[1-9]")] + "0").isin(values).any()
    numbers = weights[numeric(values)].sum() * (not versions)
    if numbers >= _MOSTLY * weights.sum():
        return "number"
    if numbers > weights.sum() / 2:
        example = values[~numeric(values) & (weights > 0)].iloc[0]
        log.warning("The context %r is read as categories, since %r is not a number.", name, example)
    if weights[values.str.fullmatch(_DATE)].sum() >= _MOSTLY * weights.sum():
        return "date"
    return sorted(plain_names(values).unique())


def context_of_table(table: Table, kinds: Mapping[str, Kind]) -> np.ndarray:
    """[battle, column] for the columns that `kinds` names. It is NaN where the `table` lacks a cell or a column."""
    context = np.full((len(table.cells), len(kinds)), np.nan)
    for n, (name, kind) in enumerate(kinds.items()):
        if (column := column_key(name)) not in table:
            continue
        if isinstance(kind, str):
            context[:, n] = table.numbers(column) if kind == "number" else _days(table, column)
        else:
            codes, values = pd.factorize(table.cells[column])
            positions = _positions(kind)
            context[:, n] = np.array([_category(value, positions, len(kind)) for value in values])[codes]
    return context


def context_mappings(table: Table, kinds: Mapping[str, Kind]) -> list[dict[str, object]]:
    """Each row's known values, as JSON holds them: a number, an ISO date or a category's name."""
    rows: list[dict[str, object]] = [{} for _ in range(len(table.cells))]
    for (name, kind), numbers in zip(kinds.items(), context_of_table(table, kinds).T, strict=True):
        for row in np.flatnonzero(~np.isnan(numbers)):
            if kind == "date":
                rows[row][name] = (_EPOCH + numbers[row] * _DAY).isoformat()
            else:
                rows[row][name] = float(numbers[row]) if kind == "number" else table.cells[column_key(name)].iat[row]
    return rows


def context_of_mappings(
    contexts: Sequence[Context | None], vocabulary: Vocabulary, place: Callable[[int], str]
) -> np.ndarray:
    """[battle, column] for the `vocabulary`'s columns. `place(n)` is what messages call the nth of `contexts`."""
    columns = {
        column_key(name): (n, kind, {} if isinstance(kind, str) else _positions(kind))
        for n, (name, kind) in enumerate(vocabulary.context.items())
    }
    context = np.full((len(contexts), len(columns)), np.nan)
    for row, values in enumerate(contexts):
        for name, value in (values or {}).items():
            if column_key(name) not in columns:
                raise UserError(
                    f"{place(row)}: the model has no context {name!r:.80}. {suggest(name, vocabulary.context)}"
                )
            n, kind, positions = columns[column_key(name)]
            if value is None or not (text := str(value).strip()) or (isinstance(value, float) and math.isnan(value)):
                continue
            context[row, n] = _number(text, kind) if isinstance(kind, str) else _category(text, positions, len(kind))
            if not math.isfinite(context[row, n]):
                example = "2024-12-31" if kind == "date" else "1234.5"
                raise UserError(f"{place(row)}: {name} is {value!r:.80}, which is not a {kind}. Write it as {example}.")
    return context


def warn_of_new_categories(values: Context, vocabulary: Vocabulary) -> None:
    """A category that the log lacks may be a new patch, or a typing error."""
    kinds = {column_key(name): kind for name, kind in vocabulary.context.items() if not isinstance(kind, str)}
    for name, value in values.items():
        kind, text = kinds.get(column_key(name)), "" if value is None else str(value).strip()
        if kind and _category(text, _positions(kind), -1) < 0:
            log.warning(
                "The model's log has no %s %r, so it is taken as a new one. %s", name, text, suggest(text, kind)
            )


def _number(text: str, kind: str) -> float:
    with suppress(ValueError):
        if kind == "number":
            return float(text)
        moment = datetime.fromisoformat(text)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY
    return math.nan


def _positions(categories: Sequence[str]) -> dict[str, int]:
    """By exact name, and also in lower case, since `True` in a table is `true` in JSON."""
    exact = {name: n for n, name in enumerate(categories)}
    return {name_key(name).lower(): n for name, n in exact.items()} | exact


def _category(text: str, positions: Mapping[str, int], new: int) -> float:
    return positions.get(text, positions.get(name_key(text).lower(), new)) if text else math.nan


def _days(table: Table, column: str) -> np.ndarray:
    """Days since 1970. Whether the day or the month comes first must be clear from the column."""
    codes, distinct = pd.factorize(table.cells[column])
    text = distinct.to_series()
    text = text.mask(text.str.lower().isin(MISSING), "").str.replace(_YEAR_FIRST, r"\1-\2-\3", regex=True)
    first, second, _ = text.str.extract(_YEAR_LAST).astype(float).to_numpy().T
    day_first = bool((first > 12).any())
    if not day_first and not (second > 12).any():
        table.reject((abs(first - second) > 0)[codes], column, "may have the day or the month first. Write 2024-12-31.")
    if np.isfinite(first).any():
        text = text.str.replace(_YEAR_LAST, r"\2/\1/\3" if day_first else r"\1/\2/\3", regex=True)
        text = text.mask((second if day_first else first) > 12, "?")  # pandas would swap the two without a word
    text = text.where(text.str.fullmatch(_DATE) | (text == ""), "?")  # and would take `May` or `7` for a date
    iso = (text.str.match(_YEAR_FIRST) | (text == "")).all()
    moments = pd.to_datetime(text, format="ISO8601" if iso else "mixed", errors="coerce", utc=True)
    table.reject((moments.isna() & (text != "")).to_numpy()[codes], column, "is not a date. Write it as 2024-12-31.")
    return ((moments - _EPOCH) / _DAY).to_numpy(float)[codes]
