"""`predict`: every cell's score, played or not."""

import pandas as pd

from mgce_ray.api.write_results import optional_output, written
from mgce_ray.capability.ability_protocols import require
from mgce_ray.capability.analysis.new_strategies import probes_from_table
from mgce_ray.capability.analysis.predictions import (
    UNNAMED_SHIFT,
    known_environments,
    predict_cells,
    predict_new_strategies,
    with_trials,
)
from mgce_ray.capability.analysis.unplayed_scenarios import predict_unplayed
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.capability.model import Ability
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
    """Give every cell a score and a 90% interval, whether it was played or not.

    Args:
        model: a fitted capability model, or the folder of a model or a run.
        out: a file to write the result to as well: .csv, .tsv, .xlsx, .parquet or .jsonl.
        trials: scores measured in a new environment. The cells are then those of that environment.
        scores: new strategies' scores in a few scenarios. The cells are then those of these strategies.
        scenarios: a table of parameters that were never played, with a `scenario` name for each row and, if there
            are several families, the one that it is `like`. The cells are then those of these scenarios.
        score: the column of `trials` or `scores` to read. By default the one that the model was fitted to.

    Returns:
        A row per `strategy`, `scenario` and `environment`, with the `score` and its interval, `low` to `high`, in
        the scores' own units. `source` is "measured", "predicted", or "extrapolated" beyond the parameters played.

    Raises:
        UserError: if both `scores` and `scenarios` are given, or a table has a name that the model lacks.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> model = mgce_ray.fit(scores, tags=tags)
        >>> trials = scores.query("strategy == 's00'").assign(environment="fog").eval("score = score - 0.1")
        >>> mgce_ray.predict(model, trials=trials).groupby(["environment", "source"]).size().to_dict()
        {('fog', 'measured'): 6, ('fog', 'predicted'): 18}
    """
    fitted, destination = load_capability_model(model), optional_output(out, trials, scores, scenarios)
    environments = known_environments(fitted.dataset)
    if scores is not None and scenarios is not None:
        raise UserError(
            f"give {argument('scores')} or {argument('scenarios')}, not both. "
            "To ask both, fit the new strategy with the rest."
        )
    if trials is not None:
        fitted, environments = with_trials(
            fitted, read_scores(trials, score or fitted.dataset.column, UNNAMED_SHIFT, "trials")
        )
    if scores is not None:
        require(fitted, Ability.NEW_STRATEGIES)
        probes, source = probes_from_table(fitted, scores, score)
        return written(predict_new_strategies(fitted, probes, source, environments), destination)
    if scenarios is not None:
        require(fitted, Ability.NEW_PARAMETERS)
        return written(predict_unplayed(fitted, read_descriptions(scenarios), environments), destination)
    return written(predict_cells(fitted, environments), destination)
