"""`stats`: aggregate scores and the probability of improvement."""

import pandas as pd

from mgce_ray.api.write_results import warn_of_caveats
from mgce_ray.capability.analysis.statistics import aggregate_scores, improvement
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model


def stats(model: Model | PathLike, *, pairs: bool = False, against: str | None = None) -> pd.DataFrame:
    """Aggregate scores, or the probability of improvement, with 90% bootstrap intervals (Agarwal et al., 2021).

    They are of the normalised scores in the base environment.

    Args:
        model: a fitted capability model, or the folder of a model or a run.
        pairs: give the probability that a run of one strategy beats a run of another instead. With over 24
            strategies, each is compared only with the best.
        against: give that probability for each strategy against this one.

    Returns:
        A row per `strategy`, best first, with the share of scenarios `measured`; `iqm`, `mean`, `median` and
        `optimality_gap`, each with an interval such as `iqm_low` to `iqm_high`; and what was `resampled`. If some
        strategies share no scenario, also their `group`.

        With `pairs` or `against`: `strategy`, `against`, `probability`, `low`, `high`, and how many `scenarios` both
        were measured in.

    Raises:
        UserError: if `against` is no strategy of the model.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> model = mgce_ray.fit(scores, model="unchanged")
        >>> mgce_ray.stats(model)["iqm"].is_monotonic_decreasing
        True
        >>> len(mgce_ray.stats(model, pairs=True))
        6
    """
    fitted = load_capability_model(model)
    warn_of_caveats(fitted)
    return improvement(fitted, against) if pairs or against is not None else aggregate_scores(fitted)
