"""Whether the rows that a score table has for one cell are repeats of one measurement, or hide a difference."""

import re
from dataclasses import replace

import pandas as pd

from mgce_ray.core.errors import UserError, listing
from mgce_ray.core.progress import log
from mgce_ray.core.tables import Table

COUNTERS = {"episode", "trial", "repeat", "repetition", "rep", "replicate", "sample", "match", "attempt"}
MOST_RUNS, MOST_SETTINGS = 100, 20  # a column of more values counts episodes
MOST_CELLS = 0.8


def as_replicates(table: Table, cell: pd.DataFrame, understood: set[str]) -> Table:
    """The table, with its seeds as runs if they seem to be. Refuses one whose rows should not be pooled.

    `cell` holds each row's strategy, scenario and environment, and `understood` names the columns that have a meaning.
    """
    others = [column for column in table.cells if column not in understood]
    if not others:
        return table
    cells, number = table.cells, _numbered(cell)
    for column in {"env", "envs", "environments", "shift"} & set(others) if "environment" not in table else ():
        problem = "differs from an earlier row of the same cell. Name the column environment, or remove it."
        _refuse_variation(table, column, number, problem)
    counters = [column for column in others if COUNTERS.intersection(re.split(r"[\W_]", column))]
    if "seed" in others and "run" not in table and _are_runs(cells["seed"], cell, cells[counters]):
        log.info("%s: each seed is taken for a training run.", table.source)
        table = replace(table, cells=(cells := cells.assign(run=cells["seed"])))
    number = _numbered(cells.filter(["run"]).assign(cell=number))
    for column in {"step", "timestep", "epoch", "iteration", "checkpoint"} & set(others):
        problem = "differs within a run, as in a learning curve. Keep each run's last row, or remove the column."
        _refuse_variation(table, column, number, problem)
    if number.duplicated().any():
        for column in [c for c in others if c not in (*counters, "seed") and _divides(cells[c], number)][:1]:
            raise UserError(
                f"{table.source}: each cell has rows for {column!r} = {listing(cells[column].unique(), 4):.200}, which "
                "would be averaged. Keep the rows of one, or say what the column is with --run or "
                "--environment-column, or remove it if they are repeats."
            )
    return table


def _numbered(keys: pd.DataFrame) -> pd.Series:
    return keys.groupby(list(keys), sort=False).ngroup()


def _refuse_variation(table: Table, column: str, group: pd.Series, problem: str) -> None:
    table.reject(table.cells[column] != table.cells[column].groupby(group).transform("first"), column, problem)


def _are_runs(seeds: pd.Series, cell: pd.DataFrame, counters: pd.DataFrame) -> bool:
    """A few seeds that alone tell a cell's rows apart. If they are only episodes', the intervals come out alike."""
    few = seeds.groupby(cell["strategy"]).nunique().max() <= MOST_RUNS and seeds.nunique() > 1
    return bool(few and cell.join(counters).duplicated().any())


def _divides(values: pd.Series, group: pd.Series) -> bool:
    """Whether most groups have each of a few values equally often: a setting does, and an outcome does not."""
    if not 1 < (kinds := values.nunique()) <= MOST_SETTINGS:
        return False
    counts = values.groupby(group).value_counts().groupby(level=0).agg(["size", "min", "max"])
    return bool(((counts["size"] == kinds) & (counts["min"] == counts["max"])).mean() >= MOST_CELLS)
