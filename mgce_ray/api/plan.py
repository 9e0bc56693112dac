"""`plan`: which cells or scenarios to play next."""

import pandas as pd

from mgce_ray.api.arguments import in_range
from mgce_ray.api.results import optional_output, written
from mgce_ray.capability.analysis.plans import probe_plan, trial_plan
from mgce_ray.capability.analysis.predictions import (
    UNNAMED_SHIFT,
    with_trials,
)
from mgce_ray.capability.catalog import load_capability_model, offering
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import TableSource

MAX_BUDGET = 10**12


def plan(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    budget: int | None = None,
    trials: TableSource | None = None,
    environment: str | None = None,
    probes: int | None = None,
) -> pd.DataFrame:
    """Which cells to try in a new environment, and how often, for a `budget` of episodes.

    With `trials`, or a known `environment`, it plans further ones. With `probes`, it chooses that many scenarios in
    which to try a new strategy.
    """
    fitted, destination = offering(load_capability_model(model), Mgce, "a plan"), optional_output(out, trials)
    if budget is not None:
        in_range(argument("budget"), budget, 1, MAX_BUDGET)
    if probes is not None:
        if trials is not None or environment is not None:
            raise UserError(
                f"{argument('probes')} plans for a new strategy, in the base environment. Leave out the other options."
            )
        in_range(argument("probes"), probes, 1, min(len(fitted.dataset.scenarios), budget or MAX_BUDGET))
        return written(probe_plan(offering(fitted, MgceGp, "probes"), probes, budget), destination)
    if budget is None:
        raise UserError(
            f"give {argument('budget')}, the number of episodes to spend; or {argument('probes')}, for a new strategy."
        )
    if trials is not None:
        fitted, tried = with_trials(
            fitted, read_scores(trials, fitted.dataset.column, environment or UNNAMED_SHIFT, "trials")
        )
        if environment is None and len(tried) > 1:
            raise UserError(
                f"the trials are in several environments. Say which to plan for with {argument('environment')}."
            )
        environment = environment or tried[0]
    if environment is not None and environment not in (shifts := fitted.dataset.environments[1:]):
        raise UserError(
            f"{argument('environment')}: the model knows no shift {environment!r}. {suggest(environment, shifts)}"
        )
    return written(trial_plan(fitted, budget, environment), destination)
