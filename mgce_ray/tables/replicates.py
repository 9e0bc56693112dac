"""What the several rows of one cell in a long score table are: training runs, steps or episodes."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.tables.column_names import COUNTER, METRIC, PROGRESS, UNDERSTOOD
from mgce_ray.tables.table_files import Table
from mgce_ray.tables.training_steps import step_numbers

OUTCOMES = [-1, 0, 0.5, 1]  # the scores of single losses, draws and wins
SETTING_SHARE = 0.8  # of the cells: a column that splits this many evenly is a setting


def with_runs_and_steps(table: Table, score: str, stated: Collection[str]) -> Table:
    """The table with its columns `run` and `step` found, unless they are `stated`.

    Refuses a table in which the rows of one run at one step should not be averaged.
    """
    others = [column for column in table.cells if column not in (score, *UNDERSTOOD)]
    cell = _group_numbers(table, ["strategy", "scenario", "environment"])
    if cell.duplicated().any():
        _refuse_other_cells(table, others, cell, stated)
        counters = list(filter(COUNTER.fullmatch, others))
        progress = _progress_columns(table, score)
        has_runs = "run" in stated or ("run" in table and (table.cells["run"] != "").any())
        if "seed" in others and not has_runs and _seeds_are_runs(table, score, cell, counters, progress):
            table = table.renamed({"seed": "run"})
        run = _group_numbers(table, ["run"], cell)
        episode = [column for column in (*counters, "seed") if column in table]
        if "step" not in stated and (varying := [column for column in progress if _varies(table, column, run).any()]):
            table = table.renamed({varying[0]: "step"})
            _refuse_doubtful_steps(table, varying[1:], run, episode)
            stated = [*stated, "step"]
        explained = episode if "step" in table else [*episode, *progress]
        unexplained = [column for column in others if column in table and column not in explained]
        _refuse_settings(table, unexplained, run, episode)
    # Where it tells no rows apart, a column called step may hold anything.
    if "step" in table and "step" not in (score, *stated) and not _holds_steps(table):
        return table.without(["step"])
    return table


def _group_numbers(table: Table, columns: list[str], within: pd.Series | None = None) -> pd.Series:
    """Numbers the rows' distinct values in those of the `columns` that the table has, `within` other groups."""
    keys = table.cells.filter(columns)
    if within is not None:
        keys = keys.assign(**{"": within})
    return keys.groupby(list(keys), sort=False).ngroup()


def _varies(table: Table, column: str, group: pd.Series) -> pd.Series:
    """Whether each row differs from the first of its group."""
    return table.cells[column] != table.cells[column].groupby(group).transform("first")


def _refuse_other_cells(table: Table, others: list[str], cell: pd.Series, stated: Collection[str]) -> None:
    if "environment" not in table and "environment" not in stated:
        problem = "differs from an earlier row of the same cell. Name the column environment, or remove it."
        for column in {"env", "envs", "environments", "shift"} & set(others):
            table.reject(_varies(table, column, cell), column, problem)
    for column in filter(METRIC.fullmatch, others):
        table.reject(
            _varies(table, column, cell), column, "is a second metric for the same cell. Keep the rows of one."
        )


def _progress_columns(table: Table, score: str) -> list[str]:
    """The likeliest first. Weights & Biases' own `_step` counts the calls to its logger."""
    columns = [column for column in table.cells if PROGRESS.fullmatch(column) and column != score]
    return sorted(columns, key=lambda column: (column != "step", column == "_step", "step" not in column))


def _seeds_are_runs(table: Table, score: str, cell: pd.Series, counters: list[str], progress: list[str]) -> bool:
    """A seed is a training run's, unless the table shows that each has a single episode.

    It shows that by numbering the episodes across seeds, or by scores that are single wins and losses.
    """
    if not _varies(table, "seed", cell).any():
        return False
    seed = _group_numbers(table, ["seed"], cell)
    episodes = _group_numbers(table, counters, seed).groupby(seed).nunique() if counters else seed.value_counts()
    if episodes.median() > 1:  # not the maximum, since episodes' random seeds may coincide
        return True
    moment = _group_numbers(table, progress, cell)
    if counters and moment.duplicated().any() and not _group_numbers(table, counters, moment).duplicated().any():
        return False
    return "episodes" in table or not table.scores(score).dropna().isin(OUTCOMES).all()


def _refuse_doubtful_steps(table: Table, rivals: list[str], run: pd.Series, episode: list[str]) -> None:
    remedy = (
        f"Name the column of training steps with {argument('step_column')}, "
        f"or average the rows with {argument('step_column', 'none')}."
    )
    header = table.header("step")
    for column in rivals:
        varies = _varies(table, column, _group_numbers(table, ["step"], run))
        table.reject(varies, column, f"differs within a run, at the same {header!r}. {remedy}")
    if not episode or _group_numbers(table, episode[:1], run).duplicated().any():
        return
    # Training steps never fall from one episode of a run to the next, and the episodes' lengths do.
    number = pd.to_numeric(table.cells[episode[0]], errors="coerce").to_numpy(float)
    order = np.lexsort((number, run))
    is_same_run = np.diff(run.to_numpy()[order]) == 0
    if (is_same_run & (np.diff(step_numbers(table).to_numpy()[order]) < 0)).any():
        raise UserError(f"{table.source}: {header!r} may be the training step or each episode's length. {remedy}")


def _holds_steps(table: Table) -> bool:
    try:
        step_numbers(table)
    except UserError:
        return False
    return True


def _refuse_settings(table: Table, columns: list[str], run: pd.Series, episode: list[str]) -> None:
    if not columns:
        return
    repeat = _group_numbers(table, ["step", *episode], run)
    several = repeat.duplicated(keep=False)
    for column in columns:
        if _is_setting(table.cells[column][several], repeat[several]):
            raise UserError(
                f"{table.source}: a cell has rows for {column!r} = {listing(table.cells[column].unique(), 4):.200}, "
                f"which would be averaged. Keep the rows of one, or say what the column is with {argument('run')}, "
                f"{argument('step_column')} or {argument('environment_column')}, or remove it if they are repeats."
            )


def _is_setting(values: pd.Series, group: pd.Series) -> bool:
    """Whether the column splits most groups into equal parts, as a setting does and an outcome does not."""
    if not 1 < values.nunique() <= group.value_counts().max():
        return False
    counts = values.groupby(group).value_counts().groupby(level=0).agg(["size", "min", "max"])
    return bool(((counts["size"] > 1) & (counts["min"] == counts["max"])).mean() >= SETTING_SHARE)
