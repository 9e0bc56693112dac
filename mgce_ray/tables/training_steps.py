"""The training steps of a score table, and choosing one checkpoint of each run."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing
from mgce_ray.common.log import log
from mgce_ray.tables.table_files import Table

_CURVE = ["strategy", "scenario", "environment", "run"]
# Runs of one length log their last evaluation a little apart, since episodes end when they do.
SAME_LENGTH = 0.9


def step_numbers(table: Table) -> pd.Series:
    """The column `step` as floats, with NaN for none or "final". A name such as `model_5000.zip` gives its number."""
    if "step" not in table:
        return table.numbers("step")
    text = table.cells["step"].str.replace(r"(?i)^(?:final|last)$|^[a-z]\D*(\d+)(?:[_.]\D*)?$", r"\1", regex=True)
    try:
        steps = replace(table, cells=text.to_frame()).numbers("step")
    except UserError as error:
        raise UserError(
            f"{error} If {table.header('step')!r} is not the training step, add {argument('step_column', 'none')}."
        ) from error
    table.reject(steps < 0, "step", "is negative. A training step is 0 or more.")
    return steps


def has_final_rows(rows: pd.DataFrame) -> bool:
    """Whether any run has rows both with and without a step."""
    known = rows["step"].notna()
    if known.all() or not known.any():
        return False
    return bool((rows.assign(known=known).groupby(_CURVE, sort=False)["known"].nunique() > 1).any())


def at_step(rows: pd.DataFrame, step: float | None = None) -> pd.DataFrame:
    """Each run's rows at its last step in each cell, or at its last step that is not after `step`.

    `rows` are as `score_rows` or `run_means` gives them. A run without steps is kept whole. In a run with steps, rows
    without one are its final evaluation, such as marl-eval's `absolute_metrics`: they come after every step.
    """
    if step is not None and not step >= 0:
        raise UserError(f"{argument('step', step)}: a training step is 0 or more.")
    steps = rows["step"]
    if steps.isna().all():
        if step is not None:
            log.warning("%s changes nothing, since the scores have no training steps.", argument("step", step))
        return rows
    curve = rows.groupby(_CURVE, sort=False).ngroup().to_numpy()
    order = steps.fillna(np.inf)
    if step is not None:
        order = order.where((steps <= step) | steps.groupby(curve).transform("max").isna())
    kept = order == order.groupby(curve).transform("max")
    if len(late := rows[~rows["strategy"].isin(rows["strategy"][kept].unique())]):
        name = late["strategy"].iloc[0]
        raise UserError(
            f"{argument('step', step)}: {name!r} has no score that early. "
            f"Its first step is {_written(late['step'][late['strategy'] == name].min())}."
        )
    # A run that has nothing so early is left out, which is as worth a warning as one that stopped early.
    reached = steps if step is None else steps.mask(steps > step, 0)
    _warn_of_uneven_runs(rows[_CURVE].assign(end=reached.to_numpy()).groupby(_CURVE, sort=False)["end"].max())
    return rows[kept]


def _warn_of_uneven_runs(ends: pd.Series) -> None:
    """Runs are compared within a cell, since scenarios are often trained for different lengths."""
    cells = ends.groupby(level=_CURVE[:-1], sort=False).agg(["min", "max"])
    uneven = cells[cells["min"] < SAME_LENGTH * cells["max"]].reset_index().drop_duplicates("strategy")
    if len(uneven):
        spans = [
            f"{row.strategy} ({_written(row.min)} to {_written(row.max)} in {row.scenario})"
            for row in uneven.itertuples()
        ]
        log.warning(
            "Runs end at different steps: %s. Choose a step that all reach with %s.",
            listing(spans, 3),
            argument("step"),
        )


def _written(step: float) -> str:
    return f"{step:,.12g}"
