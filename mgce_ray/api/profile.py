"""`profile`: what each strategy is good at."""

import pandas as pd

from mgce_ray.api.write_results import optional_output, warn_of_caveats, written
from mgce_ray.capability.ability_protocols import require
from mgce_ray.capability.analysis.new_strategies import new_strategy_profile, probes_from_table
from mgce_ray.capability.analysis.profiles import capability_profile
from mgce_ray.capability.catalog import load_capability_model
from mgce_ray.capability.model import Ability
from mgce_ray.common.storage import PathLike
from mgce_ray.fitting.model import Model
from mgce_ray.tables.table_files import TableSource


def profile(
    model: Model | PathLike, out: PathLike | None = None, *, scores: TableSource | None = None, score: str | None = None
) -> pd.DataFrame:
    """Each strategy's capabilities, with 90% intervals.

    θ runs from 0 to 1. It compares strategies within a capability, not one capability with another.

    Args:
        model: a fitted capability model, or the folder of a model or a run.
        out: a file to write the result to as well: .csv, .tsv, .xlsx, .parquet or .jsonl.
        scores: new strategies' scores in a few scenarios. The profile is then of these strategies alone, each
            ranked among the known ones, without a refit.
        score: the column of `scores` to read. By default the one that the model was fitted to.

    Returns:
        A row per `strategy` and `capability`, with `theta` and its interval, `low` to `high`; the mean normalised
        score in the capability's scenarios, `expected`, from `expected_low` to `expected_high`; the `rank`; how many
        `scenarios` were measured; the strategies that it is `tied_with`; its `weakest` scenarios; and a `note`.

    Raises:
        UserError: if the model gives no profiles, or `scores` has a scenario that the model lacks.

    Example:
        >>> import mgce_ray
        >>> scores, tags, _ = mgce_ray.datasets.make_scores(strategies=4, scenarios=6, capabilities=2)
        >>> table = mgce_ray.profile(mgce_ray.fit(scores, tags=tags))
        >>> table[["strategy", "capability", "scenarios"]].head(2)
          strategy capability  scenarios
        0      s00         k0          3
        1      s00         k1          3
    """
    fitted, destination = load_capability_model(model), optional_output(out, scores)
    if scores is None:
        warn_of_caveats(fitted)
        return written(capability_profile(fitted), destination)
    require(fitted, Ability.NEW_STRATEGIES)
    rows = new_strategy_profile(fitted, *probes_from_table(fitted, scores, score))
    return written(pd.DataFrame(rows), destination)
