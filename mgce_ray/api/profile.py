"""`profile`: what each strategy is good at."""

import pandas as pd

from mgce_ray.api.probe_scores import read_probes
from mgce_ray.api.results import optional_output, warn_of_caveats, written
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile
from mgce_ray.capability.analysis.profiles import capability_profile
from mgce_ray.capability.catalog import load_capability_model, offering
from mgce_ray.capability.mgce import Mgce
from mgce_ray.capability.mgce_gp import MgceGp
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource


def profile(
    model: Model | PathLike, out: PathLike | None = None, *, scores: TableSource | None = None, score: str | None = None
) -> pd.DataFrame:
    """Each strategy's capabilities, with 90% intervals. Given probe `scores`, those of the new strategies in them."""
    fitted, destination = load_capability_model(model), optional_output(out, scores)
    if scores is None:
        warn_of_caveats(fitted)
        return written(capability_profile(offering(fitted, Mgce, "a profile")), destination)
    rows = new_strategy_profile(
        offering(fitted, MgceGp, "a new strategy's profile"), *read_probes(fitted, scores, score)
    )
    return written(pd.DataFrame(rows), destination)
