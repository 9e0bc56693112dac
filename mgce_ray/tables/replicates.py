"""Checks that the several rows of one cell in a score table are replicates, which may be pooled."""

import re
from dataclasses import replace

import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.tables.table_files import Table

# Names of columns that number the replicates, that follow a learning curve, and that name a metric.
COUNTER = re.compile(
    r"(eval_|test_)?(episode|trial|repeat|repetition|rep|replicate|sample|match|attempt)(_?(id|no|num|number|idx|index))?"
)
PROGRESS = re.compile(r"(.*[_/])?(step|timesteps?|epoch|iteration|checkpoint)|(total|env|global|training)_steps")
METRIC = re.compile(r"metric(_name)?|measure|variable|statistic")
MAX_RUNS = 20  # more seeds than this must be those of episodes
MAX_OUTCOMES = 3  # so few distinct scores are single episodes' wins, draws and losses
SETTING_SHARE = 0.8  # of the cells: a column that splits this many evenly is a setting


def as_replicates(table: Table, cell: pd.DataFrame, score: str, understood: set[str]) -> Table:
    """The table, with its seeds as runs if they seem to be. Refuses one whose rows should not be pooled.

    `cell` holds each row's strategy, scenario and environment, and `understood` names the columns that have a meaning.
    """
    others = [column for column in table.cells if column not in (score, *understood)]
    if not others or not (cell_number := _group_numbers(cell)).duplicated().any():
        return table
    if "environment" not in table:
        problem = "differs from an earlier row of the same cell. Name the column environment, or remove it."
        for column in {"env", "envs", "environments", "shift"} & set(others):
            _refuse_variation(table, column, cell_number, problem)
    for column in filter(METRIC.fullmatch, others):
        _refuse_variation(table, column, cell_number, "is a second metric for the same cell. Keep the rows of one.")
    counters = list(filter(COUNTER.fullmatch, others))
    if "seed" in others and "run" not in table and cell.join(table.cells[counters]).duplicated().any():
        table = _seeds_as_runs(table, cell["strategy"], score)
    run = _group_numbers(table.cells.filter(["run"]).assign(cell=cell_number))
    for column in filter(PROGRESS.fullmatch, others):
        if "step" not in table and (table.cells[column].groupby(run).nunique() > 1).any():
            table = replace(table, cells=table.cells.assign(step=table.cells[column]))
    repeat = _group_numbers(table.cells.filter(["seed", "step", *counters]).assign(run=run))
    if settings := [column for column in others if _is_setting(table.cells[column], repeat)]:
        column = settings[0]
        raise UserError(
            f"{table.source}: a cell has rows for {column!r} = {listing(table.cells[column].unique(), 4):.200}, which "
            f"would be averaged. Keep the rows of one, or say what the column is with {argument('run')} or "
            f"{argument('environment_column')}, or remove it if they are repeats."
        )
    return table


def _group_numbers(keys: pd.DataFrame) -> pd.Series:
    return keys.groupby(list(keys), sort=False).ngroup()


def _refuse_variation(table: Table, column: str, group: pd.Series, problem: str) -> None:
    table.reject(table.cells[column] != table.cells[column].groupby(group).transform("first"), column, problem)


def _seeds_as_runs(table: Table, strategies: pd.Series, score: str) -> Table:
    seeds = table.cells["seed"].groupby(strategies).nunique().max()
    if seeds == 1:
        return table
    if seeds > MAX_RUNS or table.numbers(score).nunique() <= MAX_OUTCOMES:
        log.info(
            f"%s: each seed is taken for an episode. If it is a training run, add {argument('run', 'seed')}.",
            table.source,
        )
        return table
    log.info("%s: each seed is taken for a training run. If it is an episode, call the column episode.", table.source)
    return replace(table, cells=table.cells.assign(run=table.cells["seed"]))


def _is_setting(values: pd.Series, group: pd.Series) -> bool:
    """Whether the column splits most groups into equal parts, as a setting does and an outcome does not."""
    several = group.duplicated(keep=False)
    values, group = values[several], group[several]
    if not 1 < values.nunique() <= group.value_counts().max():
        return False
    counts = values.groupby(group).value_counts().groupby(level=0).agg(["size", "min", "max"])
    return bool(((counts["size"] > 1) & (counts["min"] == counts["max"])).mean() >= SETTING_SHARE)
