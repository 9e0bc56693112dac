"""Reading the scores that normalise each scenario, such as a random player's and a human's."""

import pandas as pd

from mgce_ray.common.errors import UserError, listing
from mgce_ray.tables.column_names import AXIS_NAMES, UNNAMED, axis_column
from mgce_ray.tables.table_files import Table, TableSource, read_table

# What the columns of the scores that become 0 and 1 may be called.
_PAIRS = [
    (low + suffix, high + suffix)
    for low, high in (("low", "high"), ("random", "human"), ("min", "max"))
    for suffix in ("", "_score")
]


def read_reference(source: TableSource) -> pd.DataFrame:
    """By scenario: the score `low` that becomes 0, and the score `high` that becomes 1.

    `low` may be the greater one, as a random player's cost is. `attrs["source"]` names the table for messages.
    """
    table = read_table(source, [], "reference", [*AXIS_NAMES["scenario"], *(name for pair in _PAIRS for name in pair)])
    key, (low, high) = _scenario_column(table), _score_columns(table)
    scenarios = table.names(key)
    table.reject(scenarios.duplicated(), key, "appears twice. Keep one row for it.")
    reference = pd.DataFrame({"low": table.numbers(low), "high": table.numbers(high)})
    for end, column in (("low", low), ("high", high)):
        table.reject(reference[end].isna(), key, f"has no number in {column!r}. Fill it in, or remove the row.")
    problem = f"has the same score in {low!r} and {high!r}, so they cannot scale it. Correct one, or remove the row."
    table.reject(reference["low"] == reference["high"], key, problem)
    if low.startswith("min"):
        table.reject(reference["low"] > reference["high"], key, f"has its {low!r} above its {high!r}. Swap them.")
    reference = reference.set_axis(pd.Index(scenarios, name="scenario"))
    reference.attrs["source"] = table.source
    return reference


def _scenario_column(table: Table) -> str:
    if found := axis_column("scenario", table.cells):
        return found
    # An unnamed index of names, as pandas and R write one.
    first = table.cells.columns[0]
    if (UNNAMED.fullmatch(first) or first == "index") and not table.cells[first].str.isdigit().all():
        return first
    raise UserError(f"{table.source}: {_columns(table)}. Call the one that names the scenarios scenario.")


def _score_columns(table: Table) -> tuple[str, str]:
    pairs = [(low, high) for low, high in _PAIRS if low in table and high in table]
    if len(pairs) == 1 or _PAIRS[0] in pairs:
        return pairs[0]
    raise UserError(
        f"{table.source}: {_columns(table)}. It needs one pair of them: low and high, random and human, or min and "
        "max. Call the two that should become 0 and 1 low and high."
    )


def _columns(table: Table) -> str:
    return f"its columns are {listing(map(repr, table.cells), 12):.300}"
