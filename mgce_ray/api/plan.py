"""`plan`: which cells or scenarios to play next."""

import pandas as pd

from mgce_ray.api.shared_options import MAX_BUDGET, in_range
from mgce_ray.api.write_results import optional_output, written
from mgce_ray.capability.ability_protocols import require
from mgce_ray.capability.analysis.plans import probe_plan, trial_plan
from mgce_ray.capability.analysis.predictions import UNNAMED_SHIFT, with_trials
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.capability.model import Ability
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, suggest
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import TableSource


def plan(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    budget: int | None = None,
    trials: TableSource | None = None,
    environment: str | None = None,
    probes: int | None = None,
) -> pd.DataFrame:
    """Choose the cells to try in a new environment, or the scenarios in which to probe a new strategy.

    Args:
        model: a fitted capability model, or the folder of a model or a run.
        out: a file to write the result to as well: .csv, .tsv, .xlsx, .parquet or .jsonl.
        budget: how many episodes to spend. It is needed unless `probes` is given.
        trials: the scores measured so far in the new environment. The plan is then for further trials.
        environment: the shift to plan for: one that the model knows, or that of `trials`.
        probes: choose this many scenarios for a new strategy instead, in the base environment.

    Returns:
        A row per cell to play: `strategy`, `scenario`, how many `episodes`, and the number of the `first_episode`.
        With `probes`, only `scenario` and `episodes`.

    Raises:
        UserError: if the model gives no plans, or neither `budget` nor `probes` is given.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> model = mgce_ray.fit(scores, tags=tags)
        >>> int(mgce_ray.plan(model, budget=100)["episodes"].sum())
        100
        >>> mgce_ray.plan(model, probes=2, budget=100)["episodes"].tolist()
        [50, 50]
    """
    fitted, destination = load_capability_model(model), optional_output(out, trials)
    require(fitted, Ability.TRIAL_PLANS if probes is None else Ability.NEW_STRATEGIES)
    if budget is not None:
        in_range(argument("budget"), budget, 1, MAX_BUDGET)
    if probes is not None:
        if trials is not None or environment is not None:
            raise UserError(
                f"{argument('probes')} plans for a new strategy, in the base environment. "
                f"Leave out {argument('trials')} and {argument('environment')}."
            )
        in_range(argument("probes"), probes, 1, min(len(fitted.dataset.scenarios), budget or MAX_BUDGET))
        return written(probe_plan(fitted, probes, budget), destination)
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
