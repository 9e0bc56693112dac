"""`predict`: every cell's score, played or not."""

import pandas as pd

from mgce_ray.api.probe_scores import read_probes
from mgce_ray.api.results import optional_output, written
from mgce_ray.capability.analysis.predictions import (
    UNNAMED_SHIFT,
    known_environments,
    predict_cells,
    predict_new_strategies,
    with_trials,
)
from mgce_ray.capability.analysis.unplayed_scenarios import predict_unplayed
from mgce_ray.capability.catalog import load_capability_model, offering
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.scenario_descriptions import read_descriptions
from mgce_ray.tables.score_tables import read_scores
from mgce_ray.tables.table_files import TableSource


def predict(
    model: Model | PathLike,
    out: PathLike | None = None,
    *,
    trials: TableSource | None = None,
    scores: TableSource | None = None,
    scenarios: TableSource | None = None,
    score: str | None = None,
) -> pd.DataFrame:
    """Every cell of the model's environments or, given `trials` played in a new one, every cell of that.

    Given probe `scores`, the cells are those of the new strategies in them. Given `scenarios`, a table of parameters,
    they are those of these scenarios. The `score` column is by default the one that the model was fitted to.
    """
    fitted, destination = load_capability_model(model), optional_output(out, trials, scores, scenarios)
    environments = known_environments(fitted.dataset)
    if scores is not None and scenarios is not None:
        raise UserError(
            f"give {argument('scores')} or {argument('scenarios')}, not both. To ask both, fit the new strategy with the rest."
        )
    if trials is not None:
        fitted, environments = with_trials(
            fitted, read_scores(trials, score or fitted.dataset.column, UNNAMED_SHIFT, "trials")
        )
    if scores is not None:
        hybrid = offering(fitted, MgceGp, "a new strategy's scores")
        return written(predict_new_strategies(hybrid, *read_probes(fitted, scores, score), environments), destination)
    if scenarios is not None:
        hybrid = offering(fitted, MgceGp, "scores for new parameters")
        return written(predict_unplayed(hybrid, read_descriptions(scenarios), environments), destination)
    return written(predict_cells(fitted, environments), destination)
