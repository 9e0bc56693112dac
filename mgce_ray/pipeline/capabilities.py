"""Fitting a capability model to a score table, and asking it."""

from collections.abc import Sequence

import pandas as pd

from mgce_ray.analysis.predictions import predict_cells
from mgce_ray.analysis.profiles import capability_profile, caveats
from mgce_ray.core.model_folder import model_destination
from mgce_ray.core.progress import log
from mgce_ray.core.scores import BASE, read_scores, read_tags
from mgce_ray.core.storage import PathLike, output_file
from mgce_ray.core.tables import TableSource, write_table
from mgce_ray.models.catalog import CAPABILITY_MODELS, choose, load_capability_model
from mgce_ray.models.evidence import gather_evidence
from mgce_ray.models.mgce import Mgce, Residual
from mgce_ray.models.model import Model
from mgce_ray.pipeline.options import fitter


def fit(
    scores: TableSource,
    out: PathLike | None = None,
    *,
    tags: TableSource | None = None,
    score: str = "score",
    environment: str | None = None,
    model: str = Residual.name,
    bounds: Sequence[float] | None = None,
    lower_is_better: bool = False,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
) -> Mgce:
    """Fit a capability model to the base `environment` of a score table. Its other environments become known shifts."""
    kind, destination = choose(model, CAPABILITY_MODELS), None if out is None else model_destination(out)
    cells = read_scores(scores, score, environment or BASE)
    evidence = gather_evidence(cells, None if tags is None else read_tags(tags), environment, bounds, lower_is_better)
    with fitter(workers, address) as fit_job:
        fitted = kind.fit(evidence, fit_job, seed)
    if destination:
        fitted.save(destination)
    _warn(fitted)
    return fitted


def profile(model: Model | PathLike) -> pd.DataFrame:
    """Each strategy's capabilities, with 90% intervals."""
    fitted = load_capability_model(model)
    _warn(fitted)
    return capability_profile(fitted)


def predict(
    model: Model | PathLike, out: PathLike | None = None, *, trials: TableSource | None = None, score: str | None = None
) -> pd.DataFrame:
    """Every cell of the model's environments or, given `trials` played in a new one, every cell of that.

    The trials' `score` column is by default the one that the model was fitted to.
    """
    destination = None if out is None else output_file(out, trials)
    predictions = predict_cells(load_capability_model(model), trials, score)
    if destination:
        write_table(predictions, destination)
    return predictions


def _warn(model: Mgce) -> None:
    for caveat in caveats(model):
        log.warning("%s", caveat)
