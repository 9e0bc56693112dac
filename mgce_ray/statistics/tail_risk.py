"""How bad the bad episodes are: the mean of the worst tenth, and the failure rate."""

import numpy as np
import pandas as pd

from mgce_ray.statistics.curves import within_bounds
from mgce_ray.statistics.means import mean_table, wilson_interval
from mgce_ray.statistics.run_scores import RunScores, measured_rows, with_shared_errors
from mgce_ray.tables.score_tables import CELL

TAIL = 0.1
_FIGURES = [f"{name}{end}" for name in ("worst_tenth", "failure_rate") for end in ("", "_low", "_high")]


def tail_risk(scores: RunScores, environment: str | None = None, threshold: float | None = None) -> pd.DataFrame:
    """A row per cell with episodes; by default in every environment. Each run has its own worst tenth.

    An episode fails if its score is worse than `threshold` or, without one, if the game reports no success.
    """
    columns = [*CELL, "episodes", "mean", *_FIGURES]
    if scores.episodes is None:
        return pd.DataFrame(columns=columns)
    episodes = scores.episodes
    if environment is not None:
        episodes = episodes[episodes["environment"] == environment]
    sign = scores.signs_of(episodes)
    merit, runs = sign * episodes["score"], [episodes[name] for name in (*CELL, "run")]
    # The tail's mean is the mean of these values (Rockafellar and Uryasev, 2000), so its interval is a mean's.
    rank, count = merit.groupby(runs).rank(method="first"), merit.groupby(runs).transform("size")
    edge = merit.where(rank == np.ceil(TAIL * count - 1e-9)).groupby(runs).transform("max")
    worst = within_bounds(scores, _means(episodes, sign * (edge - (edge - merit).clip(lower=0) / TAIL), scores))
    table = episodes.groupby(CELL, sort=False)["score"].agg(episodes="size", mean="mean").reset_index()
    table = table.merge(_named(worst, "worst_tenth"), how="left")
    if threshold is not None:
        failed = (merit < sign * threshold).astype(float)
    else:
        failed = 1 - episodes.get("success", pd.Series(np.nan, episodes.index)).astype("Float64").astype(float)
    if failed.notna().any():
        rates = _means(episodes[failed.notna()], failed.dropna(), scores).merge(table[[*CELL, "episodes"]])
        low, high = wilson_interval(rates["score"], rates["episodes"] / rates["runs"], scores.confidence)
        rates = rates.assign(low=np.fmin(rates["low"], low).clip(0), high=np.fmax(rates["high"], high).clip(upper=1))
        table = table.merge(_named(rates, "failure_rate"), how="left")
    return table.reindex(columns=columns)


def _means(episodes: pd.DataFrame, values: pd.Series, scores: RunScores) -> pd.DataFrame:
    runs = values.groupby([episodes[name] for name in (*CELL, "run")], sort=False)
    runs = runs.agg(score="mean", stderr="sem", freedom="size").reset_index()
    rows = measured_rows(runs.assign(step=np.nan, freedom=runs["freedom"] - 1))
    return mean_table(with_shared_errors(rows, episodes.assign(score=values)), CELL, scores.confidence)


def _named(means: pd.DataFrame, name: str) -> pd.DataFrame:
    return means[[*CELL, "score", "low", "high"]].set_axis([*CELL, name, f"{name}_low", f"{name}_high"], axis=1)
