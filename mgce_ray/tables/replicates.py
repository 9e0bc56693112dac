"""Whether the rows that a score table has for one cell are repeats of one measurement, or hide a difference."""

import re
from dataclasses import replace

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.tables.table_files import Table

COUNTER = re.compile(
    r"(eval_|test_)?(episode|trial|repeat|repetition|rep|replicate|sample|match|attempt)(_?(id|no|num|number|idx|index))?"
)
PROGRESS = re.compile(r"(.*[_/])?(step|timesteps?|epoch|iteration|checkpoint)|(total|env|global|training)_steps")
METRIC = re.compile(r"metric(_name)?|measure|variable|statistic")
MOST_RUNS = 20  # more seeds than this are episodes'
OUTCOMES = 3  # so few distinct scores are single episodes' wins, draws and losses
MOST_CELLS = 0.8


def as_replicates(table: Table, cell: pd.DataFrame, score: str, understood: set[str]) -> Table:
    """The table, with its seeds as runs if they seem to be. Refuses one whose rows should not be pooled.

    `cell` holds each row's strategy, scenario and environment, and `understood` names the columns that have a meaning.
    """
    others = [column for column in table.cells if column not in (score, *understood)]
    if not others or not (number := _numbered(cell)).duplicated().any():
        return table
    for column in {"env", "envs", "environments", "shift"} & set(others) if "environment" not in table else ():
        problem = "differs from an earlier row of the same cell. Name the column environment, or remove it."
        _refuse_variation(table, column, number, problem)
    for column in filter(METRIC.fullmatch, others):
        _refuse_variation(table, column, number, "is a second metric for the same cell. Keep the rows of one.")
    counters = list(filter(COUNTER.fullmatch, others))
    if "seed" in others and "run" not in table and cell.join(table.cells[counters]).duplicated().any():
        table = _with_seeds_read(table, cell["strategy"], score)
    run = _numbered(table.cells.filter(["run"]).assign(cell=number))
    for column in filter(PROGRESS.fullmatch, others):
        problem = "differs within a run, as in a learning curve. Keep each run's last row, or remove the column."
        _refuse_variation(table, column, run, problem)
    repeat = _numbered(table.cells.filter(["seed", *counters]).assign(run=run))
    for column in [column for column in others if _divides(table.cells[column], repeat)][:1]:
        raise UserError(
            f"{table.source}: a cell has rows for {column!r} = {listing(table.cells[column].unique(), 4):.200}, which "
            f"would be averaged. Keep the rows of one, or say what the column is with {argument('run')} or "
            f"{argument('environment_column')}, or remove it if they are repeats."
        )
    return table


def _numbered(keys: pd.DataFrame) -> pd.Series:
    return keys.groupby(list(keys), sort=False).ngroup()


def _refuse_variation(table: Table, column: str, group: pd.Series, problem: str) -> None:
    table.reject(table.cells[column] != table.cells[column].groupby(group).transform("first"), column, problem)


def _with_seeds_read(table: Table, strategies: pd.Series, score: str) -> Table:
    most = table.cells["seed"].groupby(strategies).nunique().max()
    if most == 1:
        return table
    if most > MOST_RUNS or table.numbers(score).nunique() <= OUTCOMES:
        log.info(
            f"%s: each seed is taken for an episode. If it is a training run, add {argument('run', 'seed')}.",
            table.source,
        )
        return table
    log.info("%s: each seed is taken for a training run. If it is an episode, call the column episode.", table.source)
    return replace(table, cells=table.cells.assign(run=table.cells["seed"]))


def _divides(values: pd.Series, group: pd.Series) -> bool:
    """Whether most groups of several rows have the same values, equally often: a setting does, and an outcome not."""
    several = group.duplicated(keep=False)
    values, group = values[several], group[several]
    if not 1 < values.nunique() <= group.value_counts().max():
        return False
    counts = values.groupby(group).value_counts().groupby(level=0).agg(["size", "min", "max"])
    return bool(((counts["size"] > 1) & (counts["min"] == counts["max"])).mean() >= MOST_CELLS)
