"""Estimates of the noise in measured scores: each cell's standard error, and the error shared by a training run."""

import numpy as np
import pandas as pd

MIN_FREEDOM_FOR_ZERO = 10  # a few equal values do not show that there is no noise
NO_SPREAD = 1e-9  # a normalised standard error below this is rounding
POOLED_RUNS = 4  # a few runs hardly show their spread, so the spread pooled over strategies weighs as this many more


def with_borrowed_errors(cells: pd.DataFrame, base_cells: pd.DataFrame, spans: np.ndarray) -> pd.DataFrame:
    """A cell with no `stderr` to trust gets one from its scenario's base cells, or else from all base cells.

    `spans` is each scenario's range of scores.
    """
    base = base_cells.dropna(subset="stderr")
    episode_variance = (base["stderr"] / spans[base["j"].to_numpy()]) ** 2 * base["episodes"]
    pooled = cells["j"].map(episode_variance.groupby(base["j"]).mean()).fillna(episode_variance.mean())
    freedom = cells["j"].map(base.groupby("j")["freedom"].sum()).fillna(base["freedom"].sum())
    borrowed = np.sqrt(pooled / cells["episodes"]) * np.abs(spans[cells["j"].to_numpy()])
    trusted = cells["stderr"].notna() & ((cells["stderr"] > 0) | (cells["freedom"] >= MIN_FREEDOM_FOR_ZERO))
    return cells.assign(
        stderr=cells["stderr"].where(trusted, borrowed), freedom=cells["freedom"].where(trusted, freedom)
    )


def rare_outcome_margin(stderr: np.ndarray, episodes: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """By capability, the least margin of a strategy's mean normalised score. The arguments are by its measured cell.

    Where no episode differed from the rest of its cell, another outcome may be too rare to have shown up. This is the
    largest share of episodes that goes unseen one time in twenty (the rule of three). Elsewhere it is 0.
    """
    total, varied = episodes @ tags, ~(np.abs(stderr) < NO_SPREAD) @ tags
    return np.where((varied == 0) & (total > 0), 1 - 0.05 ** (1 / np.maximum(total, 1)), 0)


def shared_run_errors(i: np.ndarray, j: np.ndarray, run: np.ndarray, scores: np.ndarray, strategies: int) -> np.ndarray:
    """By strategy, the standard error that comes from its runs' being better or worse in all scenarios at once.

    It pools the strategies' spreads, so it is for the paper's model alone. Profiles use each strategy's own runs.
    """
    runs = pd.DataFrame({"i": i, "j": j, "run": run, "residual": scores})
    runs["residual"] -= runs.groupby(["i", "j"])["residual"].transform("mean")
    effects = runs.groupby(["i", "run"])["residual"].agg(["mean", "sem"]).dropna()
    # What a run's mean residual has beyond its own sampling error is the run's effect.
    excess = (effects["mean"] ** 2 - effects["sem"] ** 2).groupby("i").agg(["sum", "size"]).query("size > 1")
    pooled = excess["sum"].sum() / max((excess["size"] - 1).sum(), 1)
    run_variance = (excess["sum"] + POOLED_RUNS * pooled) / (excess["size"] - 1 + POOLED_RUNS)
    variance_of_mean = (run_variance / excess["size"]).clip(lower=0)
    return np.sqrt(variance_of_mean.reindex(range(strategies), fill_value=0).to_numpy(float))
