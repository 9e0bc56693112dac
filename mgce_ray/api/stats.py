"""`stats`: aggregate scores and the probability of improvement."""

import pandas as pd

from mgce_ray.api.results import warn_of_caveats
from mgce_ray.capability.analysis.statistics import aggregate_scores, improvement
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model


def stats(model: Model | PathLike, *, pairs: bool = False, against: str | None = None) -> pd.DataFrame:
    """IQM, mean, median and optimality gap; or with `pairs` or `against`, the probability of improvement."""
    fitted = load_capability_model(model)
    warn_of_caveats(fitted)
    return improvement(fitted, against) if pairs or against is not None else aggregate_scores(fitted)
