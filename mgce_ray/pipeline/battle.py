"""Fitting a battle model to a log, and asking it."""

import pandas as pd

from mgce_ray.analysis.battles import predict_matches, predict_table
from mgce_ray.core.battles import Army, read_log
from mgce_ray.core.errors import UserError
from mgce_ray.core.model_folder import model_destination
from mgce_ray.core.storage import PathLike, output_file
from mgce_ray.core.tables import TableSource, write_table
from mgce_ray.models.battle_model import BattleModel, check_log
from mgce_ray.models.catalog import BATTLE_MODELS, choose, load_battle_model
from mgce_ray.models.model import Model
from mgce_ray.pipeline.options import fitter


def fit(
    battles: TableSource,
    out: PathLike | None = None,
    *,
    model: str = "massne",
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
) -> BattleModel:
    """Fit a battle model. Its `validation` holds the figures on a tenth of the log that it did not learn from."""
    kind, destination = choose(model, BATTLE_MODELS), None if out is None else model_destination(out)
    log = read_log(battles)
    check_log(log, "the battles table" if isinstance(battles, pd.DataFrame) else str(battles))
    with fitter(workers, address) as fit_job:
        fitted = kind.fit(log, fit_job, seed)
    if destination:
        fitted.save(destination)
    return fitted


def predict(
    model: Model | PathLike,
    battles: TableSource | None = None,
    out: PathLike | None = None,
    *,
    a: Army | None = None,
    b: Army | None = None,
    terrain: str | None = None,
) -> pd.DataFrame:
    """The chance `p_a` that side A wins: for each row of `battles`, or for the armies `a` and `b`."""
    destination = None if out is None else output_file(out, battles)
    if battles is not None and a is None and b is None and terrain is None:
        predictions = predict_table(load_battle_model(model), battles)
    elif battles is None and a is not None and b is not None:
        predictions = predict_matches(load_battle_model(model), [(a, b, terrain)], "--{field}")
    else:
        raise UserError("give either a table of battles, or both --a and --b with an optional --terrain.")
    if destination:
        write_table(predictions, destination)
    return predictions
