"""Each scenario's scale: which scores count as 0 and 1, so that scenarios can be averaged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mgce_ray.common.argument_names import argument
from mgce_ray.common.errors import UserError, listing, suggest


def score_scales(
    cells: pd.DataFrame, bounds: Sequence[float] | None, lower_is_better: bool, source: str
) -> pd.DataFrame:
    """By scenario: `low` and `high`, whether they were `declared` or only seen, and `lower_is_better`."""
    if bounds is not None and not (len(bounds) == 2 and np.isfinite(bounds).all() and bounds[0] < bounds[1]):
        raise UserError(f"{argument('bounds')} is {listing(bounds)}. Give two numbers, the lower first.")
    by_scenario = cells.groupby("scenario")
    low, high = (by_scenario["scale_low"].first(), by_scenario["scale_high"].first()) if bounds is None else bounds
    scale = pd.DataFrame({"low": low, "high": high}, index=by_scenario.size().index, dtype=float)
    scale["declared"] = scale.notna().any(axis=1)
    if len(invalid := scale.index[scale["declared"] & ~(scale["low"] < scale["high"])]):
        raise UserError(f"{source}: for {invalid[0]!r}, give both scale_low and a greater scale_high, or neither.")
    scale["lower_is_better"] = (by_scenario["lower_is_better"].first() == 1) | lower_is_better
    return scale.fillna({"low": by_scenario["score"].min(), "high": by_scenario["score"].max()})


def spans(scale: pd.DataFrame) -> np.ndarray:
    """By scenario, the score that one normalised unit is worth; negative where lower is better."""
    low, high, is_flipped = scale[["low", "high", "lower_is_better"]].to_numpy(float).T
    # Where all scored the same there is no range, and the score's own size stands in for one.
    return np.where(high > low, high - low, np.maximum(np.abs(low), 1)) * (1 - 2 * is_flipped)


def with_reference(scale: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """The `scale` of the scenarios that the `reference` has. One whose `high` is below its `low` is a cost."""
    if not len(known := scale.index.intersection(reference.index)):
        name = scale.index[0]
        raise UserError(f"{argument('reference')}: it has no scenario {name!r}. {suggest(name, reference.index)}")
    ends = reference.loc[known, ["low", "high"]]
    is_cost = scale.loc[known, "lower_is_better"] | (ends["high"] < ends["low"])
    return pd.DataFrame(
        {"low": ends.min(axis=1), "high": ends.max(axis=1), "declared": False, "lower_is_better": is_cost}
    )
