"""A cell's row of `scores.csv`, from the summaries of its shards."""

import numpy as np
import pandas as pd

from mgce_ray.core.cells import Cell
from mgce_ray.rollouts.shard_results import Summary
from mgce_ray.tables.score_tables import BASE, CELL, TRAITS

SCORE_COLUMNS = [*CELL, "score", "stderr", "episodes", "steps", "actions", *TRAITS]


def score_row(cell: Cell, summaries: list[Summary]) -> tuple[object, ...]:
    """The `SCORE_COLUMNS` of a `cell`, from the `summaries` of its shards."""
    counts, means, squares, steps = np.array([summary[:4] for summary in summaries], float).T
    episodes = counts.sum()
    # Offsets from the first mean keep a constant score exact.
    mean = means[0] + counts @ (means - means[0]) / episodes
    scatter = squares.sum() + counts @ (means - mean) ** 2
    stderr = np.sqrt(scatter / (episodes - 1) / episodes) if episodes > 1 else np.nan
    spec, actions = cell.scenario.spec, "sampled" if cell.spec.sample or cell.spec.policy == "random" else "greedy"
    traits = (spec.game, *(cell.scenario.bounds or (np.nan, np.nan)), spec.lower_is_better)
    return (*cell.key, mean, stderr, int(episodes), steps.sum() / episodes, actions, *traits)


def pairing(episodes: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """By cell, the `PAIRING` columns of trials' `episodes`. A missing `base_score` counts as the base mean."""
    base = scores.loc[scores["environment"] == BASE, ["strategy", "scenario", "score"]].rename(
        columns={"score": "mean"}
    )
    rows = episodes.astype(dict.fromkeys(CELL, "str")).merge(base)
    cells = [rows[name] for name in CELL]
    own, paired = rows["score"], rows["base_score"].fillna(rows["mean"])
    x, y = (values - values.groupby(cells).transform("mean") for values in (paired, own))
    xx, xy, yy = (products.groupby(cells).sum() for products in (x * x, x * y, y * y))
    figures = paired.groupby(cells).agg(paired="mean", paired_stderr="sem")
    return figures.assign(correlation=(xy / np.sqrt(xx * yy)).clip(-1, 1).fillna(0)).reset_index()
